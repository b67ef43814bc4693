# What the admin of one namespace lacks for `holdfast peer --layout single` to install all of its half. See docs/single.md.
# Generated from crates/core/src/ops/rbac.rs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: holdfast-single-owner}
rules:
  - {apiGroups: ["discovery.k8s.io"], resources: [endpointslices], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/ephemeralcontainers], verbs: [patch]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: ["metrics.k8s.io"], resources: [pods], verbs: [list]}
  - {apiGroups: ["snapshot.storage.k8s.io"], resources: [volumesnapshots], verbs: [get, create, delete]}
