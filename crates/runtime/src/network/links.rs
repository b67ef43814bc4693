//! The links of one gateway or relay.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use holdfast_core::network::report::Path;
use holdfast_net::{Health, Link};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// For streams that were opened before word of the draining arrived.
pub const CROSSING: Duration = Duration::from_secs(2);
/// How long a connection waits for a link that is being dialled again.
const REDIALLING: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Linked {
    pub link: Link,
    /// A relay's pod, or a gateway's host.
    pub peer: Arc<str>,
    pub path: Path,
}

impl Linked {
    pub fn is_usable(&self) -> bool {
        self.link.health() <= Health::Draining
    }
}

#[derive(Default)]
pub struct Table {
    pub all: Vec<Linked>,
    pub draining: bool,
    /// What links that have ended sent and received.
    past: (u64, u64),
}

impl Table {
    pub fn traffic(&self) -> (u64, u64) {
        let each = self.all.iter().map(|one| one.link.traffic());
        each.fold(self.past, |sum, (sent, received)| (sum.0 + sent, sum.1 + received))
    }

    pub fn peers(&self) -> BTreeSet<Arc<str>> {
        self.all.iter().filter(|one| one.is_usable()).map(|one| one.peer.clone()).collect()
    }

    pub fn has_live(&self, peer: &str, path: Path) -> bool {
        self.all.iter().any(|one| *one.peer == *peer && one.path == path && one.link.health() == Health::Live)
    }

    /// Any one of the best.
    pub fn best(&self, fits: impl Fn(&Linked) -> bool) -> Option<Linked> {
        let fitting = self.all.iter().filter(|one| one.is_usable() && fits(one));
        fitting.min_by_key(|one| (one.link.health(), one.path, fastrand::u32(..))).cloned()
    }
}

/// Its watchers also hear when the health of a link changes.
#[derive(Default)]
pub struct Links(watch::Sender<Table>);

impl Links {
    pub fn now(&self) -> watch::Ref<'_, Table> {
        self.0.borrow()
    }

    pub fn watch(&self) -> watch::Receiver<Table> {
        self.0.subscribe()
    }

    pub async fn until<T>(&self, look: impl Fn(&Table) -> Option<T>) -> T {
        let mut table = self.watch();
        loop {
            if let Some(found) = look(&table.borrow_and_update()) {
                return found;
            }
            let _ = table.changed().await;
        }
    }

    pub async fn pick(&self, fits: impl Fn(&Linked) -> bool) -> Option<Linked> {
        timeout(REDIALLING, self.until(|table| table.best(&fits))).await.ok()
    }

    pub fn add(self: &Arc<Self>, linked: Linked) {
        self.0.send_modify(|table| {
            if table.draining {
                linked.link.drain();
            }
            table.all.push(linked.clone());
        });
        tokio::spawn(self.clone().follow(linked));
    }

    async fn follow(self: Arc<Self>, Linked { link, peer, path }: Linked) {
        let (mut health, name) = (Health::Live, format!("the {} link with {peer}", path.name()));
        tracing::info!("{name} is up");
        while health != Health::Ended {
            let before = health;
            health = link.until(|now| now != before).await;
            self.0.send_modify(|_| {});
            match (health, link.ending().unwrap_or_default()) {
                (Health::Live, _) => tracing::info!("{name} is back"),
                (Health::Draining, _) => tracing::info!("{name} is draining"),
                (Health::Silent, _) => tracing::warn!("{name} is silent"),
                (Health::Ended, why) if before == Health::Draining => {
                    tracing::info!("{name} has ended: {why}")
                }
                (Health::Ended, why) => tracing::warn!("{name} is lost: {why}"),
            }
        }
        self.0.send_modify(|table| {
            let (sent, received) = link.traffic();
            table.past = (table.past.0 + sent, table.past.1 + received);
            table.all.retain(|one| one.link != link);
        });
    }

    pub fn drain(&self) {
        self.0.send_modify(|table| {
            table.draining = true;
            table.all.iter().for_each(|one| one.link.drain());
        });
    }

    /// Does [`retire`] to each link that is `outdated`.
    pub fn retire(&self, outdated: impl Fn(&Linked) -> bool) {
        self.now().all.iter().filter(|one| outdated(one)).for_each(|one| retire(one.link.clone()));
    }

    pub async fn close(&self) {
        let all: Vec<_> = self.now().all.iter().filter(|one| one.is_usable()).cloned().collect();
        futures::future::join_all(all.iter().map(|one| one.link.close())).await;
    }
}

/// Ends a link that another has replaced, at no cost to its connections.
pub fn retire(link: Link) {
    link.drain();
    tokio::spawn(async move {
        sleep(CROSSING).await;
        link.idle().await;
        link.close().await;
    });
}
