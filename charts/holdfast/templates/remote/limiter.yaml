{{- if and (eq .Values.side "remote") .Values.remote.limits }}
{{- $name := include "holdfast.name" . }}{{ $own := print $name "-limiter" }}
{{- $limits := list }}
{{- range $resource, $amount := .Values.remote.limits }}{{ $limits = append $limits (printf "%s=%v" $resource $amount) }}{{ end }}
{{- $marks := dict "holdfast.dev/home" .Values.homeId "holdfast.dev/node" .Values.node }}
{{- $edit := list "get" "patch" }}
{{- $enlist := dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list "validatingwebhookconfigurations") "resourceNames" (list $own) "verbs" $edit }}
{{- $ledger := dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list "limiter") "verbs" $edit }}
{{ include "holdfast.object" (list . "v1" "ServiceAccount" "limiter" $name) }}
{{ include "holdfast.role" (list . $own "" (append (.Files.Get "rules.yaml" | fromYaml).limiter $enlist) "limiter") }}
{{ include "holdfast.role" (list . "limiter" $name (list $ledger) "limiter") }}
{{ include "holdfast.object" (list . "v1" "ConfigMap" "limiter" $name) }}
# The limiter notes here the room that it has just granted.
{{- $args := list "limiter" (print "--node-name=" .Values.node) (print "--home-id=" .Values.homeId)
  (print "--limits=" (join "," $limits)) (printf "--listen=%s:9443" (include "holdfast.any" .)) }}
{{ include "holdfast.deployment" (dict "root" . "name" "limiter" "component" "limiter" "own" .Values.keeper "replicas" 1
  "args" $args "ports" (list (dict "name" "webhook" "containerPort" 9443)) "metrics" 9464 "account" "limiter") }}
{{ include "holdfast.object" (list . "v1" "Service" "limiter" $name) }}
spec:
  selector:
    app.kubernetes.io/component: limiter
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
{{ include "holdfast.object" (list . "admissionregistration.k8s.io/v1" "ValidatingWebhookConfiguration" $own "") }}
  {{- include "holdfast.unenforced" . | nindent 2 }}
# The limiter adds its path and its certificate.
webhooks:
  - name: limits.holdfast.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: {{ $name }}, name: limiter}
    namespaceSelector:
      matchLabels: {{ toJson $marks }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/resize]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [persistentvolumeclaims]}
    matchConditions:
      # Binding a claim and removing its finalizers must not need the limiter.
      - name: may-grow
        expression: request.kind.kind == 'Pod' || oldObject == null || object.spec.resources != oldObject.spec.resources
{{ include "holdfast.object" (list . "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" $own "") }}
# A pod counts until its kubelet says that it has stopped or shrunk. This keeps the agent from saying so first.
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
    namespaceSelector:
      matchLabels: {{ toJson $marks }}
  matchConditions:
    - name: ours
      expression: request.userInfo.username.startsWith('system:serviceaccount:{{ $name }}:')
  validations:
    - message: under a cap, the agent may not force the deletion of a pod that may still run
      expression: >-
        object != null || request.?options.?gracePeriodSeconds.orValue(1) != 0 || !has(oldObject.spec.nodeName) ||
        oldObject.spec.?terminationGracePeriodSeconds.orValue(30) == 0 || oldObject.status.?phase.orValue('') in ['Succeeded', 'Failed']
    - message: under a cap, the agent may not write what a kubelet reports of a pod
      expression: >-
        object == null || ['phase', 'resources', 'allocatedResources', 'containerStatuses', 'initContainerStatuses'].all(field,
        dyn(object.status)[?field] == dyn(oldObject.status)[?field])
{{ include "holdfast.enforce" (list . $own) }}
{{- end }}
