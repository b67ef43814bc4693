//! The shell of `holdfast guest`. If a step fails the process ends, and the next one starts from what is on the disk.

mod disk;
mod log;
#[cfg(target_os = "linux")]
mod network;
mod pause;
mod setup;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail};
use holdfast_core::api::Instant;
use holdfast_core::guest::events::{self, Event};
use holdfast_core::guest::protocol::{LONGEST_POLL, Order, PORT, Rejection, Report};
use holdfast_core::guest::volumes::{Step, Tree};
use holdfast_core::guest::{Guest, Sight};
use holdfast_core::kubelet::HttpError;
use http::{Request, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use rcgen::PublicKeyData;
use tokio::process::Command;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use crate::kubelet::{refuse, relay};
use crate::machines::keys::Identity;
use crate::machines::pinned::{Client, Pair};
use crate::server::{Body, PATIENCE, Peer, Port};
use crate::{rest, server};

const LEDGER: &str = "ledger.json";
/// Room for dozens of the largest Secrets.
const LARGEST_ORDER: usize = 64 << 20;
const BRISK: Duration = Duration::from_millis(100);
const AT_REST: Duration = Duration::from_secs(1);
/// Beyond this, the disk does not keep what it is given.
const MOST_ROUNDS: usize = 10;

type Obeyed = oneshot::Sender<Result<(), Rejection>>;

struct Server {
    dir: PathBuf,
    orders: mpsc::Sender<(Order, Obeyed)>,
    reports: watch::Receiver<Report>,
    kubelet: Client,
}

pub async fn run(dir: PathBuf) -> Result<()> {
    let file = dir.join("guest.json");
    let identity = std::fs::read(&file).ok().and_then(|json| serde_json::from_slice::<Identity>(&json).ok());
    let identity = identity.with_context(|| {
        format!("cannot read {}; a guest is started by its machine's bootstrap", file.display())
    })?;
    // Holding the port shows that no other guest runs here.
    let listener = server::listen((Ipv4Addr::UNSPECIFIED, PORT).into(), "machine")?;
    let pair = identity.pair()?;
    setup::prepare(&dir, &pair, identity.dedicated)?;
    let ledger =
        dir.join(LEDGER).try_exists()?.then(|| std::fs::read_to_string(dir.join(LEDGER))).transpose()?;
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let mut guest = Guest::recover(ledger.as_deref(), boot.trim()).map_err(Error::msg)?;
    let mut tree = disk::survey()?;
    #[cfg(target_os = "linux")]
    let mut network = network::Network::new(&dir);
    #[cfg(target_os = "linux")]
    network.keep(guest.wiring()).await;
    settle(&dir, &mut guest, &mut tree, Vec::new())?;

    let ((orders, mut inbox), (publish, reports)) =
        (mpsc::channel(4), watch::channel(guest.report().clone()));
    let (tls, own) = (pair.identity()?.acceptor()?, pair.own);
    let kubelet = Client::new(setup::KUBELET, Pair { peer: own.subject_public_key_info(), own })?;
    let server = Arc::new(Server { dir: dir.clone(), orders, reports, kubelet });
    tokio::spawn(server::serve(server.clone(), listener, Some(tls)));
    let (started, mut log) = (std::time::Instant::now(), log::Tail::of(dir.join("kubelet.log")));
    loop {
        let now = || Instant(0) + started.elapsed();
        let look = async {
            sleep(if guest.is_busy() { BRISK } else { AT_REST }).await;
            let pods = rest::within(PATIENCE / 3, server.kubelet.document("/pods")).await;
            let status = pods.ok().map(|pods| pods["items"][0]["status"].clone());
            let idle = if guest.needs_runtime(status.as_ref()) { runtime_is_idle().await } else { None };
            let usage = match guest.needs_usage(now(), &tree) {
                true => Some(rest::within(PATIENCE / 3, server.kubelet.document("/stats/summary")).await),
                false => None,
            };
            (Sight { idle, status }, usage)
        };
        let (steps, answer) = tokio::select! {
            (sight, usage) = look => {
                guest.observe(now(), sight);
                events::read(&log.news().unwrap_or_default()).for_each(|event| guest.warn(event));
                if let Some(summary) = usage {
                    guest.weigh(now(), &tree, &summary.unwrap_or_default());
                }
                (Vec::new(), None)
            }
            Some((order, obeyed)) = inbox.recv() => {
                let steps = guest.obey(order, &tree);
                (steps.clone().unwrap_or_default(), Some((obeyed, steps.map(drop))))
            }
        };
        // Ahead of the manifest, so that the pod's first call is captured.
        #[cfg(target_os = "linux")]
        network.keep(guest.wiring()).await;
        settle(&dir, &mut guest, &mut tree, steps)?;
        publish.send_if_modified(|shown| {
            std::mem::replace(shown, guest.report().clone()).sequence != shown.sequence
        });
        answer.map(|(obeyed, result)| obeyed.send(result));
    }
}

fn settle(dir: &std::path::Path, guest: &mut Guest, tree: &mut Tree, mut steps: Vec<Step>) -> Result<()> {
    for _ in 0..MOST_ROUNDS {
        if !steps.is_empty() {
            for step in &steps {
                match (disk::carry_out(step, &dir.join(LEDGER)), step) {
                    (Err(error), Step::MountDisk(..)) => {
                        guest.warn(Event { reason: "FailedMount".into(), message: error.to_string() })
                    }
                    (outcome, _) => outcome?,
                }
            }
            *tree = disk::survey()?;
        }
        steps = guest.step(tree);
        if steps.is_empty() {
            return guest.wiring().map_or(Ok(()), |wiring| setup::connect(dir, wiring));
        }
    }
    bail!("the pod's files do not stay as they are written")
}

async fn runtime_is_idle() -> Option<bool> {
    let mut ctr = Command::new("ctr");
    let said =
        timeout(PATIENCE, ctr.args(["--namespace", "k8s.io", "tasks", "list"]).kill_on_drop(true).output())
            .await;
    let said = said.ok()?.ok().filter(|said| said.status.success())?.stdout;
    Some(String::from_utf8_lossy(&said).lines().skip(1).all(|task| task.trim_end().ends_with("STOPPED")))
}

impl Port for Server {
    async fn respond(&self, request: Request<Incoming>, peer: Arc<Peer>) -> Response<Body> {
        self.answer(request, peer).await.unwrap_or_else(|refusal| refuse(refusal, false))
    }
}

impl Server {
    async fn answer(&self, request: Request<Incoming>, peer: Arc<Peer>) -> Result<Response<Body>, HttpError> {
        // The handshake lets nobody through but the agent.
        peer.admit()?;
        let target = request.uri().to_string();
        if let Some(path) = target.strip_prefix("/kubelet") {
            let send = async |onward: Request<()>| self.kubelet.send(onward.map(|()| "".into())).await;
            return relay::pass(request, path, "the kubelet", send, peer).await;
        } else if let Some(after) =
            target.strip_prefix("/report?after=").and_then(|after| after.parse::<u64>().ok())
        {
            let _ =
                timeout(LONGEST_POLL, self.reports.clone().wait_for(|report| report.sequence != after)).await;
        } else if target == "/orders" {
            let body =
                timeout(2 * PATIENCE, Limited::new(request.into_body(), LARGEST_ORDER).collect()).await;
            let body = match body {
                Ok(Ok(body)) => body,
                Ok(Err(error)) if error.is::<LengthLimitError>() => {
                    return Err(HttpError::new(413, "the pod's files come to more than 48 MiB"));
                }
                _ => return Err(HttpError::new(503, "the order did not arrive whole")),
            };
            // serde's own message may quote a Secret.
            let unknown = |_| HttpError::new(400, "this guest knows no such order");
            let order: serde_json::Value = serde_json::from_slice(&body.to_bytes()).map_err(unknown)?;
            #[cfg(target_os = "linux")]
            network::note(&self.dir, &order)
                .map_err(|_| HttpError::new(503, "the guest cannot keep the links' keys"))?;
            let order = serde_json::from_value(order).map_err(unknown)?;
            let (obeyed, outcome) = oneshot::channel();
            let _ = self.orders.send((order, obeyed)).await;
            let outcome = outcome.await.map_err(|_| HttpError::new(503, "the guest is restarting"))?;
            outcome
                .map_err(|why| HttpError(if why == Rejection::Stale { 409 } else { 400 }, why.to_string()))?;
        } else if target != "/report" {
            return Err(HttpError::new(404, "a guest does not serve this path"));
        }
        Ok(server::json(&*self.reports.borrow()))
    }
}
