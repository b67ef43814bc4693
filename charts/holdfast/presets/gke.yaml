# Home is Google GKE. NOT TESTED on one.
agent:
  # GKE's API server verifies a kubelet's certificate, and GKE approves only the requests of its own nodes.
  tlsSigner: kubernetes.io/kubelet-serving
  tlsApprove: true
  # The firewall of a private cluster lets the control plane in only on 443 and 10250.
  webhookPort: 443
