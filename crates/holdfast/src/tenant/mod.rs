//! `holdfast tenant`: virtual clusters in one namespace of a host.

mod connect;
mod create;
mod data;
mod inside;
mod list;
mod removal;
mod revoke;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_agent::{Connection, Credentials};
use holdfast_core::api::{Kind, Patch, Request, Side};
use holdfast_core::json::{Json, clip};
use holdfast_core::object::{Key, Meta};
use holdfast_core::placement::Layout;
use holdfast_core::time::parse_duration;
use holdfast_core::{flags, marks, tenant};
use serde_json::{Value, json};

use crate::clusters::{get, identify, list};
use crate::peer::progress::trouble;
use crate::waiting::until;

/// Where the chart mounts the control plane's certificates, and its claim.
pub const FILES: &str = "/run/tenant";
const DATA: &str = "/data";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a virtual cluster, or bring one up to date
    Create(create::Args),
    /// List them
    List(list::Args),
    /// Write a kubeconfig for one, or run a command with one
    Connect(connect::Args),
    /// Void all its kubeconfigs. This restarts its control plane, and no other pod
    Revoke(revoke::Args),
    /// Stop its control plane and the pods that can start again, and keep all its data
    Pause(removal::Pause),
    /// Start a paused one again
    Resume(Resume),
    /// Save its etcd to a file
    Snapshot(data::Snapshot),
    /// Replace its etcd with such a file. No pod is touched
    Restore(data::Restore),
    /// Remove it, with its pods and all its data
    Delete(removal::Delete),
    /// The steps that the chart's own pods run
    #[command(subcommand, hide = true)]
    Inside(inside::Step),
}

#[derive(clap::Args)]
#[command(next_help_heading = "Host")]
pub struct Host {
    /// The host's kubeconfig [default: $KUBECONFIG, the pod's own identity, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The host's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace on the host [default: the context's]
    #[arg(long, short, value_parser = flags::namespace)]
    namespace: Option<String>,
}

impl Host {
    async fn open(&self) -> Result<Arc<Connection>> {
        let host = Connection::open(Credentials::new(
            Side::Remote,
            self.kubeconfig.as_deref(),
            self.context.as_deref(),
        ))
        .await?;
        host.keep_to(&Layout::Single(self.namespace.clone().unwrap_or(host.namespace()).into()));
        Ok(host)
    }
}

#[derive(clap::Args)]
pub struct Named {
    /// The tenant
    #[arg(value_parser = tenant::parse_name)]
    name: String,
    /// How long to wait for it
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    host: Host,
}

#[derive(clap::Args)]
pub struct Resume {
    #[command(flatten)]
    named: Named,
}

struct Tenant {
    name: String,
    host: Arc<Connection>,
    timeout: Duration,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Create(args) => create::run(args).await,
        Command::List(args) => list::run(args).await,
        Command::Connect(args) => connect::run(args).await,
        Command::Revoke(args) => revoke::run(args).await,
        Command::Pause(args) => removal::pause(args).await,
        Command::Resume(Resume { named }) => named.open().await?.start().await,
        Command::Snapshot(args) => data::snapshot(args).await,
        Command::Restore(args) => data::restore(args).await,
        Command::Delete(args) => removal::delete(args).await,
        Command::Inside(step) => inside::run(step).await,
    }
}

impl Named {
    async fn open(&self) -> Result<Tenant> {
        let host = self.host.open().await?;
        identify(&host)
            .await
            .with_context(|| format!("cannot use namespace {}, which -n chooses", host.within()))?;
        Ok(Tenant { name: self.name.clone(), host, timeout: self.timeout })
    }
}

impl Tenant {
    /// With `-0`, the control plane's pod.
    fn key(&self, ending: &str) -> Key {
        Key::new(self.host.within(), tenant::stem(&self.name) + ending)
    }

    fn missing(&self) -> String {
        format!(
            "namespace {} has no tenant named {}; `holdfast tenant list` shows them",
            self.host.within(),
            self.name
        )
    }

    async fn control_plane(&self) -> Result<Arc<Value>> {
        let set = get(&self.host, Kind::StatefulSet, &self.key("")).await?;
        ensure!(set["metadata"]["labels"][marks::TENANT] == self.name, self.missing());
        Ok(set)
    }

    async fn require_running(&self) -> Result<()> {
        self.require_no_restore().await?;
        ensure!(
            self.control_plane().await?["spec"]["replicas"] != 0,
            "tenant {0} is paused; `holdfast tenant resume {0} -n {1}` starts it",
            self.name,
            self.host.within()
        );
        Ok(())
    }

    /// An earlier chart's pod would restore without moving the revision on, and ignore a revocation.
    fn require_upgraded(&self, set: &Value) -> Result<()> {
        let api_server = set["spec"]["template"]["spec"]["initContainers"].item("name", "kube-apiserver");
        ensure!(
            api_server["args"].items().contains(&format!("--client-ca-file={FILES}/clients.crt").into()),
            "tenant {0} runs an earlier release; upgrade it first with `holdfast tenant create {0} -n {1} --image IMAGE`",
            self.name,
            self.host.within()
        );
        Ok(())
    }

    /// Two pods must never have etcd's claim at once.
    async fn require_no_restore(&self) -> Result<()> {
        ensure!(
            get(&self.host, Kind::Pod, &self.key("-restore")).await?.is_null(),
            "a restore of this tenant has begun; run `holdfast tenant restore` again to finish it"
        );
        Ok(())
    }

    /// Helm may have installed it under any name.
    async fn release_name(&self) -> Result<String> {
        let service = get(&self.host, Kind::Service, &self.key("")).await?;
        let named = service["metadata"]["annotations"]["meta.helm.sh/release-name"].as_str();
        let is_its = service["metadata"]["labels"][marks::TENANT] == self.name;
        Ok(named.filter(|name| is_its && flags::is_name(name)).map_or(tenant::stem(&self.name), Into::into))
    }

    async fn wait(&self, awaited: impl AsyncFn() -> Result<Option<String>>) -> Result<()> {
        let (namespace, label) = (self.host.within(), format!("{}={}", marks::TENANT, self.name));
        until(
            self.timeout,
            &format!("see `kubectl describe pods,pvc -n {namespace} -l {label}`, then run this again"),
            awaited,
        )
        .await
    }

    async fn scale(&self, replicas: u8) -> Result<()> {
        self.wait(async || {
            let patch = json!({"spec": {"replicas": replicas}});
            let request = Request::patch(
                Side::Remote,
                Kind::StatefulSet,
                &Meta::read(&*self.control_plane().await?),
                Patch::Merge,
                patch,
            );
            match self.host.ask(&request).await {
                Err(holdfast_core::api::Failure::Conflict) => Ok(Some("the StatefulSet to settle".into())),
                outcome => outcome
                    .map(|_| None)
                    .map_err(|failure| holdfast_agent::preflight::explain(&self.host, &failure)),
            }
        })
        .await
    }

    /// Returns once no agent of this tenant runs.
    async fn until_stopped(&self) -> Result<()> {
        self.wait(async || {
            let set = get(&self.host, Kind::StatefulSet, &self.key("")).await?;
            let has_heard = set["metadata"]["generation"] == set["status"]["observedGeneration"];
            let is_gone = has_heard && get(&self.host, Kind::Pod, &self.key("-0")).await?.is_null();
            Ok((!is_gone).then(|| "the control plane to stop".into()))
        })
        .await
    }

    async fn start(&self) -> Result<()> {
        self.require_no_restore().await?;
        self.scale(1).await?;
        self.wait(async || self.awaited().await).await?;
        crate::output::line(&format!(
            "Tenant {0} is running. To use it: holdfast tenant connect {0} -n {1} -- kubectl get nodes",
            self.name,
            self.host.within()
        ));
        Ok(())
    }

    async fn awaited(&self) -> Result<Option<String>> {
        let (set, dns) =
            (self.control_plane().await?, get(&self.host, Kind::Deployment, &self.key("-dns")).await?);
        let (status, is_current) =
            (&set["status"], set["metadata"]["generation"] == set["status"]["observedGeneration"]);
        let part = match () {
            () if !is_current
                || status["readyReplicas"] != 1
                || status["updatedReplicas"] != 1
                || status["currentRevision"] != status["updateRevision"] =>
            {
                "control-plane"
            }
            () if dns["status"]["availableReplicas"].as_u64() < Some(1) => "dns",
            () => return Ok(None),
        };
        let of_part = tenant::installed(&self.name).label(holdfast_core::peering::COMPONENT, &part.into());
        let pods = list(&self.host, Kind::Pod, self.host.within(), of_part).await?;
        let mut why = pods.iter().find_map(trouble).map(String::from);
        if pods.is_empty() {
            let about = holdfast_core::api::Query {
                field: Some(("involvedObject.name", self.key("").name)),
                ..Default::default()
            };
            let events = list(&self.host, Kind::Event, self.host.within(), about).await?;
            why = events
                .iter()
                .rfind(|event| event["type"] == "Warning")
                .map(|event| event["message"].text().into());
        }
        Ok(Some(format!(
            "its {part} pod{}",
            why.map_or(String::new(), |why| format!(": {}", clip(&why, 500)))
        )))
    }
}
