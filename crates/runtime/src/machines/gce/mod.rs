//! The Compute Engine driver. An instance's name follows from its launch's token, and holds its zone.
//!
//! A label cannot hold a mark, so the marks are an item of the instance's metadata, and one label holds a digest of its owner.

mod api;
mod disks;

use std::path::PathBuf;

use anyhow::Result;
use api::{Api, digest, named, once};
use holdfast_core::api::{Cause, Failure, Json, is_dns_label, marks};
use holdfast_core::guest::protocol::Marks;
use holdfast_core::model::fleet::catalogue::{Catalogue, Type};
use holdfast_core::model::fleet::{Launch, Machine, State};
use http::Method;
use serde_json::{Value, json};

use super::Driver;

const OWNER: &str = "holdfast-owner";
const MARKS: &str = "holdfast-marks";

pub struct Options {
    pub project: String,
    pub zones: Vec<String>,
    /// Each as `projects/PROJECT/global/images/NAME`, or the like for a family.
    pub images: Vec<String>,
    pub subnetwork: Option<String>,
    pub endpoint: Option<String>,
    /// A service account's key.
    pub credentials: Option<PathBuf>,
}

pub struct Gce {
    api: Api,
    options: Options,
}

fn owner(tags: &Marks) -> String {
    digest(&json!([tags.get(marks::HOME), tags.get(marks::NODE)]).to_string())[..32].into()
}

/// An ID comes from a pod's record, which its user can edit.
fn zone_of(id: &str) -> Result<&str, Failure> {
    let rest = id.strip_prefix("hf-").filter(|_| is_dns_label(id));
    rest.and_then(|rest| rest.split_once('-')).map(|(_, zone)| zone).ok_or(Failure::NotFound)
}

fn architecture(described: &Value) -> String {
    if described["architecture"] == "ARM64" { "arm64" } else { "amd64" }.into()
}

fn machine(instance: &Value) -> Machine {
    let state = match instance["status"].text() {
        "RUNNING" => State::Running,
        "TERMINATED" | "STOPPED" | "SUSPENDED" => State::Stopped,
        // The earliest state changes nothing that is known. One that is stopping may still run its pod.
        _ => State::Pending,
    };
    let card = &instance["networkInterfaces"][0];
    let pod = card["aliasIpRanges"][0]["ipCidrRange"].text().trim_end_matches("/32");
    Machine {
        kind: named(&instance["machineType"]).into(),
        addresses: card["networkIP"].text().parse().ok().zip(pod.parse().ok()).map(Into::into),
        interrupted: state == State::Stopped && instance["scheduling"]["provisioningModel"] == "SPOT",
        tags: serde_json::from_str(instance["metadata"]["items"].item("key", MARKS)["value"].text())
            .unwrap_or_default(),
        subnet: named(&instance["zone"]).into(),
        ..Machine::new(instance["name"].text(), state)
    }
}

fn kind(described: &Value) -> Option<Type> {
    Some(Type {
        name: described["name"].as_str()?.into(),
        cpus: described["guestCpus"].as_u64()?,
        memory: described["memoryMb"].as_u64()?,
        gpus: 0,
        architecture: architecture(described),
        burstable: described["isSharedCpu"] == true,
        spot: true,
    })
}

impl Gce {
    pub async fn open(options: Options) -> Result<Self> {
        let api =
            Api::open(options.project.clone(), options.endpoint.as_deref(), options.credentials.as_deref())
                .await?;
        Ok(Self { api, options })
    }

    fn instance(&self, id: &str) -> Result<String, Failure> {
        Ok(format!("{}/instances/{id}", self.api.zone(zone_of(id)?)))
    }

    /// A listing that is not found would otherwise say that its items are not.
    async fn in_zones(&self, collection: &str, filter: &str) -> Result<Vec<Value>, Failure> {
        let of = async |zone: &String| {
            self.api.pages(&format!("{}/{collection}", self.api.zone(zone)), filter).await
        };
        let all: Vec<_> = self.options.zones.iter().map(of).collect();
        Ok(futures::future::try_join_all(all)
            .await
            .map_err(|failure| missing(failure, "--gce-zones"))?
            .concat())
    }

    fn body(&self, name: &str, Launch { shape, tags, .. }: &Launch, user_data: &str) -> Value {
        let zone = self.api.zone(&shape.subnet);
        let mut card = json!({"aliasIpRanges": [{"ipCidrRange": "/32"}]});
        card.set("subnetwork", self.options.subnetwork.clone());
        let mut boot =
            json!({"sourceImage": shape.image, "diskType": format!("{zone}/diskTypes/pd-balanced")});
        boot.set("diskSizeGb", shape.disk.map(|size| size.to_string()));
        let mut scheduling = json!({"automaticRestart": false});
        if shape.spot {
            scheduling.set("provisioningModel", "SPOT");
            scheduling.set("instanceTerminationAction", "STOP");
            scheduling.set("onHostMaintenance", "TERMINATE");
        }
        let items = json!([{"key": "startup-script", "value": user_data}, {"key": MARKS, "value": json!(tags).to_string()}]);
        json!({
            "name": name, "machineType": format!("{zone}/machineTypes/{}", shape.kind), "labels": {OWNER: owner(tags)},
            "metadata": {"items": items}, "tags": {"items": shape.groups}, "networkInterfaces": [card], "scheduling": scheduling,
            "disks": [{"boot": true, "autoDelete": true, "initializeParams": boot}],
        })
    }
}

fn missing(failure: Failure, flags: &str) -> Failure {
    match failure {
        Failure::NotFound => {
            Cause::Other.refuses(format!("Compute Engine lacks something that {flags} names; correct that"))
        }
        other => other,
    }
}

impl Driver for Gce {
    async fn identify(&self) -> Result<String, Failure> {
        let zone = self.api.zone(self.options.zones.first().map_or("", |zone| zone));
        self.api.get(&zone).await.map_err(|failure| missing(failure, "--gce-project or --gce-zones"))?;
        Ok(format!("gce-{}", self.api.project))
    }

    async fn types(&self) -> Result<Catalogue, Failure> {
        let mut images = Vec::new();
        for path in &self.options.images {
            let image = self.api.get(path).await.map_err(|failure| missing(failure, "--gce-images"))?;
            images.push((architecture(&image), path.clone()));
        }
        let mut types: Vec<Type> = self.in_zones("machineTypes", "").await?.iter().filter_map(kind).collect();
        types.sort_by(|one, other| one.name.cmp(&other.name));
        types.dedup();
        Ok(Catalogue { types, images })
    }

    async fn list(&self, tags: &Marks) -> Result<Vec<Machine>, Failure> {
        Ok(self
            .in_zones("instances", &format!("labels.{OWNER}={}", owner(tags)))
            .await?
            .iter()
            .map(machine)
            .collect())
    }

    async fn get(&self, id: &str) -> Result<Machine, Failure> {
        self.api.get(&self.instance(id)?).await.map(|instance| machine(&instance))
    }

    async fn launch(&self, launch: &Launch, user_data: &str) -> Result<Machine, Failure> {
        let (zone, path) = (&launch.shape.subnet, format!("instances?{}", once(&launch.token)));
        let name = format!("hf-{}-{zone}", &digest(&launch.token)[..16]);
        match self.api.change(zone, Method::POST, &path, Some(&self.body(&name, launch, user_data))).await {
            Ok(()) | Err(Failure::AlreadyExists) => {}
            Err(failure) => return Err(missing(failure, "--gce-images or --gce-subnetwork")),
        }
        match self.get(&name).await {
            // It was made, and has been deleted since.
            Err(Failure::NotFound) => {
                Ok(Machine { tags: launch.tags.clone(), ..Machine::new(&name, State::Gone) })
            }
            // The launch was not refused, whatever becomes of this.
            found => found.map_err(|failure| Failure::Unknown(failure.to_string().into())),
        }
    }

    async fn tag(&self, id: &str, tags: &Marks) -> Result<(), Failure> {
        let mut instance = self.api.get(&self.instance(id)?).await?;
        let (mut all, mut metadata) = (machine(&instance).tags, instance.remove("metadata"));
        all.extend(tags.clone());
        metadata.retain("items", |item| item["key"] != MARKS);
        metadata.append("items", [json!({"key": MARKS, "value": json!(all).to_string()})]);
        self.api
            .change(zone_of(id)?, Method::POST, &format!("instances/{id}/setMetadata"), Some(&metadata))
            .await
    }

    /// The operation takes longer than a request may, and the listings show its end.
    async fn terminate(&self, id: &str) -> Result<(), Failure> {
        self.api.call(Method::DELETE, &self.instance(id)?, None).await.map(drop)
    }
}
