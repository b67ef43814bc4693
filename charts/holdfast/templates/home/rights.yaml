{{- if include "holdfast.hasNode" . }}
{{- $name := include "holdfast.name" . }}{{ $node := .Values.node }}{{ $namespace := .Release.Namespace }}
{{- $rules := .Files.Get "rules.yaml" | fromYaml }}
{{- $own := dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list "mutatingwebhookconfigurations") "resourceNames" (list $name) "verbs" (list "get" "patch") }}
{{- $isFleet := eq .Values.side "machines" }}
{{- $all := concat (ternary $rules.machines $rules.home $isFleet) $rules.policies (list $own) (include "holdfast.reflected" (list . (list "get" "list" "watch")) | fromJsonArray) }}
{{- range include "holdfast.reflected" (list . (list "patch")) | fromJsonArray }}
{{- $all = append $all (set . "resources" (list (print (first .resources) "/status"))) }}
{{- end }}
{{- $reader := print $name ".secrets" }}{{ $rbac := list "rbac.authorization.k8s.io" }}
{{- if not $isFleet }}
{{- $all = append $all (dict "apiGroups" $rbac "resources" (list "clusterroles") "resourceNames" (list $reader) "verbs" (list "bind")) }}
{{- $all = append $all (dict "apiGroups" $rbac "resources" (list "rolebindings") "resourceNames" (list $reader) "verbs" (list "delete")) }}
{{- if include "holdfast.snapshots" . }}{{ $all = concat $all $rules.homeSnapshots }}{{ end }}
{{- end }}
{{- if .Values.liqo }}{{ $all = concat $all $rules.liqo }}{{ end }}
{{- with .Values.agent.tlsSigner }}
{{- $all = concat $all $rules.signing }}
{{- if $.Values.agent.tlsApprove }}
{{- $all = append $all (dict "apiGroups" (list "certificates.k8s.io") "resources" (list "certificatesigningrequests/approval") "verbs" (list "patch")) }}
{{- $all = append $all (dict "apiGroups" (list "certificates.k8s.io") "resources" (list "signers") "resourceNames" (list .) "verbs" (list "approve")) }}
{{- end }}
{{- end }}
{{ include "holdfast.object" (list . "v1" "ServiceAccount" $name $namespace) }}
{{- if $isFleet }}
  annotations: {{ toJson (default dict .Values.machines.serviceAccountAnnotations) }}
{{- end }}
{{ include "holdfast.role" (list . $name "" $all $name) }}
{{ include "holdfast.role" (list . $name "kube-node-lease" $rules.lease $name) }}
{{- if $isFleet }}
{{ include "holdfast.role" (list . $name $namespace $rules.rootKey $name) }}
{{- else }}
{{- /* The agent binds this one, in a namespace whose offloaded pods need a Secret. */}}
{{ include "holdfast.role" (list . $reader "" $rules.secrets "") }}
{{- $renewal := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list (print $name "-remote") (print $name "-gateway")) "verbs" (list "get" "patch") }}
{{ include "holdfast.role" (list . $name $namespace (list $renewal) $name) }}
{{- end }}
{{- if include "holdfast.shares" . }}
{{- /* The shared agent watches under its own name, and does all else as this peering. */}}
{{- $watches := list }}
{{- range $all }}{{ if has "watch" .verbs }}{{ $watches = append $watches (merge (dict "verbs" (list "list" "watch")) .) }}{{ end }}{{ end }}
{{- $become := dict "apiGroups" (list "") "resources" (list "serviceaccounts") "resourceNames" (list $name) "verbs" (list "impersonate") }}
{{ include "holdfast.role" (list . (print $name ".shared") "" $watches "holdfast") }}
{{ include "holdfast.role" (list . (print $name ".shared") "kube-node-lease" (list (merge (dict "verbs" (list "list" "watch")) (first $rules.lease))) "holdfast") }}
{{ include "holdfast.role" (list . (print $name ".shared") $namespace (list $become) "holdfast") }}
{{- end }}
{{ include "holdfast.object" (list . "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" $name "") }}
# A role cannot say "only this node's". This policy does.
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [nodes, nodes/status, pods, pods/status, pods/binding, pods/eviction, serviceaccounts/token, persistentvolumes, persistentvolumeclaims/status, namespaces]
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [rolebindings]}
      - {apiGroups: [snapshot.storage.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [volumesnapshotcontents, volumesnapshotcontents/status]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [leases]}
      - {apiGroups: [admissionregistration.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [mutatingwebhookconfigurations]}
      - {apiGroups: [certificates.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [certificatesigningrequests, certificatesigningrequests/approval]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ $namespace }}:{{ $name }}'
    # Most writes are to the pods of its own node. Letting those out here spares the server three conversions of each.
    - name: beyond-its-pods
      expression: >-
        request.kind.kind != 'Pod' || ![oldObject.spec.?nodeName.orValue('')].exists(node,
        node == '{{ $node }}' || node.startsWith('{{ $node }}.pool-'))
  variables:
    - {name: kind, expression: request.kind.kind}
    - {name: both, expression: "[object, oldObject].filter(one, one != null)"}
    # A write to a status can change these too, and an owner that does not exist gets the object deleted.
    - name: marked
      expression: "['labels', 'annotations', 'ownerReferences', 'finalizers'].exists(field, object.metadata[?field] != oldObject.metadata[?field])"
    - name: others
      expression: >-
        variables.both.map(one, one.status.?conditions.orValue([]).filter(condition,
        !(condition.type in ['place.holdfast.dev/{{ $node }}', 'place.holdfast.dev/home'])))
    - name: answers
      expression: >-
        !variables.marked && variables.others[0] == variables.others[1] &&
        variables.both.all(one, one.status.all(field, field in ['reason', 'message', 'conditions'] || object.status[?field] == oldObject.status[?field]))
    - name: ungates
      expression: >-
        oldObject.spec.?schedulingGates.orValue([]).map(gate, gate.name) == ['holdfast.dev/placing'] &&
        ['labels', 'ownerReferences', 'finalizers'].all(field, object.metadata[?field] == oldObject.metadata[?field]) &&
        variables.both.all(one,
        one.spec.all(field, field in ['schedulingGates', 'nodeSelector'] || object.spec[?field] == oldObject.spec[?field]) &&
        one.spec.?nodeSelector.orValue({}).all(key, object.spec.?nodeSelector[?key] == oldObject.spec.?nodeSelector[?key] ||
        (key == 'holdfast.dev/node' && one.spec.nodeSelector[key] == '{{ $node }}')) &&
        one.metadata.?annotations.orValue({}).all(key, key == 'holdfast.dev/place' ||
        object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key]))
    - name: closed
      expression: request.namespace in ['{{ $namespace }}'{{ if not (has "kube-system" .Values.namespaces) }}, 'kube-system'{{ end }}]
  validations:
    - message: the agent may write only its own Node and Lease, and those of its pools
      expression: >-
        !(variables.kind in ['Node', 'Lease']) || variables.both.all(one, one.metadata.name == '{{ $node }}' ||
        (one.metadata.name.startsWith('{{ $node }}.pool-') &&
        (variables.kind == 'Lease' || one.metadata.?annotations[?'holdfast.dev/applied'].hasValue())))
    - message: the agent may write only the pods of its own node, say why one with no node waits, and remove its own gate
      expression: >-
        variables.kind != 'Pod' || (
        !has(oldObject.spec.nodeName) && object != null && (request.?subResource.orValue('') == 'status' ? variables.answers : variables.ungates))
    - message: the agent may change only the conditions and the capacity of a claim
      expression: >-
        variables.kind != 'PersistentVolumeClaim' || (!variables.marked &&
        variables.both.all(one, one.status.all(field, field in ['conditions', 'capacity'] || object.status[?field] == oldObject.status[?field])))
    - message: the agent may bind pods only to its own node
      expression: >-
        variables.kind != 'Binding' || (!variables.closed &&
        (object.target.name == '{{ $node }}' || object.target.name.startsWith('{{ $node }}.pool-')))
    # An Eviction does not show its pod.
    - message: the agent may evict only by UID, with the pod's own grace period, and where pods run both at home and on its node
      expression: >-
        variables.kind != 'Eviction' || (!variables.closed &&
        namespaceObject.metadata.labels[?'offloading.holdfast.dev/{{ $node }}'].orValue('') == 'both' &&
        object.?deleteOptions.?preconditions.?uid.hasValue() && !object.?deleteOptions.?gracePeriodSeconds.hasValue())
    - message: the agent may mint only tokens that end with a pod, and none of the system's
      expression: variables.kind != 'TokenRequest' || (object.spec.?boundObjectRef.?kind.orValue('') == 'Pod' && !variables.closed)
    - message: the agent may bind only its role for reading Secrets, and only to itself
      expression: >-
        variables.kind != 'RoleBinding' || (object.metadata.name == '{{ $reader }}' &&
        object.roleRef.kind == 'ClusterRole' && object.roleRef.name == '{{ $reader }}' && object.subjects.all(one,
        one.kind == 'ServiceAccount' && one.?namespace.orValue('') == '{{ $namespace }}' && one.name in ['{{ $name }}', 'holdfast']))
    - message: the agent may read Secrets only in the namespaces that may offload; see the chart's `namespaces`
      expression: >-
        variables.kind != 'RoleBinding' || (!variables.closed &&
        request.namespace.matches('^({{ default (list "*") .Values.namespaces | join "|" | replace "*" ".*" }})$'))
    - message: the agent may change only its own snapshots, and not what they are of
      expression: >-
        variables.kind != 'VolumeSnapshotContent' || (object.spec == oldObject.spec && object.spec.driver == 'remote.holdfast.dev' &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        variables.both.all(one, one.metadata.?labels[?'holdfast.dev/node'].orValue('{{ $node }}') == '{{ $node }}'))
    - message: the agent may write only its own volumes
      expression: >-
        variables.kind != 'PersistentVolume' || variables.both.all(one,
        one.spec.?csi.?driver.orValue('') == 'remote.holdfast.dev' &&
        one.metadata.?labels[?'holdfast.dev/node'].orValue('') == '{{ $node }}')
    {{- with .Values.agent.tlsSigner }}
    - message: the agent may ask its signer only for a serving certificate, and approve only its own requests
      expression: >-
        variables.kind != 'CertificateSigningRequest' || (object.spec.signerName == '{{ . }}' &&
        object.spec.usages.all(usage, usage in ['digital signature', 'server auth']) &&
        (oldObject == null || oldObject.spec.username == request.userInfo.username))
    {{- end }}
    - message: the agent may change only its own label of a namespace, and the list of pods that stay at home
      expression: >-
        variables.kind != 'Namespace' || (
        ['ownerReferences', 'finalizers'].all(field, object.metadata[?field] == oldObject.metadata[?field]) &&
        variables.both.all(one, one.metadata.?annotations.orValue({}).all(key, key == 'holdfast.dev/at-home' ||
        object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key])) &&
        variables.both.all(one, one.metadata.labels.all(key, key == 'offloading.holdfast.dev/{{ $node }}' ||
        object.metadata.labels[?key] == oldObject.metadata.labels[?key])))
    - message: the agent may change only the caBundle of its webhooks
      expression: >-
        variables.kind != 'MutatingWebhookConfiguration' || (
        object.webhooks.size() == oldObject.webhooks.size() && object.webhooks.all(now, oldObject.webhooks.exists(was,
        now.clientConfig.?service == was.clientConfig.?service &&
        [now, was].all(one, one.all(field, field == 'clientConfig' || now[?field] == was[?field])))))
{{ include "holdfast.enforce" (list . $name) }}
{{- end }}
