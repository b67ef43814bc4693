# The permissions that `holdfast keeper` needs on the remote.
# Generated from crates/core/src/ops/rbac.rs.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: holdfast-keeper}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [get, list, watch, create, patch, delete]}
