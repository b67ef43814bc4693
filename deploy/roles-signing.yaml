# At home, for `holdfast run --tls-signer`.
# Generated from crates/core/src/ops/rbac.rs.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: holdfast-signing}
rules:
  - {apiGroups: ["certificates.k8s.io"], resources: [certificatesigningrequests], verbs: [get, create]}
