# Optional, on the remote: lets an agent see that an abandoned namespace is empty, and so remove it.
# Bound across the cluster, it lets the agent read every object. The chart binds it only in the agent's own namespaces.
# Generated from crates/core/src/ops/rbac.rs.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: holdfast-inventory}
rules:
  - {apiGroups: ["*"], resources: ["*"], verbs: [list]}
