//! Keeps a link to every relay by way of the remote's API server, and another by the direct path if there is one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use holdfast_core::network::report::Path;
use holdfast_net::{Health, Link, tcp};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::roster::Roster;
use super::{Shell, forward, homeward};
use crate::lock;
use crate::network::LINK_PORT;
use crate::network::end::serve;
use crate::network::links::{Linked, Links, retire};

pub const PATIENCE: Duration = Duration::from_secs(6);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A load balancer that goes by the caller's address may never lead to the other relays.
const LONGEST_SEARCH: Duration = Duration::from_secs(60);

/// Waits, and longer the next time. Not every node's gateway is to dial at the same instant.
async fn back_off(pause: &mut Duration, longest: Duration) {
    sleep(longest.min(*pause).mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    *pause = longest.min(*pause * 2);
}

/// Dials again whenever that fails, or the link falls silent.
pub async fn redial<F: Future<Output = Option<Link>>>(dial: impl Fn() -> F) {
    let mut pause = FIRST_PAUSE;
    loop {
        if let Some(link) = dial().await {
            let began = std::time::Instant::now();
            link.until(|health| health >= Health::Silent).await;
            pause = if began.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { pause };
        }
        back_off(&mut pause, LONGEST_PAUSE).await;
    }
}

pub async fn through_api_server(shell: Arc<Shell>) {
    let (mut roster, mut tasks) = (shell.roster.subscribe(), JoinSet::new());
    let mut kept = BTreeMap::<Arc<str>, AbortHandle>::new();
    loop {
        let Roster { relays, capturers, .. } = roster.borrow_and_update().clone();
        let capturers = capturers.into_keys().filter(|_| shell.settings.bare_addresses);
        let pods: BTreeMap<_, _> = (relays.into_keys().map(|pod| (pod, &shell.end.links)))
            .chain(capturers.map(|pod| (pod, &shell.capturers)))
            .collect();
        // That leaves the link up, for as long as the pod drains.
        for (pod, task) in kept.extract_if(.., |pod, _| !pods.contains_key(pod)) {
            task.abort();
            lock(&shell.failures).remove(&(Path::ApiServer, pod));
        }
        for (pod, links) in pods {
            kept.entry(pod.clone()).or_insert_with(|| tasks.spawn(keep(shell.clone(), links.clone(), pod)));
        }
        while tasks.try_join_next().is_some() {}
        let _ = roster.changed().await;
    }
}

async fn keep(shell: Arc<Shell>, links: Arc<Links>, pod: Arc<str>) {
    redial(|| async {
        let access = shell.access().await;
        let forwarded = forward::dial(&access.remote, &access.namespace, &pod, LINK_PORT);
        shell.dial(&links, Path::ApiServer, &pod, forwarded).await
    })
    .await
}

/// The address leads to any one of the relays, so it is dialled until each has answered.
pub async fn directly(shell: Arc<Shell>, address: Arc<str>) {
    let (mut roster, mut table, mut pause) = (shell.roster.subscribe(), shell.end.links.watch(), FIRST_PAUSE);
    let live = || {
        let table = shell.end.links.now();
        table.all.iter().filter(|one| one.path == Path::Direct && one.link.health() == Health::Live).count()
    };
    loop {
        let is_covered = {
            let (roster, table) = (roster.borrow_and_update(), table.borrow_and_update());
            roster.relays.iter().all(|(relay, ready)| !ready || table.has_live(relay, Path::Direct))
        };
        if (is_covered && live() > 0) || table.borrow().draining {
            lock(&shell.failures).remove(&(Path::Direct, address.clone()));
            pause = FIRST_PAUSE;
            let _ = tokio::select! { changed = roster.changed() => changed, changed = table.changed() => changed };
            continue;
        }
        let connect = async { tcp::connect(&*address).await.context("cannot connect") };
        shell.dial(&shell.end.links, Path::Direct, &address, connect).await;
        let held = live();
        tokio::select! {
            () = back_off(&mut pause, if held == 0 { LONGEST_PAUSE } else { LONGEST_SEARCH }) => {}
            _ = roster.changed() => pause = FIRST_PAUSE,
            () = async { while live() >= held && table.changed().await.is_ok() {} } => pause = FIRST_PAUSE,
        }
    }
}

impl Shell {
    /// Returns the link that now serves that relay on that path. A failure is noted under `target`.
    async fn dial<T: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        self: &Arc<Self>,
        links: &Arc<Links>,
        path: Path,
        target: &Arc<str>,
        connect: impl Future<Output = Result<T>>,
    ) -> Option<Link> {
        let (identity, name) = (self.access().await.identity.clone(), path.with_host(&self.settings.host));
        let greet =
            async { Ok(Link::dial(connect.await?, &identity, &name, self.end.budget.clone()).await?) };
        let late = |_| Err(anyhow!("no answer within {}s", PATIENCE.as_secs()));
        let (link, arrivals) = match timeout(PATIENCE, greet).await.unwrap_or_else(late) {
            Ok(greeted) => greeted,
            Err(error) => {
                let why = format!("{error:#}");
                if lock(&self.failures).insert((path, target.clone()), why.clone()).is_none() {
                    tracing::warn!("cannot make the {} link with {target}: {why:?}", path.name());
                }
                return None;
            }
        };
        lock(&self.failures).remove(&(path, target.clone()));
        let shell = self.clone();
        tokio::spawn(serve(arrivals, move |stream, opening| {
            let shell = shell.clone();
            async move { homeward::serve(&shell.end, Some(&shell.capture), stream, opening).await }
        }));

        let peer = if path == Path::Direct { link.name() } else { target }.clone();
        let alike = |one: &&Linked| one.peer == peer && one.path == path;
        let earlier: Vec<_> = links.now().all.iter().filter(alike).map(|one| one.link.clone()).collect();
        if let Some(serving) = earlier.iter().find(|link| link.health() == Health::Live) {
            retire(link);
            return Some(serving.clone());
        }
        earlier.into_iter().for_each(retire);
        links.add(Linked { link: link.clone(), peer, path });
        Some(link)
    }
}
