//! A capturing gateway's shell, on a node of the remote. It works inside each twin's network namespace, and leaves the node's alone.

mod sandboxes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_core::network::{Captive, Capturer, Captures, Post};
use holdfast_net::capture::Callers;
use http::{Request, Response};
use hyper::body::Incoming;
use sandboxes::Sandbox;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet, spawn_blocking};
use tokio::time::sleep;

use super::end::{End, Progress};
use super::far_end::Credentials;
use super::tap::Tap;
use super::{captured, far_end, keys, metrics, tap};
use crate::server::{Body, Peer, Port};
use crate::{Connection, drive, server};

/// A twin's containers start a moment after its sandbox, so a new twin is looked for often.
const SEEKING: Duration = Duration::from_millis(50);
const NOVELTY: Duration = Duration::from_secs(20);
const AT_REST: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);

struct Shell {
    node: Arc<str>,
    end: End<Capturer>,
    captures: watch::Sender<Arc<Captures>>,
}

impl far_end::Shell for Shell {
    type Core = Capturer;

    fn end(&self) -> &End<Capturer> {
        &self.end
    }
}

impl Port for Shell {
    async fn respond(&self, request: Request<Incoming>, _: Arc<Peer>) -> Response<Body> {
        metrics::respond(&self.end, request.uri().path(), metrics::fault(&self.end))
    }
}

/// Runs until `stop` has resolved and its connections have ended.
pub async fn run(
    (post, host): (Post, &str),
    remote: Arc<Connection>,
    links: TcpListener,
    monitor: Option<TcpListener>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let own =
        Credentials { name: post.pod.clone(), identity: keys::of_relay(remote.clone(), &post.namespace) };
    let node = post.node.clone();
    let (end, core, questions) = End::new(Capturer::new(post, host), |core| Progress {
        ready: core.is_ready(),
        edition: core.edition(),
    });
    let shell = Arc::new(Shell { node, end, captures: watch::Sender::default() });
    let mut tasks = JoinSet::new();
    tasks.spawn(async move { drop(drive(core, &[remote], questions, std::future::pending()).await) });
    far_end::start(&mut tasks, &shell, links, own);
    let asking = shell.clone();
    tasks.spawn(async move { tap::follow(&asking.end, Capturer::captures, &asking.captures).await });
    tasks.spawn(shell.clone().follow_twins());
    if let Some(listener) = monitor {
        tasks.spawn(server::serve(shell.clone(), listener, None));
    }
    let outcome = tokio::select! {
        outcome = super::supervise(&mut tasks) => outcome,
        () = shell.end.drained(stop) => Ok(()),
    };
    tasks.shutdown().await;
    shell.end.links.close().await;
    outcome
}

impl Shell {
    async fn follow_twins(self: Arc<Self>) {
        let (mut captures, mut tasks) = (self.captures.subscribe(), JoinSet::new());
        let mut tapped = BTreeMap::<Arc<str>, (Sandbox, AbortHandle)>::new();
        let mut sought = BTreeMap::<Arc<str>, Instant>::new();
        loop {
            let twins = &captures.borrow_and_update().clone().twins;
            let ended =
                tapped.extract_if(.., |uid, (sandbox, _)| !twins.contains_key(uid) || !sandbox.stands());
            ended.for_each(|(_, (_, task))| task.abort());
            while tasks.try_join_next().is_some() {}
            let missing: BTreeSet<_> =
                twins.keys().filter(|uid| !tapped.contains_key(*uid)).cloned().collect();
            sought = missing
                .iter()
                .map(|uid| (uid.clone(), sought.get(uid).copied().unwrap_or_else(Instant::now)))
                .collect();
            if !missing.is_empty() {
                for (uid, sandbox) in
                    spawn_blocking(move || sandboxes::find(&missing)).await.unwrap_or_default()
                {
                    let Some(twin) = twins.get(&uid).cloned() else { continue };
                    sought.remove(&uid);
                    let task = tasks.spawn(self.clone().keep(uid.clone(), twin, sandbox.clone()));
                    tapped.insert(uid, (sandbox, task));
                }
            }
            let pause =
                if sought.values().any(|since| since.elapsed() < NOVELTY) { SEEKING } else { AT_REST };
            let _ = tokio::time::timeout(pause, captures.changed()).await;
        }
    }

    async fn keep(self: Arc<Self>, uid: Arc<str>, twin: Captive, sandbox: Sandbox) {
        loop {
            let Err(error) = self.tap(&uid, &twin, &sandbox).await;
            tracing::warn!("twin {} cannot dial home's addresses: {error:#}", twin.twin);
            sleep(RETRY).await;
        }
    }

    async fn tap(
        self: &Arc<Self>,
        uid: &Arc<str>,
        twin: &Captive,
        sandbox: &Sandbox,
    ) -> Result<std::convert::Infallible> {
        let tap = Tap::open(&self.node, sandbox.namespace.clone(), Callers::Local).await?;
        let translations = |captures: &Captures| {
            let mut all = captures.translations.clone();
            captures.twins.get(uid).and_then(|twin| all.remove(&twin.spared?));
            all
        };
        tap.run(
            self.captures.subscribe(),
            translations,
            |_| async {},
            |arrival| {
                let ((protocol, _, to), salt) = (captured::ends(&arrival), fastrand::u64(..));
                let (shell, key, uid) = (self.clone(), twin.twin.clone(), uid.clone());
                let judge = move |core: &mut Capturer, _| core.outbound((&key, &uid), protocol, to, salt);
                tokio::spawn(async move { shell.end.take(arrival, judge).await });
            },
        )
        .await
    }
}
