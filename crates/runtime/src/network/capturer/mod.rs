//! A capturing gateway's shell, on a node of the remote. It works inside each twin's network namespace, and leaves the node's alone.

mod sandboxes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_core::network::{Captive, Capturer, Captures, Post};
use holdfast_net::capture::Callers;
use sandboxes::Sandbox;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet, spawn_blocking};
use tokio::time::sleep;

use super::end::End;
use super::far_end::Credentials;
use super::tap::Tap;
use super::{captured, far_end, keys, tap};
use crate::Connection;

/// A twin's containers start a moment after its sandbox, so a new twin is looked for often.
const SEEKING: Duration = Duration::from_millis(50);
const NOVELTY: Duration = Duration::from_secs(20);
const AT_REST: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);

struct Shell {
    node: Arc<str>,
    end: Arc<End<Capturer>>,
    captures: watch::Sender<Arc<Captures>>,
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
    let core = Capturer::new(post, host);
    let (end, mut tasks) = End::start(core, Capturer::is_ready, Capturer::edition, Some(remote));
    far_end::start(&mut tasks, &end, links, own, far_end::refuse);
    let captures = watch::Sender::default();
    tasks.spawn(tap::follow(end.clone(), Capturer::captures, captures.clone()));
    tasks.spawn(Arc::new(Shell { node, end: end.clone(), captures }).follow_twins());
    super::run_until_drained(&end, tasks, monitor, stop).await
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
