{{- if and (include "holdfast.hasNode" .) .Values.storageClass.enabled }}
{{ include "holdfast.object" (list . "storage.k8s.io/v1" "StorageClass" (default (include "holdfast.name" .) .Values.storageClass.name) "") }}
  # Claims outlast the release.
  annotations: {helm.sh/resource-policy: keep}
provisioner: remote.holdfast.dev
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: {{ eq .Values.side "home" }}
allowedTopologies:
  - matchLabelExpressions:
      - {key: holdfast.dev/node, values: [{{ quote .Values.node }}]}
{{- with .Values.storageClass.remoteClass }}
parameters: {remoteStorageClass: {{ quote . }}}
{{- end }}
{{- /* A driver can have only one default class, so all peerings share it, and none owns it. */}}
{{- if and (eq .Values.side "home") (include "holdfast.snapshots" .) (not (lookup "snapshot.storage.k8s.io/v1" "VolumeSnapshotClass" "" "holdfast")) }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: holdfast
  annotations: {helm.sh/resource-policy: keep, snapshot.storage.kubernetes.io/is-default-class: "true"}
driver: remote.holdfast.dev
deletionPolicy: Delete
{{- end }}
{{- end }}
