{{- if and (eq .Values.side "remote") (not (include "holdfast.plainAdmin" .)) }}
{{- $network := include "holdfast.network" . | fromJson }}
{{- $name := include "holdfast.name" . }}{{ $rules := .Files.Get "rules.yaml" | fromYaml }}
{{- $namespace := .Release.Namespace }}
{{- $component := dict "app.kubernetes.io/component" "relay" }}
{{- $keys := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list "relay") "verbs" (list "list" "watch") }}
{{- /* The permissions stay when the network is turned off, so that the last relays can withdraw their endpoints. */}}
{{ include "holdfast.object" (list . "v1" "ServiceAccount" "relay" $namespace $component) }}
{{- if include "holdfast.only" . }}
{{ include "holdfast.role" (list . "relay" $namespace (concat $rules.standIns $rules.within (list $keys)) "relay") }}
{{- else }}
{{ include "holdfast.role" (list . (print $name "-relay") "" $rules.relay "relay") }}
{{ include "holdfast.role" (list . "relay" $namespace (append $rules.standIns $keys) "relay") }}
{{- /* The agent binds this one, in each namespace of its own. */}}
{{ include "holdfast.role" (list . (print $name "-doors") "" $rules.doors "") }}
{{- $policy := print $name ".relay" }}
{{ include "holdfast.object" (list . "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" $policy "") }}
# A role cannot say "only its own". This policy does.
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [services]}
      - {apiGroups: [discovery.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [endpointslices]}
  matchConditions:
    - name: relay
      expression: request.userInfo.username == 'system:serviceaccount:{{ $name }}:relay'
  variables:
    - {name: kind, expression: request.kind.kind}
    - {name: both, expression: "[object, oldObject].filter(one, one != null)"}
    - {name: own, expression: "request.namespace == '{{ $name }}'"}
  validations:
    - message: a relay may write only stand-ins, in its own namespace
      expression: >-
        variables.kind != 'Service' || (variables.own && variables.both.all(one,
        one.metadata.name.startsWith('home-') && one.metadata.?labels[?'holdfast.dev/stand-in'].hasValue()))
    - message: a stand-in is a plain ClusterIP, with no selector
      expression: >-
        variables.kind != 'Service' || object == null ||
        (object.spec.type == 'ClusterIP' && !has(object.spec.externalIPs) && !has(object.spec.selector))
    - message: a relay may write only the EndpointSlices of relays, for stand-ins and in the twins' namespaces
      expression: >-
        variables.kind != 'EndpointSlice' || variables.both.all(one,
        one.metadata.?labels[?'holdfast.dev/relay'].hasValue() && (variables.own
        ? one.metadata.labels[?'kubernetes.io/service-name'].orValue('').startsWith('home-')
        : namespaceObject.metadata.labels[?'holdfast.dev/home'].orValue('') == '{{ .Values.homeId }}' &&
        namespaceObject.metadata.labels[?'holdfast.dev/node'].orValue('') == '{{ .Values.node }}'))
{{ include "holdfast.enforce" (list . $policy) }}
{{- end }}
{{- if $network.enabled }}
{{ include "holdfast.object" (list . "v1" "ServiceAccount" "gateway" $namespace) }}
automountServiceAccountToken: false
{{ include "holdfast.role" (list . "gateway" $namespace $rules.links "gateway") }}
{{- $upkeep := list
  (dict "apiGroups" (list "") "resources" (list "serviceaccounts/token") "resourceNames" (list "gateway") "verbs" (list "create"))
  (dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list "relay") "verbs" (list "get" "patch"))
  (dict "apiGroups" (list "") "resources" (list "services") "resourceNames" (list "dns") "verbs" (list "get" "list" "watch"))
  (dict "apiGroups" (list "apps") "resources" (list "deployments") "resourceNames" (list "dns") "verbs" (list "delete")) }}
{{ include "holdfast.role" (list . "network" $namespace $upkeep "agent") }}
{{ include "holdfast.object" (list . "v1" "Secret" "relay" $namespace $component) }}
# The agent fills it with the relays' key.
type: Opaque
{{- $args := concat (list "relay" (print "--namespace=" $namespace) "--pod-name=$(POD_NAME)" "--pod-ip=$(POD_IP)") (include "holdfast.naming" . | fromJsonArray) }}
{{- $ports := append (include "holdfast.dnsPorts" . | fromJsonArray) (dict "name" "link" "containerPort" 7443) }}
{{ include "holdfast.deployment" (dict "root" . "name" "relay" "component" "relay" "own" $network.relay "replicas" (int $network.relay.replicas)
  "args" $args "ports" $ports "metrics" 9464 "account" "relay" "grace" $network.drainSeconds) }}
{{- with $network.direct.type }}
{{ include "holdfast.object" (list $ "v1" "Service" "direct" $namespace (dict "app.kubernetes.io/component" "direct")) }}
  annotations: {{ toJson $network.direct.annotations }}
spec:
  type: {{ . }}
  {{- if eq . "LoadBalancer" }}
  loadBalancerSourceRanges: {{ toJson $network.direct.sourceRanges }}
  {{- end }}
  selector:
    app.kubernetes.io/component: relay
    holdfast.dev/peering: {{ include "holdfast.peering" $ }}
  ports:
    - {name: link, port: 7443, targetPort: link}
{{- end }}
{{- end }}
{{- end }}
