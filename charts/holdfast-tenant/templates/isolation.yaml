{{- if .Values.isolation.enabled }}
{{- with .Values.isolation.quota }}
{{ include "tenant.object" (list $ "v1" "ResourceQuota" "") }}
spec:
  hard: {{ toJson . }}
{{- end }}
{{- with .Values.isolation.limitRange }}
{{ include "tenant.object" (list $ "v1" "LimitRange" "") }}
spec:
  limits: [{{ merge (dict "type" "Container") . | toJson }}]
{{- end }}
{{- end }}
{{- if include "tenant.isolated" . }}
{{- $name := include "tenant.name" . | quote }}
{{- /* Policies add up. crates/core/src/supply/egress.rs says how these two leave the tenant's own their effect. */}}
{{ include "tenant.object" (list . "networking.k8s.io/v1" "NetworkPolicy" ".deny") }}
  # Pods outlive `helm uninstall`, and stay isolated.
  annotations: {helm.sh/resource-policy: keep}
spec:
  podSelector:
    matchLabels: {holdfast.dev/node: {{ $name }}}
  policyTypes: [Egress]
{{ include "tenant.object" (list . "networking.k8s.io/v1" "NetworkPolicy" "") }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  podSelector:
    matchLabels: {holdfast.dev/node: {{ $name }}}
    matchExpressions: [{key: holdfast.dev/own-egress, operator: DoesNotExist}]
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector: {matchLabels: {holdfast.dev/node: {{ $name }}}}
        - ipBlock: {cidr: 0.0.0.0/0, except: {{ toJson .Values.isolation.privateRanges }}}
    - to:
        - podSelector: {matchLabels: {holdfast.dev/tenant: {{ $name }}}}
      ports: [{port: 6443}, {port: 5353}, {port: 5353, protocol: UDP}]
    {{- range .Values.fromHost.services }}
    {{- if .selector }}
    - to:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote .namespace }}}}
          podSelector: {matchLabels: {{ toJson .selector }}}
      ports: {{ toJson (default list .ports) }}
    {{- end }}
    {{- end }}
{{- end }}
