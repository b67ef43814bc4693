# On the remote, for `kubectl top` and autoscalers. It opens the whole API of the remote's kubelets.
# Generated from crates/core/src/ops/rbac.rs.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: holdfast-stats}
rules:
  - {apiGroups: [""], resources: [nodes/proxy], verbs: [get]}
