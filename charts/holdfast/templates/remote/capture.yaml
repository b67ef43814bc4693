{{- $network := include "holdfast.network" . | fromJson }}
{{- if and (eq .Values.side "remote") $network.enabled $network.capture.enabled }}
{{- $args := list "capture" (print "--node-name=" .Values.node) (print "--home-id=" .Values.homeId) (print "--layout=" .Values.layout)
  (print "--namespace=" .Release.Namespace) "--pod-name=$(POD_NAME)" "--pod-ip=$(POD_IP)" "--host=$(HOST)" }}
{{ include "holdfast.daemonSet" (dict "root" . "name" "capture" "component" "capture" "account" "relay" "own" $network.capture "args" $args
  "fields" (dict "POD_NAME" "metadata.name" "POD_IP" "status.podIP" "HOST" "spec.nodeName")) }}
{{- end }}
