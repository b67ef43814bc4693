//! The flags of `holdfast tenant create` that stand for values of the chart.

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, Key, Kind, Resources, parse_duration};
use holdfast_core::config::flags;
use holdfast_runtime::Connection;
use serde_json::{Value, json};

use crate::clusters::get;
use crate::helm::Chart;

#[derive(clap::Args)]
pub struct Choices {
    /// The control plane's replicas. It can grow from 1 to 3, which takes three nodes of the host [default: as before, or 1]
    #[arg(long, value_name = "COUNT", value_parser = ["1", "3"])]
    replicas: Option<String>,
    /// As in v1.34.3. It goes up by one minor version at a time [default: as before, or the chart's]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<String>,
    /// Add a quota and a limit range for the whole namespace. Its pods are isolated even without this
    #[arg(long)]
    isolate: bool,
    /// That quota's limits, as in cpu=8,memory=16Gi,pods=100. The others keep their defaults
    #[arg(long, value_name = "RESOURCES")]
    quota: Option<Resources>,
    /// What a container that names none requests, as in cpu=100m,memory=128Mi
    #[arg(long, value_name = "RESOURCES")]
    default_request: Option<Resources>,
    /// And its limits
    #[arg(long, value_name = "RESOURCES")]
    default_limit: Option<Resources>,
    /// Put it to sleep once its API has had no connection for this long; 0 never does
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    sleep_after: Option<std::time::Duration>,
    /// Take snapshots on a schedule, into claim://CLAIM or s3://BUCKET/FOLDER/
    #[arg(long, value_name = "URL", help_heading = "Scheduled snapshots")]
    snapshot_to: Option<String>,
    /// As a CronJob takes it [default: @hourly]
    #[arg(long, value_name = "CRON", help_heading = "Scheduled snapshots")]
    snapshot_schedule: Option<String>,
    /// A Secret of the host with AWS's environment variables for that bucket
    #[arg(long, value_name = "NAME", value_parser = flags::name, help_heading = "Scheduled snapshots")]
    snapshot_secret: Option<String>,
    /// Have the host serve the tenant's LoadBalancer Services and Ingresses
    #[arg(long, help_heading = FROM_HOST)]
    expose: bool,
    /// Show each of the host's nodes as a Node. This takes the host's admin
    #[arg(long, help_heading = FROM_HOST)]
    host_nodes: bool,
    /// Services of the host, which appear under the same names
    #[arg(long, value_name = "NAMESPACE/NAME", value_delimiter = ',', value_parser = flags::key, help_heading = FROM_HOST)]
    host_services: Vec<Key>,
    /// Likewise, storage classes
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = flags::name, help_heading = FROM_HOST)]
    storage_classes: Vec<String>,
    /// Likewise, ingress classes
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = flags::name, help_heading = FROM_HOST)]
    ingress_classes: Vec<String>,
}

const FROM_HOST: &str = "What it has of its host";

impl Choices {
    /// What is not given stays as it was.
    pub fn apply(&self, chart: &mut Chart) {
        let amounts = [
            ("quota", &self.quota),
            ("limitRange.defaultRequest", &self.default_request),
            ("limitRange.default", &self.default_limit),
        ];
        let is_bounded = self.isolate || amounts.iter().any(|(_, given)| given.is_some());
        chart.switches.extend(is_bounded.then(|| "isolation.enabled=true".into()));
        chart.switches.extend(self.expose.then(|| "expose=true".into()));
        for (value, given) in amounts {
            for (name, amount) in given.as_ref().map(Resources::json).unwrap_or_default().entries() {
                let prefix = if value == "quota" && name != "pods" { "requests." } else { "" };
                let key = format!("{prefix}{name}").replace('.', r"\.");
                chart.switches.push(format!("isolation.{value}.{key}={}", amount.text()));
            }
        }

        let list = |names: &[String]| json!(names.first().map(|_| names));
        let version =
            self.kubernetes_version.as_ref().map(|version| format!("v{}", version.trim_start_matches('v')));
        for (group, name, value) in [
            ("kubernetes", "version", json!(version)),
            (
                "sleep",
                "afterSeconds",
                json!(self.sleep_after.map(|after| after.as_millis().div_ceil(1000) as u64)),
            ),
            ("snapshots", "to", json!(self.snapshot_to)),
            ("snapshots", "schedule", json!(self.snapshot_schedule)),
            ("snapshots", "secret", json!(self.snapshot_secret)),
            ("fromHost", "nodes", json!(self.host_nodes.then_some(true))),
            ("fromHost", "storageClasses", list(&self.storage_classes)),
            ("fromHost", "ingressClasses", list(&self.ingress_classes)),
        ] {
            if !value.is_null() {
                chart.given.slot(group).set(name, value);
            }
        }
        chart.switches.extend(self.replicas.iter().map(|count| format!("replicas={count}")));
    }

    pub fn needs_host(&self) -> bool {
        !self.host_services.is_empty()
    }

    /// The tenant's isolation must open the way to each Service's pods.
    pub async fn look_up(&self, host: &Connection, chart: &mut Chart<'_>) -> Result<()> {
        for key in &self.host_services {
            let service = get(host, Kind::Service, key).await?;
            ensure!(!service.is_null(), "the host has no Service {key}; correct --host-services");
            let port = |port: &Value| json!({"port": port["targetPort"], "protocol": port["protocol"]});
            let ports: Value = service["spec"]["ports"].items().iter().map(port).collect();
            let mut lent = json!({"namespace": key.namespace, "name": key.name, "ports": ports});
            lent.set("selector", service["spec"]["selector"].clone());
            chart.given.slot("fromHost").append("services", [lent]);
        }
        Ok(())
    }
}
