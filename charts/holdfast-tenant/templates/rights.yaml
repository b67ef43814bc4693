{{- $rules := .Files.Get "rules.yaml" | fromYaml }}{{ $stem := include "tenant.stem" . }}
{{ include "tenant.object" (list . "v1" "ServiceAccount" "") }}
automountServiceAccountToken: false
{{ include "tenant.object" (list . "rbac.authorization.k8s.io/v1" "Role" "") }}
rules:
  {{- range concat $rules.usual (ternary $rules.rare list .Values.rareRights) (ternary $rules.usage list .Values.usageRights) }}
  - {{ toJson . }}
  {{- end }}
  {{- if or .Values.sleep.afterSeconds .Values.snapshots.to }}
  - {apiGroups: [apps], resources: [statefulsets], resourceNames: [{{ $stem }}], verbs: [get{{ if .Values.sleep.afterSeconds }}, patch{{ end }}]}
  {{- end }}
{{ include "tenant.object" (list . "rbac.authorization.k8s.io/v1" "RoleBinding" "") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $stem }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ quote .Release.Namespace }}, name: {{ $stem }}}
{{- if .Values.fromHost.nodes }}
{{- $reader := printf "holdfast-tenant:%s:%s" .Release.Namespace (include "tenant.name" .) }}
{{- $metadata := dict "name" $reader "labels" (dict "app.kubernetes.io/name" "holdfast-tenant" "holdfast.dev/tenant" (include "tenant.name" .)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson $metadata }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $reader }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ quote .Release.Namespace }}, name: {{ $stem }}}
{{- end }}
