//! The block volumes that stand for claims. One is attached to a machine until that machine is gone.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::machine::own_marks;
use crate::api::{Key, Kind, Patch, Request, Side, Verb, marks};
use crate::config::Config;
use crate::guest::protocol::Marks;
use crate::model::Volume;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Disk {
    /// Tells it from any later one of its name.
    pub id: Arc<str>,
    /// The machine that has it, if only in part.
    pub machine: Option<Arc<str>>,
    /// Whether it is being made, attached, detached or deleted.
    pub is_busy: bool,
    /// Where a machine finds it.
    pub device: String,
    pub tags: Marks,
}

/// The body of a create. A repeat gives the same disk.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NewDisk {
    pub gibibytes: u64,
    pub tags: Marks,
}

/// The body of a patch. A driver refuses it while another machine has the disk.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attachment {
    pub machine: Arc<str>,
    /// Tells it from that machine's other disks.
    pub slot: u8,
}

fn tags(config: &Config, volume: &Volume) -> Marks {
    own_marks(config)
        .into_iter()
        .chain([(marks::HOME_VOLUME.into(), volume.meta.key.name.to_string())])
        .collect()
}

impl Disk {
    /// Nothing until the volume has recorded a subnet, before which no disk is made for it.
    pub fn key(volume: &Volume) -> Option<Key> {
        Some(Key::new(volume.subnet.clone()?, volume.meta.key.name.clone()))
    }

    pub fn is_for(&self, config: &Config, volume: &Volume) -> bool {
        tags(config, volume).iter().all(|(key, value)| self.tags.get(key) == Some(value))
            && volume.claim_uid.as_ref().is_none_or(|recorded| *recorded == self.id)
    }

    pub fn create(config: &Config, volume: &Volume, key: &Key, gibibytes: u64) -> Request {
        let verb = Verb::Create(json!(NewDisk { gibibytes, tags: tags(config, volume) }));
        Request { side: Side::Remote, kind: Kind::Disk, key: key.clone(), verb }
    }

    pub fn attach(key: &Key, attachment: &Attachment) -> Request {
        Request {
            side: Side::Remote,
            kind: Kind::Disk,
            key: key.clone(),
            verb: Verb::Patch(Patch::Merge, json!(attachment)),
        }
    }
}
