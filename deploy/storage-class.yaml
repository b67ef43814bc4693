# At home. Claims of this class keep their data on the remote.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: holdfast
provisioner: remote.holdfast.dev
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
# Without this, the scheduler could choose a real node, where nothing would provision the claim.
allowedTopologies:
  - matchLabelExpressions:
      - {key: type, values: [virtual-kubelet]}
# parameters:
#   remoteStorageClass: gp3
