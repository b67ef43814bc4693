{{- if include "holdfast.hasNode" . }}
{{- $name := include "holdfast.name" . }}{{ $namespace := .Release.Namespace }}
{{- $label := print "offloading.holdfast.dev/" .Values.node }}{{ $shares := include "holdfast.shares" . }}
{{ include "holdfast.object" (list . "v1" "Service" $name $namespace) }}
spec:
  selector:
    holdfast.dev/peering: {{ if $shares }}""{{ else }}{{ include "holdfast.peering" . }}{{ end }}
    app.kubernetes.io/component: agent
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
{{ include "holdfast.object" (list . "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" $name "") }}
  {{- include "holdfast.unenforced" . | nindent 2 }}
# Each agent adds its own certificate to caBundle.
webhooks:
{{- range $hook := ternary (list "steer" "liqo") (list "steer") .Values.liqo }}
  - name: {{ $hook }}.holdfast.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      service: {namespace: {{ quote $namespace }}, name: {{ $name }}, path: /steer{{ if $shares }}/{{ $.Values.node }}{{ end }}}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods{{ if eq $hook "steer" }}, persistentvolumeclaims{{ end }}]}
    namespaceSelector:
      matchExpressions:
        - {key: {{ $label }}, operator: {{ ternary "Exists" "DoesNotExist" (eq $hook "steer") }}}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote $namespace }}]}
    {{- if eq $hook "liqo" }}
    matchConditions:
      - name: tolerates-liqo
        expression: object.spec.?tolerations.orValue([]).exists(one, one.?key.orValue('') == 'virtual-node.liqo.io/not-allowed')
    {{- end }}
{{- end }}
{{- $policy := print $name ".remote-only" }}
{{ include "holdfast.object" (list . "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" $policy "") }}
# The webhook fails open, so that any one agent that is up will do. This keeps the pods that it has missed off home's nodes.
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings]}
    namespaceSelector:
      matchLabels: { {{- $label }}: remote}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote $namespace }}]}
  variables:
    - {name: pod, expression: object.metadata.name}
    # A Binding does not show its pod, so the agents list those of DaemonSets, and those that opt out.
    - name: exempt
      expression: namespaceObject.metadata.?annotations[?'holdfast.dev/at-home'].orValue('').split(',')
  validations:
    - message: >-
        this namespace runs its pods only on a remote, so the pod waits for a holdfast agent;
        see `holdfast status`, or let pods run at home with `holdfast unoffload`
      reason: Forbidden
      expression: >-
        [string(object.target.name), object.target.name.split('.pool-')[0]].exists(node, 'offloading.holdfast.dev/' + node in namespaceObject.metadata.labels) ||
        variables.pod in variables.exempt ||
        (variables.pod.size() > 5 && variables.pod.substring(0, variables.pod.size() - 5) in variables.exempt)
{{ include "holdfast.enforce" (list . $policy) }}
{{- end }}
