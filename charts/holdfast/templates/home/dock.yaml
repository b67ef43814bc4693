{{- $dial := include "holdfast.dialHome" . | fromJson }}
{{- if and (eq .Values.side "home") $dial.enabled }}
{{- $name := include "holdfast.dock" . }}{{ $component := dict "app.kubernetes.io/component" "dock" }}
{{- $selector := merge (dict "holdfast.dev/peering" .Values.node) $component }}
{{- $ports := list (dict "name" "link" "containerPort" 7443) (dict "name" "api-server" "containerPort" 6443) (dict "name" "relays" "containerPort" 7444) }}
{{ include "holdfast.deployment" (dict "root" . "name" $name "component" "dock" "own" $dial.dock "replicas" 2
  "args" (list "dock" "--pod-ip=$(POD_IP)" "--keys=/etc/holdfast/remote") "ports" $ports "metrics" 9464 "secret" $name
  "grace" (include "holdfast.network" . | fromJson).drainSeconds) }}
{{ include "holdfast.object" (list . "v1" "Service" $name .Release.Namespace $component) }}
  annotations: {{ toJson $dial.annotations }}
spec:
  type: {{ default "ClusterIP" $dial.type }}
  {{- if eq $dial.type "LoadBalancer" }}
  loadBalancerSourceRanges: {{ toJson $dial.sourceRanges }}
  {{- end }}
  # A dock is not Ready until a dialler has reached it.
  publishNotReadyAddresses: true
  selector: {{ toJson $selector }}
  ports:
    - name: link
      port: 7443
      targetPort: link
      {{- if and $dial.type $dial.nodePort }}
      nodePort: {{ int $dial.nodePort }}
      {{- end }}
{{ include "holdfast.object" (list . "v1" "Service" (print "via-" $name) .Release.Namespace $component) }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: api-server, port: 6443, targetPort: api-server}
    - {name: relays, port: 7444, targetPort: relays}
{{- end }}
