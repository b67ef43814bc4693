# Home is k3s or RKE2. NOT TESTED on one.
# If `kubectl logs` fails with 502, also set `egress-selector-mode: disabled` on its servers.
agent:
  # Its API server verifies a kubelet's certificate, and nothing there approves requests.
  tlsSigner: kubernetes.io/kubelet-serving
  tlsApprove: true
