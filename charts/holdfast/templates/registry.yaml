{{- with .Values.registryLogin }}
{{ include "holdfast.object" (list $ "v1" "Secret" (include "holdfast.registry" $) $.Release.Namespace) }}
type: kubernetes.io/dockerconfigjson
data:
  .dockerconfigjson: {{ b64enc . }}
{{- end }}
