{{- $network := include "holdfast.network" . | fromJson }}
{{- $forMachines := eq .Values.side "machines" }}
{{- if or $forMachines (and (eq .Values.side "home") $network.enabled) }}
{{- $name := print (include "holdfast.name" .) "-gateway" }}{{ $namespace := .Release.Namespace }}
{{- $component := dict "app.kubernetes.io/component" "gateway" }}
{{- $keys := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list $name) "verbs" (ternary (list "get" "patch") (list "list" "watch") $forMachines) }}
{{- /* The dot keeps it apart from the agent of a node whose name ends in -gateway. */}}
{{- $account := print (include "holdfast.name" .) ".gateway" }}
{{ include "holdfast.object" (list . "v1" "ServiceAccount" $account $namespace $component) }}
{{ include "holdfast.role" (list . $account "" (.Files.Get "rules.yaml" | fromYaml).gateway $account) }}
{{ include "holdfast.role" (list . $account $namespace (list $keys) $account) }}
{{ include "holdfast.object" (list . "v1" "Secret" $name $namespace $component) }}
{{- if $forMachines }}
  # A running machine accepts no other key.
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
# The agent fills it with the gateways' key, and their token for the remote. For machines, the first gateway makes a key.
type: Opaque
{{- $args := list "gateway" (print "--node-name=" .Values.node) (print "--namespace=" $namespace) "--host=$(HOST)" }}
{{- $fields := dict "HOST" "spec.nodeName" }}
{{- if $forMachines }}
{{- $args = append $args "--machines" }}
{{- else }}
{{- $_ := set $fields "HOST_IP" "status.hostIP" }}
{{- $args = concat $args (list "--host-ip=$(HOST_IP)" (print "--pod-range=" $network.podRange)) }}
{{- $docks := and (include "holdfast.dialHome" . | fromJson).enabled (printf "via-%s.%s.svc:7444" (include "holdfast.dock" .) $namespace) }}
{{- with or $docks $network.direct.address (and $network.direct.type $network.direct.found) }}
{{- $args = append $args (print "--direct=" .) }}
{{- end }}
{{- if $network.capture.enabled }}
{{- $args = append $args "--bare-addresses" }}
{{- end }}
{{- end }}
{{ include "holdfast.daemonSet" (dict "root" . "name" $name "component" "gateway" "account" $account "own" $network.gateway "args" $args
  "fields" $fields "hostNetwork" $forMachines) }}
{{- end }}
