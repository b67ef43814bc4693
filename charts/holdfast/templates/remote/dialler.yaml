{{- $dial := include "holdfast.dialHome" . | fromJson }}
{{- if and (eq .Values.side "remote") $dial.enabled }}
{{- $network := include "holdfast.network" . | fromJson }}{{ $home := default $dial.found $dial.address }}
{{- $host := printf (ternary "[%s]" "%s" (eq .Values.ipFamily "IPv6")) "$(KUBERNETES_SERVICE_HOST)" }}
{{- $args := list "dialler" "--pod-ip=$(POD_IP)" "--keys=/etc/holdfast/remote" (print "--home=" $home)
  (print "--api-server=" $host ":$(KUBERNETES_SERVICE_PORT)") }}
{{- if $network.enabled }}
{{- $args = append $args (printf "--relays=links.%s.svc:7443" .Release.Namespace) }}
{{ include "holdfast.object" (list . "v1" "Service" "links" .Release.Namespace (dict "app.kubernetes.io/component" "dialler")) }}
spec:
  selector:
    app.kubernetes.io/component: relay
    holdfast.dev/peering: {{ include "holdfast.peering" $ }}
  ports:
    - {name: link, port: 7443, targetPort: link}
{{- end }}
{{- /* None runs until `holdfast peer` has found the address. */}}
{{ include "holdfast.deployment" (dict "root" . "name" "dialler" "component" "dialler" "own" $dial.dialler
  "replicas" (ternary 0 2 (empty $home)) "args" $args "metrics" 9464 "secret" "dialler" "grace" $network.drainSeconds) }}
{{- end }}
