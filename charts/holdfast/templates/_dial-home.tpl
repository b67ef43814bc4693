{{/* The values under `dialHome` as they take effect, as JSON. `helm upgrade --reuse-values` may withhold their defaults. */}}
{{- define "holdfast.dialHome" -}}
{{- $dial := dict "type" "" "address" "" "found" "" "annotations" dict "sourceRanges" list }}
{{- range list "dock" "dialler" }}
{{- $requests := dict "requests" (dict "cpu" "20m" "memory" "32Mi") }}
{{- $_ := set $dial . (dict "resources" $requests "nodeSelector" dict "tolerations" list "podAnnotations" dict) }}
{{- end }}
{{- $dial = mergeOverwrite $dial (deepCopy (default dict .Values.dialHome)) }}
{{- toJson (set $dial "enabled" (not (empty (or $dial.type $dial.address)))) }}
{{- end }}

{{/* This name and the docks' ports are also those of crates/core/src/ops/peering/docks.rs. */}}
{{- define "holdfast.dock" -}}
dock{{ include "holdfast.name" . | trimPrefix "holdfast" }}
{{- end }}
