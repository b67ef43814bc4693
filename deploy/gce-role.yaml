# The role that `--machines gce` needs: gcloud iam roles create holdfast --project PROJECT --file gce-role.yaml
title: holdfast machines
stage: GA
includedPermissions:
  - compute.disks.create
  - compute.disks.delete
  - compute.disks.get
  - compute.disks.use
  - compute.images.get
  - compute.images.getFromFamily
  - compute.images.useReadOnly
  - compute.instances.attachDisk
  - compute.instances.create
  - compute.instances.delete
  - compute.instances.get
  - compute.instances.list
  - compute.instances.setLabels
  - compute.instances.setMetadata
  - compute.instances.setTags
  - compute.machineTypes.list
  - compute.subnetworks.use
  - compute.zoneOperations.get
  - compute.zones.get
