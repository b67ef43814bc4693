//! The flags of `holdfast run --machines`, and opening the driver that they describe.

mod cloud;
mod ec2;
mod gce;
mod local;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ec2::OnEc2;
use gce::OnGce;
use holdfast_core::Config;
use holdfast_core::api::{Failure, Key, marks, parse_duration};
use holdfast_core::config::{Driver, Settings, Warm, flags};
use holdfast_core::model::fleet::Summary;
use holdfast_core::ops::peering::keys::gateway_secret;
use holdfast_core::ops::rbac::DISK_RULES;
use holdfast_runtime::Connection;
use holdfast_runtime::machines::bootstrap::Programs;
use holdfast_runtime::machines::keys::Root;
use holdfast_runtime::machines::{Backend, Machines};
use holdfast_runtime::preflight::lacking;
use local::OnHost;
use serde_json::Value;

/// The flags that mean something only for a remote cluster.
const FOR_CLUSTERS: [&str; 19] = [
    "remote_kubeconfig",
    "remote_context",
    "layout",
    "reflect",
    "confined",
    "renew_into",
    "tenant",
    "share",
    "remote_node_selector",
    "remote_toleration",
    "remote_priority_class",
    "remote_runtime_class",
    "remote_storage_class",
    "remote_account",
    "home_pod_cidr",
    "remote_pod_cidr",
    "allow_exposure",
    "expose_all",
    "remote_cluster_domain",
];

#[derive(clap::Args)]
#[command(next_help_heading = "A machine per pod")]
pub struct Fleet {
    /// Run each pod on a machine of its own, in place of a remote cluster: `local`, `ec2` or `gce`
    #[arg(long, value_name = "DRIVER", num_args = 0..=1, default_missing_value = "local", conflicts_with_all = FOR_CLUSTERS)]
    #[arg(conflicts_with = "pod_range")]
    machines: Option<Driver>,
    /// The most machines at any time, warm ones included
    #[arg(long, value_name = "COUNT", default_value_t = 20, requires = "machines", value_parser = clap::value_parser!(u16).range(1..))]
    max_machines: u16,
    /// The most that they may cost together, at the price file's rates [default: no limit]
    #[arg(long, value_name = "AMOUNT", requires = "machines", value_parser = cloud::cost)]
    max_hourly_cost: Option<u64>,
    /// Keep booted machines ready, as in `2` or `t3.small=2,c6a.large:spot=1`
    #[arg(long, value_name = "POOL", value_delimiter = ',', requires = "machines")]
    warm_pool: Vec<Warm>,
    /// How long a finished pod keeps its machine, for its logs
    #[arg(long, value_name = "DURATION", default_value = "5m", requires = "machines", value_parser = parse_duration)]
    machine_linger: Duration,
    /// The Secret at home that every machine's key follows from [default: kube-system/holdfast-machines-NODE]
    #[arg(long, value_name = "NAMESPACE/NAME", requires = "machines", value_parser = flags::key)]
    machine_secret: Option<Key>,
    #[command(flatten)]
    local: OnHost,
    #[command(flatten)]
    ec2: OnEc2,
    #[command(flatten)]
    gce: OnGce,
}

/// A driver that is ready for use, short of what home must tell.
pub struct Opened {
    settings: Settings,
    backend: Backend,
    programs: Programs,
    secret: Option<Key>,
}

impl Fleet {
    /// Nothing if the remote is a cluster. It contacts neither home nor a cloud.
    pub async fn open(self) -> Result<Option<Opened>> {
        ensure!(
            self.machines == Some(Driver::Ec2) || self.ec2 == OnEc2::default(),
            "the --ec2 flags need --machines ec2"
        );
        ensure!(
            self.machines == Some(Driver::Gce) || self.gce == OnGce::default(),
            "the --gce flags need --machines gce"
        );
        ensure!(
            self.machines == Some(Driver::Local) || self.local.is_unused(self.machines.is_some()),
            "--state-dir, --preload-image, --kubelet and the like need --machines local"
        );
        let Some(driver) = self.machines else { return Ok(None) };
        let (cap, pool, linger) = (self.max_machines.into(), self.warm_pool, self.machine_linger);
        let warm: usize = pool.iter().map(|warm| warm.count).sum();
        ensure!(warm <= cap, "a --warm-pool of {warm} does not fit in --max-machines {cap}; raise that");
        let budget = self.max_hourly_cost;
        ensure!(
            budget.is_none() || driver != Driver::Local,
            "local machines have no price; use --max-machines"
        );
        let mut settings = Settings { cap, budget, pool, linger, ..Settings::new(driver) };
        let (backend, programs) = match driver {
            Driver::Local => (Backend::Local(self.local.open().await?), Programs::default()),
            Driver::Ec2 => self.ec2.open(&mut settings).await?,
            Driver::Gce => self.gce.open(&mut settings).await?,
        };
        tracing::debug!("the prices, in millionths: {:?}", settings.prices);
        Ok(Some(Opened { settings, backend, programs, secret: self.machine_secret }))
    }
}

impl Opened {
    /// The roles of an earlier release do not cover claims, and its pods must go on.
    pub async fn settings(&self, home: &Connection) -> Settings {
        let takes_claims = lacking(home, DISK_RULES, None).await.map_or(true, |lacked| lacked.is_empty());
        Settings { takes_claims, ..self.settings.clone() }
    }

    /// `node` is what home has under the node's name. If that exists, its heartbeat does not wait for the driver.
    pub async fn join(
        self,
        home: &Arc<Connection>,
        config: &Config,
        node: &Value,
        patience: Duration,
    ) -> Result<Arc<Machines>> {
        let (name, expected) = (&config.node, node["metadata"]["annotations"][marks::REMOTE_ID].as_str());
        let patience = if node.is_null() { 10 * patience } else { patience };
        let found = tokio::time::timeout(patience, self.backend.identify()).await;
        match (found.unwrap_or(Err(Failure::Unknown("no answer".into()))), expected) {
            (Ok(found), Some(expected)) if found != expected => bail!(
                "node {name} runs its pods on {expected}, but these flags lead to {found}; pass its own --state-dir, AWS account and \
 region, or project or, if those machines are gone for good, run `holdfast unpeer {name} --abandon`"
            ),
            (Err(failure), None) => {
                bail!("cannot use the machines' driver: {failure}; check its credentials, region and subnets")
            }
            _ => {}
        }
        let secret = self.secret.unwrap_or(Key::new("kube-system", format!("holdfast-machines-{name}")));
        let (root, is_new) = Root::open(home, &secret).await?;
        if is_new && Summary::of(node).is_some_and(|fleet| fleet.machines > 0) {
            tracing::warn!(
                "the Secret {secret} was missing, so no earlier machine will answer; their pods are held until you restore it or delete them"
            );
        }
        let own = [(marks::HOME, &config.home_id), (marks::NODE, name)]
            .map(|(key, value)| (key.into(), value.to_string()));
        let (backend, programs, gateways) =
            (self.backend, self.programs, gateway_secret(&secret.namespace, name));
        Ok(Arc::new(Machines { backend, root, programs, own: own.into(), home: home.clone(), gateways }))
    }
}
