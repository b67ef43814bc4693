{{- if and (eq .Values.side "remote") .Values.keeper.enabled (not (include "holdfast.plainAdmin" .)) }}
{{- $rules := .Files.Get "rules.yaml" | fromYaml }}{{ $args := list "keeper" (print "--node-name=" .Values.node) }}
{{ include "holdfast.object" (list . "v1" "ServiceAccount" "keeper" .Release.Namespace) }}
{{- if include "holdfast.only" . }}
{{ include "holdfast.role" (list . "keeper" .Release.Namespace (concat $rules.keeping $rules.within) "keeper") }}
{{- $args = append $args (print "--namespace=" .Release.Namespace) }}
{{- else }}
{{ include "holdfast.role" (list . (print (include "holdfast.name" .) "-keeper") "" $rules.keeper "keeper") }}
{{- $args = append $args (print "--home-id=" .Values.homeId) }}
{{- end }}
{{ include "holdfast.deployment" (dict "root" . "name" "keeper" "component" "keeper" "replicas" 1 "args" $args "metrics" 9464 "account" "keeper") }}
{{- end }}
