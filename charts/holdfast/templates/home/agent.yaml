{{- $isShared := eq .Values.side "agent" }}
{{- if or $isShared (include "holdfast.hasNode" .) }}
{{- $agent := .Values.agent }}{{ $any := include "holdfast.any" . }}
{{- $lowest := min $agent.kubeletPort $agent.webhookPort $agent.metricsPort }}
{{- if and $agent.hostNetwork (or (eq (int $agent.kubeletPort) 10250) (lt $lowest 1024)) }}
{{- fail "with agent.hostNetwork, agent.kubeletPort must differ from the real kubelet's 10250, and every port must be above 1023" }}
{{- end }}
{{- $listening := list "--node-ip=$(POD_IP)" (printf "--listen=%s:%d" $any (int $agent.kubeletPort)) (printf "--webhook-listen=%s:%d" $any (int $agent.webhookPort)) }}
{{- $ports := list (dict "name" "kubelet" "containerPort" $agent.kubeletPort) (dict "name" "webhook" "containerPort" $agent.webhookPort) }}
{{- $own := deepCopy $agent }}
{{- $pods := dict "root" . "component" "agent" "own" $own "replicas" $agent.replicas "ports" $ports "metrics" $agent.metricsPort
  "hostNetwork" $agent.hostNetwork "lowPorts" (lt $lowest 1024) }}
{{- if $isShared }}
{{- $settings := dict "apiGroups" (list "") "resources" (list "configmaps" "secrets") "verbs" (list "list" "watch") }}
{{ include "holdfast.object" (list . "v1" "ServiceAccount" "holdfast" .Release.Namespace) }}
{{ include "holdfast.role" (list . "holdfast" .Release.Namespace (list $settings) "holdfast") }}
{{- $args := concat (list "serve" (print "--namespace=" .Release.Namespace)) $listening }}
{{ include "holdfast.deployment" (merge (dict "name" "holdfast" "account" "holdfast" "args" $args "scratch" true) $pods) }}
{{- else }}
{{- $name := include "holdfast.name" . }}
{{- $args := list
  (print "--node-name=" .Values.node)
  "--policies"
  (print "--webhook=" $name)
  (print "--on-partition=" .Values.onPartition)
  (print "--partition-readiness=" .Values.partitionReadiness)
  (print "--cluster-domain=" .Values.clusterDomain) }}
{{- with .Values.namespaces }}{{ $args = append $args (print "--namespaces=" (join "," .)) }}{{ end }}
{{- range $key, $value := .Values.nodeLabels }}{{ $args = append $args (printf "--node-labels=%s=%s" $key $value) }}{{ end }}
{{- with $agent.tlsSigner }}{{ $args = append $args (print "--tls-signer=" .) }}{{ end }}
{{- with .Values.partitionGrace }}{{ $args = append $args (print "--partition-grace=" .) }}{{ end }}
{{- with .Values.orphanQuarantine }}{{ $args = append $args (print "--orphan-quarantine=" .) }}{{ end }}
{{- with .Values.homeApiServer }}{{ $args = append $args (print "--home-api-server=" .) }}{{ end }}
{{- if .Values.liqo }}{{ $args = append $args "--liqo" }}{{ end }}
{{- if eq .Values.podSecurity "privileged" }}{{ $args = append $args "--allow-host-access" }}{{ end }}
{{- if include "holdfast.driver" . }}
{{- $fleet := .Values.machines }}
{{- if not $fleet.flags }}{{ fail (printf "machines.flags must say where machines are launched; pass the --%s flags of `holdfast run` after --" $fleet.driver) }}{{ end }}
{{- $args = concat (list "run" (print "--machines=" $fleet.driver) (printf "--machine-secret=%s/holdfast-machines-%s" .Release.Namespace .Values.node)) $listening $args $fleet.flags (default list $agent.extraArgs) }}
{{- if and $fleet.secret (eq $fleet.driver "gce") }}
{{- $args = append $args "--gce-credentials=/etc/holdfast/remote/key.json" }}
{{- end }}
{{ include "holdfast.deployment" (merge (dict "name" $name "account" $name "args" $args (ternary "secret" "envFrom" (eq $fleet.driver "gce")) $fleet.secret) $pods) }}
{{- else }}
{{- $args = concat $args (list
  (printf "--renew-into=%s/%s-remote" .Release.Namespace $name)
  (printf "--secret-reader=%s/%s" .Release.Namespace $name)
  (print "--layout=" .Values.layout)
  (print "--remote-cluster-domain=" .Values.remoteClusterDomain)) }}
{{- if not (include "holdfast.only" .) }}{{ $args = append $args (print "--confined=" .Values.podSecurity) }}{{ end }}
{{- with .Values.share }}{{ $args = append $args (print "--share=" .) }}{{ end }}
{{- $least := list }}
{{- range $name, $amount := .Values.capacity }}{{ $least = append $least (print $name "=" (toJson $amount | trimAll "\"")) }}{{ end }}
{{- with $least }}{{ $args = append $args (print "--capacity=" (join "," .)) }}{{ end }}
{{- with .Values.twins }}
{{- range $key, $value := .nodeSelector }}{{ $args = append $args (printf "--remote-node-selector=%s=%s" $key $value) }}{{ end }}
{{- range .tolerations }}{{ $args = append $args (print "--remote-toleration=" .) }}{{ end }}
{{- with .priorityClassName }}{{ $args = append $args (print "--remote-priority-class=" .) }}{{ end }}
{{- with .runtimeClassName }}{{ $args = append $args (print "--remote-runtime-class=" .) }}{{ end }}
{{- end }}
{{- with .Values.poolLabels }}{{ $args = append $args (print "--pool-label=" (join "," .)) }}{{ end }}
{{- with .Values.reflect }}{{ $args = append $args (print "--reflect=" (join "," .)) }}{{ end }}
{{- with .Values.dns.clusterIP }}{{ $args = append $args (print "--remote-dns=" .) }}{{ end }}
{{- $network := include "holdfast.network" . | fromJson }}
{{- if $network.enabled }}
{{- $args = concat $args (list (print "--pod-range=" $network.podRange) (print "--gateway-namespace=" .Release.Namespace)
  (print "--relay-namespace=" (include "holdfast.remoteNamespace" .))) }}
{{- end }}
{{- if include "holdfast.snapshots" . }}{{ $args = append $args "--snapshots" }}{{ end }}
{{- if .Values.allowExposure }}{{ $args = append $args "--allow-exposure" }}{{ end }}
{{- $args = concat $args (default list $agent.extraArgs) }}
{{- if include "holdfast.shares" . }}
{{ include "holdfast.object" (list . "v1" "ConfigMap" $name .Release.Namespace (dict "app.kubernetes.io/component" "agent")) }}
# The shared agent serves the node for as long as this and the credential are there.
data:
  flags: {{ toJson $args | quote }}
{{- else }}
{{- /* An agent keeps to the server that it started with, so another way to the remote needs new ones. */}}
{{- if (include "holdfast.dialHome" . | fromJson).enabled }}
{{- $_ := set $own "podAnnotations" (merge (dict "holdfast.dev/dialled" "true") (default dict $own.podAnnotations)) }}
{{- end }}
{{- $args = concat (list "run" "--remote-kubeconfig=/etc/holdfast/remote/kubeconfig") $listening $args }}
{{ include "holdfast.deployment" (merge (dict "name" $name "account" $name "args" $args "secret" (print $name "-remote")) $pods) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
