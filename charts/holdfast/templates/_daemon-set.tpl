{{/*
A gateway on every real node. Takes a dict of root, name, component, account, own (its settings), args, fields (variables by
the pod's fields), and perhaps hostNetwork, with which it has no privilege and no port.
*/}}
{{- define "holdfast.daemonSet" -}}
{{- $root := .root }}{{ $own := .own }}
{{- include "holdfast.constraint" (list $root .account (ternary "privileged" "hostnetwork-v2" (not .hostNetwork))) }}
{{ include "holdfast.object" (list $root "apps/v1" "DaemonSet" .name $root.Release.Namespace (dict "app.kubernetes.io/component" .component)) }}
spec:
  revisionHistoryLimit: 3
  {{- if .hostNetwork }}
  # With no port it has no probe, and needs a moment to make its links.
  minReadySeconds: 20
  {{- end }}
  selector:
    matchLabels:
      holdfast.dev/peering: {{ include "holdfast.peering" $root }}
      app.kubernetes.io/component: {{ .component }}
  # The new one takes new connections before the old one is told to drain.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels:
        {{- include "holdfast.labels" $root | nindent 8 }}
        app.kubernetes.io/component: {{ .component }}
      annotations: {{ toJson $own.podAnnotations }}
    spec:
      serviceAccountName: {{ .account }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ int (include "holdfast.network" $root | fromJson).drainSeconds }}
      {{- if .hostNetwork }}
      hostNetwork: true
      {{- else }}
      # It reaches other network namespaces through their processes, and so takes none of the host's ports.
      hostPID: true
      {{- end }}
      {{- include "holdfast.pulling" $root | nindent 6 }}
      {{- with $own.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: [{operator: Exists}]
      affinity:
        {{- include "holdfast.realNodes" $root | nindent 8 }}
      containers:
        - name: {{ .component }}
          {{- include "holdfast.image" $root | nindent 10 }}
          args:
            {{- range .args }}
            - {{ quote . }}
            {{- end }}
            {{- if not .hostNetwork }}
            - "--metrics-listen=0.0.0.0:9464"
            {{- end }}
            - "--log-level={{ $root.Values.logLevel }}"
            - "--log-format={{ $root.Values.logFormat }}"
          env:
            {{- range $name, $path := .fields }}
            - name: {{ $name }}
              valueFrom: {fieldRef: {fieldPath: {{ $path }}}}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson $own.resources }}
          {{- if .hostNetwork }}
          securityContext:
            {{- include "holdfast.user" $root | nindent 12 }}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          {{- else }}
          ports:
            - {name: metrics, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          # The agent takes the path for down while no gateway at home is Ready.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 2
          securityContext:
            privileged: true
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
          {{- end }}
{{- end }}
