{{- if eq .Values.side "remote" }}
{{- $name := include "holdfast.name" . }}{{ $rules := .Files.Get "rules.yaml" | fromYaml }}
{{- $namespace := include "holdfast.remoteNamespace" . }}{{ $only := include "holdfast.only" . }}
{{- if ne .Release.Namespace $namespace }}
{{- fail (ternary (printf "the remote's half of this peering goes in the namespace %s; pass --namespace %s" $namespace $namespace)
  (printf "the remote's half goes in the namespace %s; give `holdfast peer` --layout %s, or Helm --namespace %s" $only .Values.layout $only) (empty $only)) }}
{{- end }}
{{- if and $only (or .Values.remote.stats .Values.remote.limits .Values.remote.namespaces) }}
{{- fail "remote.stats, remote.limits and remote.namespaces reach beyond one namespace, so the layout single has none of them" }}
{{- end }}
{{- $rbac := list "rbac.authorization.k8s.io" }}
{{- $entry := list
  (dict "apiGroups" $rbac "resources" (list "rolebindings") "resourceNames" (list $name (print $name "-relay")) "verbs" (list "get"))
  (dict "apiGroups" $rbac "resources" (list "clusterroles") "resourceNames" (list (print $name "-twins") (print $name "-doors")) "verbs" (list "bind")) }}
{{- $renewal := dict "apiGroups" (list "") "resources" (list "serviceaccounts/token") "resourceNames" (list "agent") "verbs" (list "create") }}
{{- $receipt := dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list "credential") "verbs" (list "get" "patch") }}
{{- $reflected := include "holdfast.reflected" (list . (list "get" "list" "watch" "create" "patch" "delete")) | fromJsonArray }}
{{ include "holdfast.object" (list . "v1" "ServiceAccount" "agent" $namespace) }}
  # `holdfast doctor` finds a half with no other half by these.
  annotations: {holdfast.dev/home: {{ quote .Values.homeId }}, holdfast.dev/node: {{ quote .Values.node }}}
automountServiceAccountToken: false
{{ include "holdfast.role" (list . "renewal" $namespace (list $renewal $receipt) "agent") }}
{{ include "holdfast.role" (list . "checkup" $namespace $rules.checkup "agent") }}
{{ include "holdfast.object" (list . "v1" "ConfigMap" "credential" $namespace) }}
# The agent notes here which credential it uses, and a rotation waits for that.
{{- if $only }}
{{- /* Where metrics-server runs, it adds its rule to the role `admin`. */}}
{{- $usage := ternary $rules.usage list (.Capabilities.APIVersions.Has "metrics.k8s.io/v1beta1") }}
{{- $more := ternary $rules.beyondAdmin $usage (empty (include "holdfast.plainAdmin" .)) }}
{{ include "holdfast.role" (list . "agent" $only (concat $rules.single $more $reflected) "agent") }}
{{- else }}
{{ include "holdfast.role" (list . $name "" (concat $rules.confined $entry (ternary $rules.stats list .Values.remote.stats)) "agent") }}
{{- /* The agent binds this one, in each namespace of its own. */}}
{{ include "holdfast.role" (list . (print $name "-twins") "" (concat $rules.twins $rules.inventory $reflected) "") }}
{{- $levels := get (dict "restricted" "'restricted'" "baseline" "'restricted', 'baseline'" "privileged" "'restricted', 'baseline', 'privileged'") .Values.podSecurity }}
{{ include "holdfast.object" (list . "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" $name "") }}
# The agent may make namespaces and bind its role. This policy keeps both to its own namespaces.
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [namespaces]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [services, persistentvolumeclaims, serviceaccounts/token]}
      - {apiGroups: [networking.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [ingresses]}
      - {apiGroups: [gateway.networking.k8s.io, gateway.networking.x-k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: ["*"]}
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [rolebindings]}
  matchConditions:
    - name: ours
      # A relay has a policy of its own.
      expression: >-
        request.userInfo.username.startsWith('system:serviceaccount:{{ $name }}:') &&
        request.userInfo.username != 'system:serviceaccount:{{ $name }}:relay'
  variables:
    - {name: kind, expression: request.kind.kind}
    - name: labels
      expression: >-
        variables.kind != 'Namespace' ? dyn(namespaceObject.metadata.labels) : (oldObject == null ? object : oldObject).metadata.?labels.orValue({})
    - {name: makes, expression: "variables.kind == 'Namespace' && oldObject == null"}
  validations:
    - message: the agent may write only in namespaces that bear its marks
      expression: >-
        variables.kind == 'TokenRequest' || (
        variables.labels[?'holdfast.dev/home'].orValue('') == '{{ .Values.homeId }}' &&
        variables.labels[?'holdfast.dev/node'].orValue('') == '{{ .Values.node }}')
    - message: the remote's owner has not allowed this namespace name; add it to the chart's remote.namespaces there
      expression: >-
        !variables.makes || object.metadata.name.endsWith('-{{ include "holdfast.suffix" . }}') || (
        !['kube-', 'holdfast-'].exists(prefix, object.metadata.name.startsWith(prefix)) &&
        object.metadata.name.matches('^({{ join "|" .Values.remote.namespaces | replace "*" ".*" }})$'))
    - message: the remote's owner allows no laxer Pod Security level than {{ .Values.podSecurity }}; give both halves the same podSecurity
      expression: >-
        !variables.makes || (variables.labels[?'pod-security.kubernetes.io/enforce'].orValue('') in [{{ $levels }}] &&
        !('pod-security.kubernetes.io/enforce-version' in variables.labels))
    - message: the agent may not open a namespace for admin access to devices
      expression: "!variables.makes || !('resource.kubernetes.io/admin-access' in variables.labels)"
    - message: the agent may only mark a namespace as abandoned, and may not delete one that was lent
      expression: >-
        variables.kind != 'Namespace' || oldObject == null || (object == null
        ? !oldObject.metadata.?annotations[?'holdfast.dev/lent'].hasValue()
        : ['labels', 'ownerReferences', 'finalizers'].all(field, object.metadata[?field] == oldObject.metadata[?field]) &&
        [object, oldObject].all(one, one.metadata.?annotations.orValue({}).all(key, key == 'holdfast.dev/abandoned' ||
        object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key])))
    - message: the agent may bind only its own role, to itself and the keeper, and the relays' to them
      expression: >-
        variables.kind != 'RoleBinding' || (object.roleRef.kind == 'ClusterRole' && object.subjects.all(one,
        one.kind == 'ServiceAccount' && one.?namespace.orValue('') == '{{ $name }}' &&
        object.roleRef.name + '/' + one.name in ['{{ $name }}-twins/agent', '{{ $name }}-twins/keeper', '{{ $name }}-doors/relay']))
    - message: the agent's tokens must be bound to an anchor, so that they can be revoked
      expression: >-
        variables.kind != 'TokenRequest' || (object.spec.?boundObjectRef.?kind.orValue('') == 'Secret' &&
        object.spec.boundObjectRef.name.startsWith('anchor-'))
    - message: the agent may not claim an address or a volume by name
      expression: >-
        !(variables.kind in ['Service', 'PersistentVolumeClaim']) ||
        (!has(object.spec.externalIPs) && (!has(object.spec.volumeName) || (oldObject != null && object.spec.?volumeName == oldObject.spec.?volumeName)))
    {{- if not .Values.allowExposure }}
    - message: the remote's owner lets nothing be made public; set the chart's allowExposure there
      expression: >-
        variables.kind != 'Ingress' && !request.kind.group.startsWith('gateway.') &&
        (variables.kind != 'Service' || object.spec.type in ['ClusterIP', 'ExternalName'])
    {{- end }}
{{ include "holdfast.enforce" (list . $name) }}
{{- end }}
{{- end }}
