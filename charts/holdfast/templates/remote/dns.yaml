{{- if eq .Values.side "remote" }}
{{- $isRelayed := (include "holdfast.network" . | fromJson).enabled }}
{{- /* Twins hold the address for life, so a Service that is there needs a server, whatever the values say now. */}}
{{- if or $isRelayed .Values.dns.clusterIP (lookup "v1" "Service" .Release.Namespace "dns") }}
{{- if not $isRelayed }}
{{- $args := prepend (include "holdfast.naming" . | fromJsonArray) "dns" }}
{{ include "holdfast.deployment" (dict "root" . "name" "dns" "component" "dns" "kept" true "replicas" 2 "args" $args
  "ports" (include "holdfast.dnsPorts" . | fromJsonArray)) }}
{{- end }}
{{ include "holdfast.object" (list . "v1" "Service" "dns" .Release.Namespace (dict "app.kubernetes.io/component" "dns")) }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  {{- with .Values.dns.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  # Relays and forwarders both bear this, so either can take over from the other with no gap.
  selector:
    holdfast.dev/resolver: {{ quote .Values.node }}
  ports:
    - {name: udp, port: 53, targetPort: udp, protocol: UDP}
    - {name: tcp, port: 53, targetPort: tcp}
{{- end }}
{{- end }}
