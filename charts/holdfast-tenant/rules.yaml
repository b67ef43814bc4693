# The rules of the role that the chart makes.
# Generated from crates/core/src/ops/rbac.rs.
usual:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  - {apiGroups: [""], resources: [pods/attach], verbs: [get, create]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: ["networking.k8s.io"], resources: [networkpolicies], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: ["policy"], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: ["networking.k8s.io"], resources: [ingresses], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: ["discovery.k8s.io"], resources: [endpointslices], verbs: [list, watch]}
rare:
  - {apiGroups: ["discovery.k8s.io"], resources: [endpointslices], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/ephemeralcontainers], verbs: [patch]}
usage:
  - {apiGroups: ["metrics.k8s.io"], resources: [pods], verbs: [list]}
