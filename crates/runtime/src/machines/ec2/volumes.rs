//! EBS volumes as disks. A tag holds the name of each.

use holdfast_core::api::{Failure, Json, Key, marks};
use holdfast_core::model::fleet::{Attachment, Disk, NewDisk};

use super::{Ec2, one, tagged, tags};
use crate::machines::Disks;

impl Disks for Ec2 {
    async fn disk(&self, key: &Key) -> Result<Disk, Failure> {
        let filter = vec![
            one("Filter.1.Name", format!("tag:{}", marks::HOME_VOLUME)),
            one("Filter.1.Value.1", &key.name),
        ];
        let all = self.api.pages("DescribeVolumes", filter, "volumeSet").await?;
        // A copy that someone has made with its tags is younger.
        let live = all.iter().filter(|volume| volume["status"] != "deleted");
        let volume = live.min_by_key(|volume| volume["createTime"].text()).ok_or(Failure::NotFound)?;
        let (id, attachments) = (volume["volumeId"].text(), volume["attachmentSet"].items());
        let attachment = attachments.iter().find(|it| it["status"] != "detached");
        Ok(Disk {
            id: id.into(),
            machine: attachment.map(|it| it["instanceId"].text().into()),
            is_busy: attachment.map_or(volume["status"] != "available", |it| it["status"] != "attached"),
            device: format!("/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{}", id.replace('-', "")),
            tags: tags(volume),
        })
    }

    async fn create(&self, key: &Key, disk: &NewDisk) -> Result<(), Failure> {
        let subnets = self.api.call("DescribeSubnets", &[one("SubnetId.1", &key.namespace)]).await?;
        let mut parameters = vec![
            one("ClientToken", &key.name),
            one("AvailabilityZone", subnets["subnetSet"][0]["availabilityZone"].text()),
            one("Size", disk.gibibytes),
            one("VolumeType", "gp3"),
            one("Encrypted", true),
            one("TagSpecification.1.ResourceType", "volume"),
        ];
        parameters.extend(tagged("TagSpecification.1.Tag", &disk.tags));
        self.api.call("CreateVolume", &parameters).await.map(drop)
    }

    async fn attach(&self, key: &Key, Attachment { machine, slot }: &Attachment) -> Result<(), Failure> {
        let device = format!("/dev/sd{}", char::from(b'f'.saturating_add(*slot)));
        let parameters =
            [one("VolumeId", self.disk(key).await?.id), one("InstanceId", machine), one("Device", device)];
        self.api.call("AttachVolume", &parameters).await.map(drop)
    }

    async fn delete(&self, _: &Key, id: &str) -> Result<(), Failure> {
        self.api.call("DeleteVolume", &[one("VolumeId", id)]).await.map(drop)
    }
}
