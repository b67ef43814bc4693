# Home is Azure AKS. NOT TESTED on one.
# Its API server takes a kubelet's self-signed certificate, so the agent needs no signer and approves nothing.
# Every virtual Node has the label that keeps Azure's node controller off it.
agent:
  tlsSigner: ""
  tlsApprove: false
