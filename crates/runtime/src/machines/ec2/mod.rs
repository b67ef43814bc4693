//! The EC2 driver.

mod api;
mod notices;
mod volumes;

use std::time::{Duration, Instant};

use anyhow::Result;
use api::{Api, Parameters};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use holdfast_core::api::{Failure, Json};
use holdfast_core::guest::protocol::Marks;
use holdfast_core::model::fleet::catalogue::{Catalogue, Type};
use holdfast_core::model::fleet::{Launch, Machine, Notice, State};
use serde_json::Value;
use tokio::sync::Mutex;

use super::Driver;
use crate::aws::{Access, Service};

/// The link is probed every two seconds, which would use up a tenth of an account's allowance for such calls.
const IDENTITY_LIFE: Duration = Duration::from_secs(5);
/// As often as AWS advises.
const NOTICE_LIFE: Duration = Duration::from_secs(5);

/// By instance.
type Notices = Vec<(String, Notice)>;

pub struct Ec2 {
    api: Api,
    subnets: Vec<String>,
    images: Vec<String>,
    identity: Mutex<Option<(Instant, String)>>,
    /// The last that were fetched, and when they were last asked for.
    notices: Mutex<(Option<Instant>, Notices)>,
}

fn one(name: &str, value: impl ToString) -> (String, String) {
    (name.into(), value.to_string())
}

fn numbered(name: &str, values: &[String]) -> Parameters {
    values.iter().zip(1..).map(|(value, number)| (format!("{name}.{number}"), value.clone())).collect()
}

fn tagged(name: &str, tags: &Marks) -> Parameters {
    let each = tags.iter().zip(1..);
    each.flat_map(|((key, value), n)| {
        [one(&format!("{name}.{n}.Key"), key), one(&format!("{name}.{n}.Value"), value)]
    })
    .collect()
}

fn tags(resource: &Value) -> Marks {
    resource["tagSet"]
        .items()
        .iter()
        .map(|tag| (tag["key"].text().into(), tag["value"].text().into()))
        .collect()
}

fn architecture(name: &Value) -> Option<String> {
    [("x86_64", "amd64"), ("arm64", "arm64")]
        .iter()
        .find(|(theirs, _)| name == theirs)
        .map(|(_, ours)| (*ours).into())
}

fn machine(instance: &Value) -> Machine {
    let own = instance["privateIpAddress"].text();
    let all =
        instance["networkInterfaceSet"].items().iter().flat_map(|card| card["privateIpAddressesSet"].items());
    let pod = all.map(|address| address["privateIpAddress"].text()).find(|address| *address != own);

    Machine {
        id: instance["instanceId"].text().into(),
        state: match instance["instanceState"]["name"].text() {
            "running" => State::Running,
            "stopped" => State::Stopped,
            "shutting-down" => State::Terminating,
            "terminated" => State::Gone,
            // The earliest state changes nothing that is known. One that is stopping may still run its pod.
            _ => State::Pending,
        },
        kind: instance["instanceType"].text().into(),
        addresses: own.parse().ok().zip(pod.and_then(|pod| pod.parse().ok())).map(Into::into),
        interrupted: instance["stateReason"]["code"].text().starts_with("Server.SpotInstance"),
        tags: tags(instance),
        subnet: instance["subnetId"].text().into(),
        notice: None,
    }
}

fn kind(described: &Value) -> Option<Type> {
    let number = |value: &Value| value.text().parse::<u64>().ok();
    let gpus = described["gpuInfo"]["gpus"].items().iter().filter(|gpu| gpu["manufacturer"] == "NVIDIA");
    Some(Type {
        name: described["instanceType"].as_str()?.into(),
        cpus: number(&described["vCpuInfo"]["defaultVCpus"])?,
        memory: number(&described["memoryInfo"]["sizeInMiB"])?,
        gpus: gpus.filter_map(|gpu| number(&gpu["count"])).sum(),
        architecture: described["processorInfo"]["supportedArchitectures"]
            .items()
            .iter()
            .find_map(architecture)?,
        burstable: described["burstablePerformanceSupported"].text().eq_ignore_ascii_case("true"),
        spot: described["supportedUsageClasses"].items().contains(&"spot".into()),
    })
}

impl Ec2 {
    pub async fn open(access: Access, subnets: Vec<String>, images: Vec<String>) -> Result<Self> {
        let api = Api(Service::open("ec2", access).await?);
        Ok(Self { api, subnets, images, identity: Mutex::default(), notices: Mutex::default() })
    }

    async fn image(&self, id: &str) -> Result<Value, Failure> {
        let parameters = [one("ImageId.1", id), one("IncludeDeprecated", true)];
        let found = self.api.call("DescribeImages", &parameters).await?["imagesSet"].items().first().cloned();
        found.ok_or(Failure::refused(format!("there is no image {id}; correct --ec2-images")))
    }

    async fn instances(&self, parameters: Parameters) -> Result<Vec<Machine>, Failure> {
        let reservations = self.api.pages("DescribeInstances", parameters, "reservationSet").await?;
        Ok(reservations
            .iter()
            .flat_map(|reservation| reservation["instancesSet"].items())
            .map(machine)
            .collect())
    }
}

impl Driver for Ec2 {
    /// A subnet's ID is unique across accounts, so seeing one shows that the account and the region are right.
    async fn identify(&self) -> Result<String, Failure> {
        if let Some((_, id)) =
            self.identity.lock().await.clone().filter(|(at, _)| at.elapsed() < IDENTITY_LIFE)
        {
            return Ok(id);
        }
        let filter =
            [vec![one("Filter.1.Name", "subnet-id")], numbered("Filter.1.Value", &self.subnets)].concat();
        let answer = self.api.call("DescribeSubnets", &filter).await?;
        let none = format!("this account has none of the --ec2-subnets in {}", self.api.0.region);
        let owner = answer["subnetSet"].items().first().ok_or(Failure::refused(none))?["ownerId"].text();
        let id = format!("ec2-{owner}-{}", self.api.0.region);
        *self.identity.lock().await = Some((Instant::now(), id.clone()));
        Ok(id)
    }

    async fn types(&self) -> Result<Catalogue, Failure> {
        let mut images = Vec::new();
        for id in &self.images {
            images
                .extend(architecture(&self.image(id).await?["architecture"]).map(|name| (name, id.clone())));
        }
        let described =
            self.api.pages("DescribeInstanceTypes", vec![one("MaxResults", 100)], "instanceTypeSet").await?;
        Ok(Catalogue { types: described.iter().filter_map(kind).collect(), images })
    }

    async fn list(&self, tags: &Marks) -> Result<Vec<Machine>, Failure> {
        let filters = tags.iter().zip(1..).flat_map(|((key, value), number)| {
            [
                one(&format!("Filter.{number}.Name"), format!("tag:{key}")),
                one(&format!("Filter.{number}.Value.1"), value),
            ]
        });
        let mut machines = self.instances(filters.chain([one("MaxResults", 500)]).collect()).await?;
        let (asked, notices) = &mut *self.notices.lock().await;
        if machines.iter().any(|machine| machine.state == State::Running)
            && asked.is_none_or(|at| at.elapsed() >= NOTICE_LIFE)
        {
            let is_first = asked.replace(Instant::now()).is_none();
            // The listing matters more, and an earlier IAM policy does not allow these.
            match self.notices().await {
                Ok(fresh) => *notices = fresh,
                Err(failure @ Failure::Refused(_)) if is_first => tracing::warn!(
                    "no pod is warned of an interruption: {failure}; see deploy/ec2-policy.json"
                ),
                Err(_) => {}
            }
        }
        for machine in &mut machines {
            machine.notice = notices.iter().find(|(id, _)| **id == *machine.id).map(|(_, notice)| *notice);
        }
        Ok(machines)
    }

    async fn get(&self, id: &str) -> Result<Machine, Failure> {
        // A pod's user can edit the record, and with an empty ID EC2 would describe everything.
        let is_id = id.strip_prefix("i-").is_some_and(|rest| {
            (8..=17).contains(&rest.len()) && rest.bytes().all(|byte| byte.is_ascii_hexdigit())
        });
        let found = if is_id { self.instances(vec![one("InstanceId.1", id)]).await? } else { Vec::new() };
        found.into_iter().find(|machine| *machine.id == *id).ok_or(Failure::NotFound)
    }

    async fn launch(
        &self,
        Launch { token, shape, tags }: &Launch,
        user_data: &str,
    ) -> Result<Machine, Failure> {
        let mut parameters = vec![
            one("ClientToken", token),
            one("ImageId", &shape.image),
            one("InstanceType", &shape.kind),
            one("MinCount", 1),
            one("MaxCount", 1),
            one("UserData", STANDARD.encode(user_data)),
            one("MetadataOptions.HttpTokens", "required"),
            // With these on, as an account may have them by default, no tag's key may contain a slash.
            one("MetadataOptions.InstanceMetadataTags", "disabled"),
            // The pod is one hop further off, so it reaches the metadata only if there is a role for it.
            one("MetadataOptions.HttpPutResponseHopLimit", if shape.profile.is_some() { 2 } else { 1 }),
            one("NetworkInterface.1.DeviceIndex", 0),
            one("NetworkInterface.1.SubnetId", &shape.subnet),
            one("NetworkInterface.1.SecondaryPrivateIpAddressCount", 1),
            one("NetworkInterface.1.DeleteOnTermination", true),
            one("TagSpecification.1.ResourceType", "instance"),
        ];
        let image = self.image(&shape.image).await?;
        let root = image["rootDeviceName"].text();
        let usual =
            image["blockDeviceMapping"].item("deviceName", root)["ebs"]["volumeSize"].text().parse().ok();
        if let Some(size) = shape.disk.or(usual) {
            parameters.extend([
                one("BlockDeviceMapping.1.DeviceName", root),
                one("BlockDeviceMapping.1.Ebs.DeleteOnTermination", true),
                one("BlockDeviceMapping.1.Ebs.VolumeSize", size),
                one("BlockDeviceMapping.1.Ebs.VolumeType", "gp3"),
            ]);
        }
        parameters.extend(tagged("TagSpecification.1.Tag", tags));
        parameters.extend(numbered("NetworkInterface.1.SecurityGroupId", &shape.groups));

        parameters.extend(shape.spot.then(|| one("InstanceMarketOptions.MarketType", "spot")));
        parameters.extend(shape.dedicated.then(|| one("Placement.Tenancy", "dedicated")));
        parameters.extend(shape.profile.iter().map(|profile| {
            one(
                if profile.starts_with("arn:") {
                    "IamInstanceProfile.Arn"
                } else {
                    "IamInstanceProfile.Name"
                },
                profile,
            )
        }));
        let answer = self.api.call("RunInstances", &parameters).await?;
        let instance = answer["instancesSet"]
            .items()
            .first()
            .ok_or(Failure::Unknown("the reply names no instance".into()))?;
        // The reply may leave out the tags, which the launch sets at one stroke.
        Ok(Machine { tags: tags.clone(), ..machine(instance) })
    }

    async fn tag(&self, id: &str, tags: &Marks) -> Result<(), Failure> {
        self.api
            .call("CreateTags", &[vec![one("ResourceId.1", id)], tagged("Tag", tags)].concat())
            .await
            .map(drop)
    }

    async fn terminate(&self, id: &str) -> Result<(), Failure> {
        self.api.call("TerminateInstances", &[one("InstanceId.1", id)]).await.map(drop)
    }
}
