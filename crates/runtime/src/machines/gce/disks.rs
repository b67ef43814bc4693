//! Persistent disks. A label cannot hold a mark, so the description does.

use holdfast_core::api::{Failure, Json, Key};
use holdfast_core::model::fleet::{Attachment, Disk, NewDisk};
use http::Method;
use serde_json::json;

use super::api::named;
use super::{Gce, zone_of};
use crate::machines::Disks;
use crate::rest::escape;

impl Disks for Gce {
    async fn disk(&self, key: &Key) -> Result<Disk, Failure> {
        let disk =
            self.api.get(&format!("{}/disks/{}", self.api.zone(&key.namespace), escape(&key.name))).await?;
        Ok(Disk {
            id: disk["id"].text().into(),
            machine: disk["users"].items().first().map(|user| named(user).into()),
            is_busy: disk["status"] != "READY",
            device: format!("/dev/disk/by-id/google-{}", key.name),
            tags: serde_json::from_str(disk["description"].text()).unwrap_or_default(),
        })
    }

    async fn create(&self, key: &Key, disk: &NewDisk) -> Result<(), Failure> {
        let kind = format!("{}/diskTypes/pd-balanced", self.api.zone(&key.namespace));
        let size = disk.gibibytes.max(10).to_string();
        let body = json!({"name": key.name, "sizeGb": size, "type": kind, "description": json!(disk.tags).to_string()});
        match self.api.change(&key.namespace, Method::POST, "disks", Some(&body)).await {
            Err(Failure::AlreadyExists) => Ok(()),
            outcome => outcome,
        }
    }

    async fn attach(&self, key: &Key, Attachment { machine, .. }: &Attachment) -> Result<(), Failure> {
        let source = format!("{}/disks/{}", self.api.zone(&key.namespace), key.name);
        let body =
            json!({"source": source, "deviceName": key.name, "mode": "READ_WRITE", "autoDelete": false});
        self.api
            .change(zone_of(machine)?, Method::POST, &format!("instances/{machine}/attachDisk"), Some(&body))
            .await
    }

    /// The API takes an ID in place of a name.
    async fn delete(&self, key: &Key, id: &str) -> Result<(), Failure> {
        self.api.change(&key.namespace, Method::DELETE, &format!("disks/{}", escape(id)), None).await
    }
}
