{{- if eq .Values.side "home" }}
{{- $name := include "holdfast.name" . }}{{ $agent := .Values.agent }}{{ $any := include "holdfast.any" . }}
{{- $lowest := min $agent.kubeletPort $agent.webhookPort $agent.metricsPort }}
{{- if and $agent.hostNetwork (or (eq (int $agent.kubeletPort) 10250) (lt $lowest 1024)) }}
{{- fail "with agent.hostNetwork, agent.kubeletPort must differ from the real kubelet's 10250, and every port must be above 1023" }}
{{- end }}
{{- $args := list "run"
  (print "--node-name=" .Values.node)
  "--node-ip=$(POD_IP)"
  (printf "--listen=%s:%d" $any (int $agent.kubeletPort))
  "--remote-kubeconfig=/etc/holdfast/remote/kubeconfig"
  (printf "--renew-into=%s/%s-remote" .Release.Namespace $name)
  (print "--confined=" .Values.podSecurity)
  "--policies"
  (print "--webhook=" $name)
  (printf "--webhook-listen=%s:%d" $any (int $agent.webhookPort))
  (print "--layout=" .Values.layout)
  (print "--on-partition=" .Values.onPartition)
  (print "--partition-readiness=" .Values.partitionReadiness)
  (print "--cluster-domain=" .Values.clusterDomain)
  (print "--remote-cluster-domain=" .Values.remoteClusterDomain) }}
{{- with .Values.namespaces }}{{ $args = append $args (print "--namespaces=" (join "," .)) }}{{ end }}
{{- with .Values.reflect }}{{ $args = append $args (print "--reflect=" (join "," .)) }}{{ end }}
{{- range $key, $value := .Values.nodeLabels }}{{ $args = append $args (printf "--node-labels=%s=%s" $key $value) }}{{ end }}
{{- with .Values.dns.clusterIP }}{{ $args = append $args (print "--remote-dns=" .) }}{{ end }}
{{- $network := include "holdfast.network" . | fromJson }}
{{- if $network.enabled }}
{{- $args = concat $args (list (print "--pod-range=" $network.podRange) (print "--gateway-namespace=" .Release.Namespace)
  (printf "--relay-namespace=holdfast-%s-peer" (include "holdfast.suffix" .))) }}
{{- end }}
{{- with $agent.tlsSigner }}{{ $args = append $args (print "--tls-signer=" .) }}{{ end }}
{{- if .Values.liqo }}{{ $args = append $args "--liqo" }}{{ end }}
{{- if .Values.allowExposure }}{{ $args = append $args "--allow-exposure" }}{{ end }}
{{- if eq .Values.podSecurity "privileged" }}{{ $args = append $args "--allow-host-access" }}{{ end }}
{{- $ports := list (dict "name" "kubelet" "containerPort" $agent.kubeletPort) (dict "name" "webhook" "containerPort" $agent.webhookPort) }}
{{- $own := deepCopy $agent }}
{{- /* An agent keeps to the server that it started with, so another way to the remote needs new ones. */}}
{{- if (include "holdfast.dialHome" . | fromJson).enabled }}
{{- $_ := set $own "podAnnotations" (merge (dict "holdfast.dev/dialled" "true") (default dict $own.podAnnotations)) }}
{{- end }}
{{ include "holdfast.deployment" (dict "root" . "name" $name "component" "agent" "own" $own "replicas" $agent.replicas
  "args" (concat $args (default list $agent.extraArgs)) "ports" $ports "metrics" $agent.metricsPort "account" $name
  "secret" (print $name "-remote") "hostNetwork" $agent.hostNetwork "lowPorts" (lt $lowest 1024)) }}
{{- end }}
