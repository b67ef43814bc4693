# Home is k3s or RKE2. NOT TESTED on one.
agent:
  # Its API server verifies a kubelet's certificate, and nothing there approves requests.
  tlsSigner: kubernetes.io/kubelet-serving
  tlsApprove: true
