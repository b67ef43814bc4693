{{/* These names and labels are also those of crates/core/src/naming/tenants.rs. */}}

{{- define "tenant.name" -}}
{{ default (trimPrefix "tenant-" .Release.Name) .Values.name }}
{{- end }}

{{- define "tenant.stem" -}}
tenant-{{ include "tenant.name" . }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "tenant.selector" -}}
{{ dict "holdfast.dev/tenant" (include "tenant.name" (first .)) "app.kubernetes.io/component" (last .) | toJson }}
{{- end }}

{{/* Takes the root, an API version, a kind, and the ending of the name. */}}
{{- define "tenant.object" -}}
---
apiVersion: {{ index . 1 }}
kind: {{ index . 2 }}
metadata:
  name: {{ include "tenant.stem" (first .) }}{{ index . 3 }}
  namespace: {{ quote (first .).Release.Namespace }}
  labels:
    app.kubernetes.io/name: holdfast-tenant
    holdfast.dev/tenant: {{ include "tenant.name" (first .) | quote }}
{{- end }}

{{/* Empty if the tenant's pods are not isolated. */}}
{{- define "tenant.isolated" -}}
{{ if or .Values.isolation.pods .Values.isolation.enabled }}true{{ end }}
{{- end }}

{{- define "tenant.any" -}}
{{ ternary "[::]" "0.0.0.0" (eq .Values.ipFamily "IPv6") }}
{{- end }}

{{/* The identity on the host, as a volume and as its mount. */}}
{{- define "tenant.identity" -}}
{name: host, projected: {sources: [{serviceAccountToken: {path: token}}, {configMap: {name: kube-root-ca.crt}}, {downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}}]}}
{{- end }}
{{- define "tenant.identityMount" -}}
{name: host, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
{{- end }}

{{/* What all its pods have. */}}
{{- define "tenant.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
terminationGracePeriodSeconds: 20
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
securityContext:
  runAsNonRoot: true
  {{- /* OpenShift assigns IDs from the namespace's range, and refuses any other. */}}
  {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  {{- end }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Takes the root, a name, and its values. A program of Kubernetes' own is named as its image is. */}}
{{- define "tenant.container" -}}
{{- $values := (first .).Values }}{{ $name := index . 1 -}}
name: {{ $name }}
{{- if or (hasPrefix "kube-" $name) (eq $name "etcd") }}
image: "{{ $values.kubernetes.registry }}/{{ $name }}:{{ ternary $values.kubernetes.etcdVersion $values.kubernetes.version (eq $name "etcd") }}"
command: [{{ $name }}]
{{- else }}
image: {{ required "set `image`, or pass --image to `holdfast tenant create`; no image is published, so push your own" $values.image | quote }}
{{- end }}
imagePullPolicy: {{ $values.imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson (last .).resources }}
env:
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
  {{- if gt (int $values.replicas) 1 }}
  - name: POD_NAME
    valueFrom: {fieldRef: {fieldPath: metadata.name}}
  {{- if eq $name "etcd" }}
  {{- /* The container `certify` sets these. */}}
  {{- range list "lineage" "members" "state" }}
  - name: {{ upper . }}
    valueFrom: {fieldRef: {fieldPath: "metadata.annotations['holdfast.dev/etcd-{{ . }}']"}}
  {{- end }}
  {{- end }}
  {{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  {{- /* Upstream's kube-apiserver has this as a file capability, and cannot be started without it. */}}
  capabilities: {drop: [ALL]{{ if eq $name "kube-apiserver" }}, add: [NET_BIND_SERVICE]{{ end }}}
{{- end }}

{{- define "tenant.extra" -}}
{{- range .extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}
