//! `holdfast peer`. Every step can be repeated, so a second run finishes or updates the first.

pub mod credential;
mod dial_home;
mod network;
pub mod progress;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use credential::{Credential, revoke_others, verify_guard};
use holdfast_core::Config;
use holdfast_core::api::{
    Json, Key, Kind, Meta, Patch, Query, Request, Side, includes, marks, parse_duration,
};
use holdfast_core::config::flags;
use holdfast_core::config::flags::parse_node_name;
use holdfast_core::model::HomePod;
use holdfast_core::naming::installed;
use holdfast_core::network::Ipv4Net;
use holdfast_core::ops::checkup::Grade;
use holdfast_core::ops::peering::gateways;
use holdfast_core::ops::preflight::{Findings, find_node, judge};
use holdfast_core::ops::unpeer;
use holdfast_core::proof::Succession;
use holdfast_runtime::Connection;
use holdfast_runtime::network::upkeep::retire_forwarder;
use serde_json::{Value, json};

use crate::clusters::{Clusters, ask, get, identify, list, name_of};
use crate::helm::{Chart, Release};
use crate::output::{UNWELL, progress};
use crate::waiting::until;
use crate::{doctor, helm, output};

/// A new Node's taints, and the news about its pods, have settled within this time.
const SETTLING: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Half {
    Home,
    Remote,
}

#[derive(clap::Args)]
pub struct Args {
    /// The virtual node's name
    #[arg(value_parser = parse_node_name)]
    node: String,
    /// The agent's namespace at home [default: where it is, or holdfast-system]
    #[arg(long, short, value_parser = flags::namespace)]
    namespace: Option<String>,
    /// Where home's pods reach the remote's API server [default: as in its kubeconfig]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = flags::server)]
    remote_server: Option<(String, u16)>,
    /// For a remote that home cannot reach: have it dial a Service of this type at home, or this address. Both may be given
    #[arg(long, value_name = "LoadBalancer|NodePort|HOST:PORT", value_parser = dial_home::parse, conflicts_with_all = ["remote_server", "credential_only"])]
    dial_home: Vec<(&'static str, String)>,
    /// The addresses that home shows for this node's pods [default: as before, or a free /18 of 198.18.0.0/15]
    #[arg(long, value_name = "CIDR", value_parser = flags::pod_range)]
    pod_range: Option<Ipv4Net>,
    /// Replace the agent's credential and the pod network's keys, and revoke all earlier ones once the agent uses it
    #[arg(long, conflicts_with = "dry_run")]
    rotate: bool,
    /// For a leak: revoke them at once. The link is down until the agent has the new one
    #[arg(long, requires = "rotate")]
    revoke_now: bool,
    /// Print the manifests, which hold no credential, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Issue the credential and leave the chart to GitOps
    #[arg(long, conflicts_with = "dry_run")]
    credential_only: bool,
    /// How long to wait for the Node, and for the agent to use a new credential; 0 does not wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
    /// Do only one cluster's half; the remote's comes first
    #[arg(long, value_name = "SIDE", help_heading = "With two owners")]
    half: Option<Half>,
    /// The UID of home's kube-system namespace; `--half home` tells it
    #[arg(long, value_name = "UID", value_parser = flags::home_id, required_if_eq("half", "remote"), help_heading = "With two owners")]
    home_id: Option<String>,
    /// The file that the remote's half writes and home's half reads
    #[arg(long, value_name = "FILE", requires = "half", help_heading = "With two owners")]
    credential: Option<PathBuf>,
    /// Settings for home's kind of cluster; none of these has been tested on one
    #[arg(long, value_name = "KIND", value_parser = ["eks", "gke", "aks", "k3s"])]
    preset: Option<String>,
    /// Follow Liqo's manifests, labels and annotations
    #[arg(long)]
    liqo: bool,
    #[command(flatten)]
    values: helm::Values,
    #[command(flatten)]
    clusters: Clusters,
}

struct Peering<'a> {
    args: &'a Args,
    config: Config,
    chart: Chart<'a>,
    namespace: String,
}

pub async fn run(args: Args) -> Result<()> {
    let mut chart = Chart::unpack("holdfast", &args.values)?;
    chart.preset.clone_from(&args.preset);
    chart.switches.extend(args.liqo.then_some("liqo=true"));
    let needs_home = args.half != Some(Half::Remote) && !(args.dry_run && args.home_id.is_some());
    let home = if needs_home { Some(args.clusters.home.open().await?) } else { None };
    let remote = match args.half {
        _ if args.dry_run => None,
        Some(Half::Home) => None,
        Some(Half::Remote) if !args.clusters.has_remote() => {
            Some(args.clusters.home.open_as(Side::Remote).await?)
        }
        _ => Some(args.clusters.remote().await?),
    };
    let (mut home_id, mut namespace) = (args.home_id.clone().unwrap_or_default(), args.namespace.clone());
    if let Some(home) = &home {
        home_id = identify(home).await?;
        ensure!(
            args.home_id.as_ref().is_none_or(|given| *given == home_id),
            "home's ID is {home_id}; correct --home-id or --kubeconfig"
        );
        let accounts = list(
            home,
            Kind::ServiceAccount,
            "",
            Query::default().label(marks::PEERING, &args.node.as_str().into()),
        )
        .await?;
        if let Some(found) = accounts.first().map(|account| account["metadata"]["namespace"].text()) {
            ensure!(
                namespace.get_or_insert(found.into()) == found,
                "the agent of {} is in namespace {found}; drop --namespace",
                args.node
            );
        }
    }
    let (config, namespace) =
        (Config::new(&args.node, &home_id), namespace.unwrap_or(installed::HOME_NAMESPACE.into()));
    let peering = Peering { args: &args, config, chart, namespace };
    if args.dry_run {
        peering.print().await
    } else {
        peering.carry_out(home.as_deref(), remote.as_deref()).await
    }
}

impl Peering<'_> {
    fn release(&self, side: Side) -> Release {
        let (name, namespace) = match side {
            Side::Home => (installed::home_name(&self.config.node), self.namespace.clone()),
            Side::Remote => (installed::remote_name(&self.config), installed::remote_name(&self.config)),
        };
        let mut fixed = vec![
            ("side", side.to_string()),
            ("node", self.args.node.clone()),
            ("homeId", self.config.home_id.to_string()),
        ];
        fixed.extend(self.args.pod_range.map(|range| ("network.podRange", range.to_string())));
        fixed.extend(self.args.dial_home.iter().cloned());
        Release { side, name, namespace, fixed }
    }

    fn namespace_manifest(&self, side: Side) -> Value {
        let mut labels = json!({marks::SIDE: side.to_string()});
        if side == Side::Remote {
            labels.set(marks::PEERING, self.config.suffix());
            labels.set(installed::POD_SECURITY, "restricted");
        }
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.release(side).namespace, "labels": labels}})
    }

    fn secret(&self) -> Key {
        Key::new(&*self.namespace, installed::secret_name(&self.config.node))
    }

    async fn print(&self) -> Result<()> {
        let mut text = String::new();
        for (side, other) in [(Side::Remote, Half::Home), (Side::Home, Half::Remote)] {
            if self.args.half != Some(other) {
                let (mut namespace, manifests) =
                    (self.namespace_manifest(side), self.chart.render(&self.release(side)).await?);
                self.check_dialling(side, &manifests, None)?;
                network::range_in(&manifests)?;
                if network::is_privileged(&manifests) {
                    namespace.slot("metadata").slot("labels").set(installed::POD_SECURITY, gateways::LEVEL);
                }
                let namespace = serde_saphyr::to_string(&namespace)?;
                text += &format!("---\n# For the {side} cluster, from here on.\n{namespace}{manifests}");
            }
        }
        output::raw(&text);
        Ok(())
    }

    async fn carry_out(&self, home: Option<&Connection>, remote: Option<&Connection>) -> Result<()> {
        let (args, config) = (self.args, &self.config);
        let mut credential = self.check(home, remote).await?;
        let (mut follows_liqo, mut has_gateways, mut direct) = (false, false, None);
        for cluster in [remote, home].into_iter().flatten().filter(|_| !args.credential_only) {
            let release = self.release(cluster.side);
            self.chart.recall(&release, cluster).await?;
            let manifests = self.chart.render(&release).await?;
            self.check_dialling(cluster.side, &manifests, credential.as_ref())?;
            follows_liqo |= manifests.contains("--liqo");
            has_gateways |= network::range_in(&manifests)?.is_some();
        }
        if let Some(home) = home.filter(|_| has_gateways) {
            self.plan_network(home).await?;
        }
        if let Some(remote) = remote {
            self.install(remote, None).await?;
            if !args.credential_only {
                direct = self.find_direct(remote).await?;
            }
            verify_guard(remote, config).await?;
            let stored = if let Some(home) = home {
                get(home, Kind::Secret, &self.secret()).await?
            } else {
                Arc::default()
            };
            credential = Some(self.issue(remote, &stored).await?);
        }
        if let Some(home) = home {
            self.make_namespace(home).await?;
            if has_gateways {
                self.admit_gateways(home).await?;
            }
            if let Some(credential) = &mut credential {
                self.key_docks(home, credential).await?;
            }
            if let Some(credential) = &credential
                && credential.store(home, &args.node, &self.secret()).await?
            {
                progress(&format!("Stored the agent's credential in Secret {}.", self.secret()));
                self.refresh_pods(home).await?;
            }
            if !args.credential_only {
                define(home, "holdfast/crds/offloadpolicies.yaml", true).await?;
            }
            if follows_liqo {
                define(home, "holdfast/liqo.yaml", false).await?;
            }
            self.install(home, direct.as_deref()).await?;
            self.resume(home).await?;
            if !args.credential_only {
                self.lead_home(home, remote).await?;
            }
        } else if let Some((credential, file)) = credential.as_ref().zip(args.credential.as_ref()) {
            credential.save(file)?;
        }
        let issued = credential.as_ref().zip(remote);
        // With two owners, the agent cannot have the new one before this run has ended.
        let is_undelivered = home.is_none() && args.rotate && !args.revoke_now;
        if let Some((credential, remote)) = issued.filter(|_| args.revoke_now) {
            revoke_others(remote, config, Succession::ordered(&credential.claims)).await?;
            self.key_diallers(remote, credential).await?;
        }
        let waits = !args.timeout.is_zero() && !args.credential_only;
        if let Some(remote) = remote.filter(|_| waits && home.is_some()) {
            self.wait_for_dialler(remote).await?;
        }
        for cluster in [home, remote].into_iter().flatten().filter(|_| waits) {
            self.wait(cluster).await?;
        }
        if let Some(home) = home.filter(|_| waits && has_gateways) {
            if let Some((credential, remote)) = issued.filter(|_| args.revoke_now) {
                self.end_links(remote, &credential.claims).await?;
            }
            self.wait_for_path(home).await?;
            if let Some(remote) = remote {
                // The agent would do this too, a little later.
                retire_forwarder(home, remote, &args.node, &installed::remote_name(config)).await?;
            }
        }
        if args.revoke_now && remote.is_some() && !(waits && home.is_some()) {
            progress(&format!(
                "Links that were made with the earlier keys stay up. Once the agent has the new credential, end them on the remote:\n  \
                 kubectl delete pod -n {} -l '{} in (relay,capture)' --grace-period=5",
                installed::remote_name(config),
                installed::COMPONENT
            ));
        }
        if let Some(address) = direct.filter(|_| home.is_none()) {
            progress(&format!(
                "For the direct path, home's owner passes --set network.direct.address={address}"
            ));
        }
        if is_undelivered {
            progress(
                "Earlier credentials stay valid. Once home has the new one, run this again without --rotate to revoke them.",
            );
        } else if let Some((credential, remote)) = issued {
            credential.succeed(remote, config, args.timeout).await?;
            self.key_diallers(remote, credential).await?;
        }
        if let Some(home) = home.filter(|_| waits) {
            self.verify(home).await?;
        }
        output::line(&match (home, &args.credential) {
            (None, Some(file)) => format!(
                "Give {} to home's owner, for `holdfast peer {} --half home --credential FILE`. It is a secret.",
                file.display(),
                args.node
            ),
            (Some(_), _) if waits => {
                format!("Node {} is Ready. To use it: holdfast offload namespace NAMESPACE", args.node)
            }
            _ => format!("Done; at home, `holdfast status {}` shows the node.", args.node),
        });
        Ok(())
    }

    /// Finds mistakes before anything is changed. Returns the credential that home's half was given.
    async fn check(
        &self,
        home: Option<&Connection>,
        remote: Option<&Connection>,
    ) -> Result<Option<Credential>> {
        let Config { node, home_id, .. } = &self.config;
        let findings = async |cluster: &Connection| {
            let node = ask(cluster, &find_node(cluster.side, node)).await?["items"][0].clone();
            anyhow::Ok(Findings { id: identify(cluster).await?, node })
        };
        let there = if let Some(remote) = remote { Some(findings(remote).await?) } else { None };
        let Some(home) = home else {
            ensure!(
                there.is_some_and(|there| there.id != **home_id),
                "that is home itself; use the remote's kubeconfig"
            );
            ensure!(
                self.args.credential.is_some() || !self.args.rotate,
                "pass --credential with a file for the new credential"
            );
            if self.args.credential.is_none() {
                progress("No credential is written; pass --credential FILE for one.");
            }
            return Ok(None);
        };
        judge(node, &findings(home).await?, there.as_ref())?;
        let pods = list(home, Kind::Pod, "", Query::on_node(node)).await?;
        ensure!(
            !pods.iter().any(|pod| HomePod::read(pod).handed_over),
            "a handover of this node has begun; finish it with `holdfast unpeer {node} --handover`"
        );
        match &self.args.credential {
            _ if remote.is_some() => Ok(None),
            _ if self.args.rotate => bail!("only the remote's half can --rotate"),
            Some(file) => Credential::load(file, &self.config).await.map(Some),
            None if !get(home, Kind::Secret, &self.secret()).await?.is_null() => Ok(None),
            None => bail!(
                "home has no credential for this node. Have the remote's owner run\n  \
                 holdfast peer {node} --half remote --home-id {home_id} --image IMAGE --credential FILE\nand pass that file here with --credential"
            ),
        }
    }

    async fn make_namespace(&self, cluster: &Connection) -> Result<()> {
        let manifest = self.namespace_manifest(cluster.side);
        let key = Key::global(name_of(&manifest));
        until(Duration::from_secs(120), "see what holds it with `kubectl describe namespace`", async || {
            let namespace = get(cluster, Kind::Namespace, &key).await?;
            if namespace.is_null() {
                ask(cluster, &Request::create(cluster.side, Kind::Namespace, &key, manifest.clone())).await?;
            }
            Ok(Meta::read(&namespace).terminating.then(|| format!("the earlier namespace {key} to go")))
        })
        .await
    }

    async fn install(&self, cluster: &Connection, direct: Option<&str>) -> Result<()> {
        let mut release = self.release(cluster.side);
        release.fixed.extend(direct.map(|address| ("network.direct.found", address.into())));
        if !self.args.credential_only {
            let what = if cluster.side == Side::Home {
                "the agent at home"
            } else {
                "the agent's identity and the keeper on the remote"
            };
            progress(&format!(
                "Installing {what}: Helm release {} in namespace {}.",
                release.name, release.namespace
            ));
            self.make_namespace(cluster).await?;
            if cluster.side == Side::Remote {
                self.admit_capturers(cluster).await?;
            }
            self.chart.install(&release, cluster).await?;
        }
        Ok(())
    }

    /// Any change to a pod makes its kubelet read the Secret again at once.
    async fn refresh_pods(&self, cluster: &Connection) -> Result<()> {
        let ((now, _), side) = (cluster.clocks().await?, cluster.side);
        let ours = Query::default().label(marks::PEERING, &installed::label(&self.config, side)).metadata();
        for pod in list(cluster, Kind::Pod, &self.release(side).namespace, ours).await? {
            let request =
                Request::annotate(side, Kind::Pod, &Meta::read(&pod), marks::MINTED_AT, now.micro_json());
            let _ = cluster.ask(&request).await;
        }
        Ok(())
    }

    async fn resume(&self, home: &Connection) -> Result<()> {
        until(Duration::from_secs(30), "run this again", async || {
            let Some(request) =
                unpeer::call_off(&*get(home, Kind::Node, &Key::global(self.config.node.clone())).await?)
            else {
                return Ok(None);
            };
            Ok(home
                .ask(&request)
                .await
                .err()
                .map(|failure| format!("the unpeering to be called off: {failure}")))
        })
        .await
    }

    async fn wait(&self, cluster: &Connection) -> Result<()> {
        let (Release { side, namespace, .. }, node) = (self.release(cluster.side), &*self.config.node);
        let label = installed::label(&self.config, side);
        let remedy = format!(
            "on the {side} cluster, see `kubectl logs -n {namespace} -l {}={label}`, then run this again",
            marks::PEERING
        );
        until(self.args.timeout, &remedy, async || {
            match progress::deployments(cluster, &namespace, &label, self.args.half == Some(Half::Remote))
                .await?
            {
                None if side == Side::Home => progress::node(cluster, node).await,
                awaited => Ok(awaited),
            }
        })
        .await
    }

    /// Ends as `holdfast doctor` would, if that has a fault to tell of.
    async fn verify(&self, home: &Connection) -> Result<()> {
        let remedy = "the peering is installed; `holdfast doctor` tells the remedy";
        let outcome = until(self.args.timeout.min(SETTLING), remedy, async || {
            let node = get(home, Kind::Node, &Key::global(self.config.node.clone())).await?;
            let checks = doctor::of_node(home, &node).await?.into_iter();
            let faults: Vec<String> =
                checks.filter(|check| check.result == Grade::Fail).map(|check| check.detail).collect();
            Ok((!faults.is_empty()).then(|| format!("this to pass: {}", faults.join("; "))))
        });
        outcome.await.map_err(|error| {
            progress(&format!("{error:#}"));
            UNWELL.into()
        })
    }
}

/// Helm never updates a definition. One that is not ours is only made if it is missing.
async fn define(home: &Connection, file: &str, is_ours: bool) -> Result<()> {
    let wanted = helm::manifest(file)?;
    let key = Key::global(name_of(&wanted));
    let existing = get(home, Kind::Definition, &key).await?;
    let revision = |definition: &Value| {
        definition["metadata"]["annotations"][marks::FORMAT].text().parse::<u64>().unwrap_or(0)
    };
    if existing.is_null() {
        ask(home, &Request::create(Side::Home, Kind::Definition, &key, wanted)).await?;
    } else if is_ours && revision(&existing) <= revision(&wanted) && !includes(&existing, &wanted) {
        ask(
            home,
            &Request::patch(Side::Home, Kind::Definition, &Meta::read(&existing), Patch::Merge, wanted),
        )
        .await?;
    }
    Ok(())
}
