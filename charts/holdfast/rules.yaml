# The rules of the roles that the chart makes.
# Generated from crates/core/src/ops/rbac.rs.
home:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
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
  - {apiGroups: ["rbac.authorization.k8s.io"], resources: [rolebindings], verbs: [list, watch, create]}
  - {apiGroups: ["resource.k8s.io"], resources: [resourceclaims], verbs: [get]}
machines:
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
rootKey:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
lease:
  - {apiGroups: ["coordination.k8s.io"], resources: [leases], verbs: [get, list, watch, create, patch]}
secrets:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
single:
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
beyondAdmin:
  - {apiGroups: ["discovery.k8s.io"], resources: [endpointslices], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/ephemeralcontainers], verbs: [patch]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: ["metrics.k8s.io"], resources: [pods], verbs: [list]}
  - {apiGroups: ["snapshot.storage.k8s.io"], resources: [volumesnapshots], verbs: [get, create, delete]}
usage:
  - {apiGroups: ["metrics.k8s.io"], resources: [pods], verbs: [list]}
policies:
  - {apiGroups: ["holdfast.dev"], resources: [offloadpolicies], verbs: [list, watch]}
  - {apiGroups: ["batch"], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: ["apps"], resources: [replicasets], verbs: [get]}
  - {apiGroups: ["apps"], resources: [statefulsets], verbs: [get]}
  - {apiGroups: ["scheduling.k8s.io"], resources: [podgroups], verbs: [get]}
liqo:
  - {apiGroups: ["offloading.liqo.io"], resources: [namespaceoffloadings], verbs: [list, watch]}
homeSnapshots:
  - {apiGroups: ["snapshot.storage.k8s.io"], resources: [volumesnapshotcontents], verbs: [get, list, watch, patch]}
  - {apiGroups: ["snapshot.storage.k8s.io"], resources: [volumesnapshotcontents/status], verbs: [patch]}
  - {apiGroups: ["snapshot.storage.k8s.io"], resources: [volumesnapshots], verbs: [get]}
  - {apiGroups: ["snapshot.storage.k8s.io"], resources: [volumesnapshotclasses], verbs: [get]}
signing:
  - {apiGroups: ["certificates.k8s.io"], resources: [certificatesigningrequests], verbs: [get, create]}
confined:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: ["rbac.authorization.k8s.io"], resources: [rolebindings], verbs: [create]}
checkup:
  - {apiGroups: ["apps"], resources: [deployments], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
twins:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/ephemeralcontainers], verbs: [patch]}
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
  - {apiGroups: ["discovery.k8s.io"], resources: [endpointslices], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: ["networking.k8s.io"], resources: [networkpolicies], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: ["policy"], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: ["networking.k8s.io"], resources: [ingresses], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: ["resource.k8s.io"], resources: [resourceclaims], verbs: [get, create, patch]}
  - {apiGroups: ["metrics.k8s.io"], resources: [pods], verbs: [list]}
  - {apiGroups: ["snapshot.storage.k8s.io"], resources: [volumesnapshots], verbs: [get, create, delete]}
inventory:
  - {apiGroups: ["*"], resources: ["*"], verbs: [list]}
keeper:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
keeping:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [get, list, watch, create, patch, delete]}
within:
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
limiter:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch]}
stats:
  - {apiGroups: [""], resources: [nodes/proxy], verbs: [get]}
gateway:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  - {apiGroups: ["discovery.k8s.io"], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: ["networking.k8s.io"], resources: [networkpolicies], verbs: [list, watch]}
links:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
relay:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
doors:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  - {apiGroups: ["discovery.k8s.io"], resources: [endpointslices], verbs: [get, list, watch, create, patch, delete]}
standIns:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: ["discovery.k8s.io"], resources: [endpointslices], verbs: [get, list, watch, create, patch, delete]}
