# The permissions that `holdfast run --machines` needs at home. `create secrets` is for the root key, and only until that exists.
# Generated from crates/core/src/ops/rbac.rs.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: holdfast-machines}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: ["authentication.k8s.io"], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: ["authorization.k8s.io"], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [""], resources: [services], verbs: [get, list]}
  - {apiGroups: ["networking.k8s.io"], resources: [networkpolicies], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: ["storage.k8s.io"], resources: [storageclasses], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: holdfast-machines, namespace: kube-node-lease}
rules:
  - {apiGroups: ["coordination.k8s.io"], resources: [leases], verbs: [get, list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: holdfast-machines, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
