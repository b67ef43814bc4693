//! `holdfast serve`: one agent for all the peerings in a namespace that share it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use futures::future::{AbortHandle, AbortRegistration, Abortable, LocalBoxFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use holdfast_core::config::flags;
use holdfast_core::ops::peering::shared::Settings;
use holdfast_core::{Agent, Config};
use holdfast_runtime::kubelet::{Kubelet, KubeletPort};
use holdfast_runtime::peerings::{self, Ports};
use holdfast_runtime::renewal::keep_renewing;
use holdfast_runtime::webhook::Webhook;
use holdfast_runtime::{
    Asker, Connection, Credentials, OwnWays, Remote, Ways, drive_nodes, listen, lock, questions,
};
use tempfile::TempDir;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::clusters::Home;
use crate::node::{Node, preflight};
use crate::options::{Monitoring, Networking, Serving};

/// After a peering could not be served.
const RETRY: Duration = Duration::from_secs(5);
/// How long the peerings that were there at the start hold up readiness, and with it an upgrade.
const SETTLING: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    /// The namespace at home that holds the peerings' settings and credentials
    #[arg(long, value_name = "NAME", value_parser = flags::namespace)]
    namespace: String,
    /// The address of all their Nodes
    #[arg(long, value_name = "IP")]
    node_ip: IpAddr,
    /// Their kubelet port
    #[arg(long, value_name = "IP:PORT")]
    listen: SocketAddr,
    /// Where to serve their webhooks
    #[arg(long, value_name = "IP:PORT")]
    webhook_listen: SocketAddr,
    #[command(flatten)]
    monitoring: Monitoring,
    #[command(flatten)]
    home: Home,
}

/// Those of `holdfast run` that one peering can have for itself.
#[derive(Parser)]
#[command(name = "a peering of the shared agent", no_binary_name = true)]
struct Flags {
    #[command(flatten)]
    node: Node,
    #[command(flatten)]
    networking: Networking,
    #[command(flatten)]
    serving: Serving,
}

/// What all the peerings have in common.
struct Host {
    home: Arc<Connection>,
    address: (IpAddr, SocketAddr),
    kubelets: Arc<KubeletPort>,
    ports: Arc<Ports>,
    ways: OwnWays,
    /// One, unless some peerings need another view of home than the rest.
    agents: Mutex<(Vec<Asker<Agent>>, JoinSet<()>)>,
    stop: watch::Sender<bool>,
}

struct Peering {
    settings: Settings,
    /// Its kubeconfig and its token.
    files: Arc<TempDir>,
    serving: AbortHandle,
    is_served: Arc<AtomicBool>,
}

pub async fn run(args: Args) -> Result<()> {
    let (stop, home) = (crate::stop_signal()?, args.home.open().await?);
    let listener = listen(args.listen, "--listen")?;
    let host = &Host {
        address: (args.node_ip, listener.local_addr()?),
        kubelets: KubeletPort::open(listener)?,
        ports: Ports::open(
            &args.namespace,
            listen(args.webhook_listen, "--webhook-listen")?,
            args.monitoring.open()?,
        )?,
        home,
        ways: OwnWays::default(),
        agents: Mutex::default(),
        stop: watch::Sender::new(false),
    };
    let (news, mut changes) = mpsc::channel(1);
    let following = peerings::follow(&host.home, &args.namespace, async |all| drop(news.send(all).await));
    let rotating = Ways::new(std::slice::from_ref(&host.home), None).follow_rotation();
    let (mut stop, mut background) = (pin!(stop), pin!(futures::future::join(following, rotating)));
    let (mut peerings, mut serving) = (BTreeMap::<Arc<str>, Peering>::new(), FuturesUnordered::new());
    let mut known_since = None;
    loop {
        tokio::select! {
            Some(all) = changes.recv() => {
                known_since.get_or_insert_with(Instant::now);
                serving.extend(host.follow(&mut peerings, all).await?);
            }
            Some(()) = serving.next() => {}
            () = sleep(Duration::from_millis(200)), if !host.ports.is_ready.load(Ordering::Relaxed) => {
                let are_served = peerings.values().all(|it| it.is_served.load(Ordering::Relaxed));
                let is_ready = known_since.is_some_and(|since| are_served || since.elapsed() > SETTLING);
                host.ports.is_ready.store(is_ready, Ordering::Relaxed);
            }
            _ = &mut background => {}
            () = &mut stop => break,
        }
    }
    drop(serving);
    host.stop.send_replace(true);
    let running = std::mem::take(&mut lock(&host.agents).1);
    running.join_all().await;
    tracing::info!("stopped; every pod is left running");
    Ok(())
}

/// A connection reads these again when they change, so neither is ever seen half written.
fn write(files: &TempDir, settings: &Settings) -> Result<()> {
    for (name, text) in [("token", &settings.token), ("kubeconfig", &settings.kubeconfig)] {
        let (next, file) = (files.path().join("next"), files.path().join(name));
        std::fs::write(&next, text)
            .and_then(|()| std::fs::rename(next, file))
            .context("cannot store a credential; check TMPDIR")?;
    }
    Ok(())
}

impl Host {
    /// Brings `peerings` in line with `all`, and gives the work of serving those that are new or have changed.
    async fn follow(
        &self,
        peerings: &mut BTreeMap<Arc<str>, Peering>,
        all: Vec<Settings>,
    ) -> Result<Vec<LocalBoxFuture<'_, ()>>> {
        let is_current = |it: &Peering| {
            all.iter().any(|new| *new == Settings { token: new.token.clone(), ..it.settings.clone() })
        };
        for (node, peering) in peerings.extract_if(.., |_, it| !is_current(it)) {
            tracing::info!("{node}: no longer served as before; every pod is left running");
            peering.serving.abort();
            self.remove(node).await;
        }
        let mut work = Vec::new();
        for settings in all {
            if let Some(peering) = peerings.get_mut(&settings.node) {
                if peering.settings != settings {
                    write(&peering.files, &settings)?;
                    peering.settings = settings;
                }
                continue;
            }
            let files = Arc::new(TempDir::new().context("cannot make a temporary directory; check TMPDIR")?);
            write(&files, &settings)?;
            let ((serving, until), is_served) = (AbortHandle::new_pair(), Arc::default());
            work.push(
                self.keep_serving(settings.clone(), files.clone(), Arc::clone(&is_served), until)
                    .boxed_local(),
            );
            peerings.insert(settings.node.clone(), Peering { settings, files, serving, is_served });
        }
        Ok(work)
    }

    async fn remove(&self, node: Arc<str>) {
        self.kubelets.remove(&node);
        self.ports.remove(&node);
        let agents = lock(&self.agents).0.clone();
        for agent in agents {
            let node = node.clone();
            agent.ask(move |agent, _| agent.leave(&node)).await;
        }
        lock(&self.ways).remove(&node);
    }

    async fn keep_serving(
        &self,
        settings: Settings,
        files: Arc<TempDir>,
        is_served: Arc<AtomicBool>,
        until: AbortRegistration,
    ) {
        let tries = async {
            let mut complaint = String::new();
            while let Err(error) = self.serve(&settings, &files, &is_served).await {
                self.remove(settings.node.clone()).await;
                if std::mem::replace(&mut complaint, format!("{error:#}")) != complaint {
                    tracing::warn!("{}: cannot serve it: {complaint:?}", settings.node);
                }
                sleep(RETRY).await;
            }
        };
        let _ = Abortable::new(tries, until).await;
    }

    /// It ends only with an error.
    async fn serve(&self, settings: &Settings, files: &TempDir, is_served: &AtomicBool) -> Result<()> {
        let flags = Flags::try_parse_from(&settings.flags);
        let Flags { node, networking, serving } = flags.map_err(|error| {
            anyhow!("{}; check agent.extraArgs", error.to_string().lines().next().unwrap_or(""))
        })?;
        ensure!(*node.node_name == *settings.node, "its flags name another node");
        let (issuer, guard) = serving.open()?;
        let home = Connection::open(self.home.credentials().as_user(settings.user.clone())).await?;
        let remote = Connection::open(Credentials::issued(&files.path().join("kubeconfig"))).await?;
        remote.keep_to(&node.layout);
        let mut config = node.configure(&home, networking.network()?).await?;
        config.home_id = preflight(&home, Some(&remote), &config, &issuer).await?.id.into();
        config.serve_from(self.address.0, self.address.1);

        let (ways, mut tasks) = (Ways::new(&[home.clone(), remote.clone()], None), JoinSet::new());
        tasks.spawn(ways.clone().follow_rotation());
        lock(&self.ways).insert(config.node.clone(), ways);
        let agent = self.join(&config).await;
        let trusted = Arc::new(AtomicBool::new(node.webhook.is_none()));
        if let Some(name) = node.webhook {
            let (node, home, agent) = (config.node.clone(), home.clone(), agent.clone());
            tasks.spawn(self.ports.add(
                Webhook { name, node, home, agent, host: None, trusted: trusted.clone() },
                remote.clone(),
            ));
        }
        node.renew_into.map(|secret| tasks.spawn(keep_renewing(secret, [home.clone(), remote.clone()])));
        tracing::info!("{}: serving it from {}", config.node, config.address);
        let kubelet = Kubelet {
            config,
            home,
            remote: Remote::Cluster(remote),
            guard,
            agent: agent.clone(),
            meter: Default::default(),
        };
        self.kubelets.add(kubelet, issuer, &mut tasks)?;
        while !is_served.load(Ordering::Relaxed) {
            sleep(Duration::from_millis(100)).await;
            let node = settings.node.clone();
            let is_ready =
                agent.ask(move |agent, _| agent.node(&node).is_some_and(|node| node.is_ready())).await;
            is_served.store(
                is_ready.is_none_or(|is_ready| is_ready && trusted.load(Ordering::Relaxed)),
                Ordering::Relaxed,
            );
        }
        std::future::pending().await
    }

    /// The agent that serves this Node from now on. One that is left with no Node ends.
    async fn join(&self, config: &Config) -> Asker<Agent> {
        loop {
            let agents = lock(&self.agents).0.clone();
            for agent in &agents {
                let config = config.clone();
                if agent.ask(move |agent, now| agent.join(now, config)).await == Some(true) {
                    return agent.clone();
                }
            }
            let (all, running) = &mut *lock(&self.agents);
            // Another peering may have started one meanwhile.
            if all.len() == agents.len() {
                let ((agent, questions), mut stop) = (questions(), self.stop.subscribe());
                let stop = async move { drop(stop.wait_for(|is_due| *is_due).await) };
                let usual = Ways::new(std::slice::from_ref(&self.home), None);
                running.spawn(
                    drive_nodes(Agent::new(config.clone()), usual, self.ways.clone(), questions, stop)
                        .map(drop),
                );
                all.push(agent.clone());
                return agent;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peering_has_no_flag_that_concerns_the_whole_process() {
        assert!(Flags::try_parse_from(["--node-name=edge", "--share=25%", "--tls-signer=a.b/c"]).is_ok());
        assert!(Flags::try_parse_from(["--node-name=edge", "--listen=127.0.0.1:1"]).is_err());
    }
}
