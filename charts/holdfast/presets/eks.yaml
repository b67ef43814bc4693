# Home is Amazon EKS. NOT TESTED on one.
agent:
  # Its API server verifies a kubelet's certificate. EKS signs kubelet-serving requests only for its own
  # kubelets, and approves none for this signer.
  tlsSigner: beta.eks.amazonaws.com/app-serving
  tlsApprove: true
  # Narrow security groups let the control plane in only on 443 and 10250.
  webhookPort: 443
