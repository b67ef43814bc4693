{{- if include "holdfast.hasNode" . }}
{{- $name := include "holdfast.name" . }}{{ $namespace := .Release.Namespace }}{{ $labels := .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
{{ include "holdfast.object" (list . "monitoring.coreos.com/v1" "PodMonitor" $name $namespace $labels) }}
spec:
  selector:
    matchLabels:
      holdfast.dev/peering: {{ include "holdfast.peering" . }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {action: replace, targetLabel: node, replacement: {{ quote .Values.node }}}
{{- if include "holdfast.shares" . }}
{{ include "holdfast.object" (list . "monitoring.coreos.com/v1" "PodMonitor" (print $name ".shared") $namespace $labels) }}
spec:
  selector:
    matchLabels: {holdfast.dev/peering: ""}
  podMetricsEndpoints:
    - port: metrics
      path: /metrics/{{ .Values.node }}
      relabelings:
        - {action: replace, targetLabel: node, replacement: {{ quote .Values.node }}}
{{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
{{ include "holdfast.object" (list . "monitoring.coreos.com/v1" "PrometheusRule" $name $namespace $labels) }}
spec:
  {{- .Files.Get "alerts.yaml" | replace "node=~\".+\"" (printf "node=%q" .Values.node) | replace "docs/alerts.md" (default "docs/alerts.md" .Values.monitoring.runbook) | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
{{ include "holdfast.object" (list . "v1" "ConfigMap" (print $name "-dashboard") $namespace (merge (dict) $labels (dict "grafana_dashboard" "1"))) }}
data:
  holdfast.json: |
    {{- .Files.Get "dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
