# The permissions that `holdfast run` needs at home.
# Generated from crates/core/src/ops/rbac.rs.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: holdfast-home}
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
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: ["storage.k8s.io"], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
  - {apiGroups: ["discovery.k8s.io"], resources: [endpointslices], verbs: [get, list, watch]}
  - {apiGroups: ["networking.k8s.io"], resources: [networkpolicies], verbs: [get, list, watch]}
  - {apiGroups: ["policy"], resources: [poddisruptionbudgets], verbs: [get, list, watch]}
  - {apiGroups: ["networking.k8s.io"], resources: [ingresses], verbs: [get, list, watch]}
  - {apiGroups: ["authentication.k8s.io"], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: ["authorization.k8s.io"], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: holdfast-home, namespace: kube-node-lease}
rules:
  - {apiGroups: ["coordination.k8s.io"], resources: [leases], verbs: [get, list, watch, create, patch]}
