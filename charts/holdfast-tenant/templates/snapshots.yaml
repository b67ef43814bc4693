{{- $snapshots := .Values.snapshots }}
{{- if $snapshots.to }}
{{- $labels := include "tenant.selector" (list . "snapshot") }}
{{- $claim := and (hasPrefix "claim://" $snapshots.to) ($snapshots.to | trimPrefix "claim://" | trimSuffix "/") }}
{{ include "tenant.object" (list . "batch/v1" "CronJob" "") }}
spec:
  schedule: {{ quote $snapshots.schedule }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    metadata:
      labels: {{ $labels }}
    spec:
      backoffLimit: 3
      # One that hangs must not keep the next from starting.
      activeDeadlineSeconds: 3000
      template:
        metadata:
          labels: {{ $labels }}
        spec:
          {{- include "tenant.pod" . | nindent 10 }}
          serviceAccountName: {{ include "tenant.stem" . }}
          restartPolicy: Never
          volumes:
            - {{ include "tenant.identity" . }}
            - {name: store, {{ if $claim }}persistentVolumeClaim: {claimName: {{ quote $claim }}}{{ else }}emptyDir: {}{{ end }}}
          containers:
            - {{ include "tenant.container" (list . "snapshot" $snapshots) | indent 14 | trim }}
              args:
                - tenant
                - snapshot
                - {{ include "tenant.name" . | quote }}
                - {{ if $claim }}/tmp/{{ else }}{{ print (trimSuffix "/" $snapshots.to) "/" | quote }}{{ end }}
                - --keep={{ int $snapshots.keep }}
                - --if-running
              {{- with $snapshots.secret }}
              envFrom: [{secretRef: {name: {{ quote . }}}}]
              {{- end }}
              volumeMounts: [{{ include "tenant.identityMount" . }}, {name: store, mountPath: /tmp}]
{{- end }}
