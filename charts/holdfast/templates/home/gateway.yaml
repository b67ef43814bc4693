{{- $network := include "holdfast.network" . | fromJson }}
{{- if and (eq .Values.side "home") $network.enabled }}
{{- $name := print (include "holdfast.name" .) "-gateway" }}{{ $namespace := .Release.Namespace }}{{ $own := $network.gateway }}
{{- $component := dict "app.kubernetes.io/component" "gateway" }}
{{- $keys := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list $name) "verbs" (list "list" "watch") }}
{{- /* The dot keeps it apart from the agent of a node whose name ends in -gateway. */}}
{{- $account := print (include "holdfast.name" .) ".gateway" }}
{{ include "holdfast.object" (list . "v1" "ServiceAccount" $account $namespace $component) }}
{{ include "holdfast.role" (list . $account "" (.Files.Get "rules.yaml" | fromYaml).gateway $account) }}
{{ include "holdfast.role" (list . $account $namespace (list $keys) $account) }}
{{ include "holdfast.object" (list . "v1" "Secret" $name $namespace $component) }}
# The agent fills it with the gateways' key, and their token for the remote.
type: Opaque
{{ include "holdfast.object" (list . "apps/v1" "DaemonSet" $name $namespace $component) }}
spec:
  revisionHistoryLimit: 3
  selector:
    matchLabels:
      holdfast.dev/peering: {{ include "holdfast.peering" . }}
      app.kubernetes.io/component: gateway
  # The new one takes new connections before the old one is told to drain.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels:
        {{- include "holdfast.labels" . | nindent 8 }}
        app.kubernetes.io/component: gateway
      annotations: {{ toJson $own.podAnnotations }}
    spec:
      serviceAccountName: {{ $account }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ int $network.drainSeconds }}
      # It reaches the host's network through process 1, and so takes none of the host's ports.
      hostPID: true
      {{- include "holdfast.pulling" . | nindent 6 }}
      {{- with $own.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: [{operator: Exists}]
      affinity:
        {{- include "holdfast.realNodes" . | nindent 8 }}
      containers:
        - name: gateway
          {{- include "holdfast.image" . | nindent 10 }}
          args:
            - gateway
            - "--node-name={{ .Values.node }}"
            - "--namespace={{ $namespace }}"
            - "--host=$(HOST)"
            - "--host-ip=$(HOST_IP)"
            - "--pod-range={{ $network.podRange }}"
            {{- $docks := and (include "holdfast.dialHome" . | fromJson).enabled (printf "via-%s.%s.svc:7444" (include "holdfast.dock" .) $namespace) }}
            {{- with or $docks $network.direct.address (and $network.direct.type $network.direct.found) }}
            - "--direct={{ . }}"
            {{- end }}
            - "--metrics-listen=0.0.0.0:9464"
            - "--log-level={{ .Values.logLevel }}"
            - "--log-format={{ .Values.logFormat }}"
          env:
            - name: HOST
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: HOST_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          ports:
            - {name: metrics, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          # The agent takes the path for down while no gateway is Ready.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 2
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson $own.resources }}
          securityContext:
            privileged: true
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
{{- end }}
