# Both clusters are OpenShift. NOT TESTED on one.
# Helm finds this out for each half by itself, but `--dry-run` and other tools that render without a cluster do not.
openshift: true
agent:
  # Its API server verifies a kubelet's certificate, and nothing there approves a virtual node's request.
  tlsSigner: kubernetes.io/kubelet-serving
  tlsApprove: true
