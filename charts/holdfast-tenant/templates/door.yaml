{{- if .Values.sleep.afterSeconds }}
{{- $selector := include "tenant.selector" (list . "door") }}
{{ include "tenant.object" (list . "v1" "Service" "-api") }}
spec:
  selector: {{ include "tenant.selector" (list . "control-plane") }}
  ports: [{name: https, port: 443, targetPort: 6443}]
{{ include "tenant.object" (list . "apps/v1" "Deployment" "-door") }}
# It must see every connection to know that there is none, so there is only one.
spec:
  replicas: 1
  revisionHistoryLimit: 3
  selector:
    matchLabels: {{ $selector }}
  template:
    metadata:
      labels: {{ $selector }}
    spec:
      {{- /* Nothing is lost with it, and the API is away until it has been replaced. */}}
      {{- $tolerations := .Values.tolerations }}
      {{- range list "not-ready" "unreachable" }}
      {{- $tolerations = append $tolerations (dict "key" (print "node.kubernetes.io/" .) "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 5) }}
      {{- end }}
      {{- include "tenant.pod" (dict "Capabilities" .Capabilities "Values" (set (deepCopy .Values) "tolerations" $tolerations)) | nindent 6 }}
      serviceAccountName: {{ include "tenant.stem" . }}
      volumes: [{{ include "tenant.identity" . }}]
      containers:
        - {{ include "tenant.container" (list . "door" .Values.sleep) | indent 10 | trim }}
          args:
            - tenant
            - inside
            - door
            - {{ include "tenant.name" . | quote }}
            - "--listen={{ include "tenant.any" . }}:6443"
            - --after={{ int .Values.sleep.afterSeconds }}s
            {{- if .Values.sleep.keepPods }}
            - --keep-pods
            {{- end }}
          readinessProbe:
            tcpSocket: {port: 6443}
            periodSeconds: 1
            failureThreshold: 10
          volumeMounts: [{{ include "tenant.identityMount" . }}]
{{- end }}
