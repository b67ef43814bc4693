//! A gateway for machines. It dials each pod's guest, and captures nothing, since home reaches those pods by its routes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use holdfast_core::api::Key;
use holdfast_core::network::report::Path;
use holdfast_core::network::{Beyond, Caller, Gateway, OUTPOST_PORT, Opening, ToHome};
use holdfast_net::{Health, Link, tcp};
use tokio::net::TcpListener;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use super::dial::{PATIENCE, redial};
use super::homeward;
use crate::Connection;
use crate::machines::link_keys::LinkRoot;
use crate::network::end::{End, serve};
use crate::network::links::Linked;
use crate::network::run_until_drained;

struct Shell {
    host: String,
    end: Arc<End<Gateway>>,
    root: LinkRoot,
}

/// `secret` holds the links' key. Runs until `stop` has resolved and its connections have ended.
pub async fn run(
    (node, host): (&str, String),
    secret: &Key,
    home: Arc<Connection>,
    monitor: Option<TcpListener>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let root = LinkRoot::fill_in(&home, secret).await?;
    let core = Gateway::new(node, &host, Beyond::Machines);
    let (end, mut tasks) = End::start(core, Gateway::is_ready, Gateway::edition, Some(home));
    tasks.spawn(Arc::new(Shell { host, end: end.clone(), root }).follow_pods());
    run_until_drained(&end, tasks, monitor, stop).await
}

impl Shell {
    async fn follow_pods(self: Arc<Self>) {
        let (mut progress, mut tasks) = (self.end.progress.clone(), JoinSet::new());
        let mut kept = BTreeMap::<(Caller, IpAddr), AbortHandle>::new();
        let _ = progress.wait_for(|progress| progress.ready).await;
        while let Some(pods) = self.end.ask(|core, _| core.callers()).await {
            for ((caller, _), task) in kept.extract_if(.., |pod, _| !pods.contains(pod)) {
                task.abort();
                self.end.links.retire(|one| one.peer == caller.uid);
            }
            for pod in pods {
                kept.entry(pod.clone()).or_insert_with(|| tasks.spawn(self.clone().keep(pod)));
            }
            while tasks.try_join_next().is_some() {}
            let _ = progress.changed().await;
        }
    }

    async fn keep(self: Arc<Self>, (caller, address): (Caller, IpAddr)) {
        let (shell, caller, has_complained) = (&self, &caller, &std::sync::atomic::AtomicBool::new(false));
        redial(|| async move {
            let outcome = timeout(PATIENCE, shell.dial(caller, address)).await.context("no answer").flatten();
            let has_complained = has_complained.swap(outcome.is_err(), std::sync::atomic::Ordering::Relaxed);
            let complain = |error: &anyhow::Error| {
                if !has_complained {
                    tracing::warn!("no link with the machine of pod {} at {address}: {error:#}", caller.pod);
                }
            };
            outcome.inspect_err(complain).ok()
        })
        .await
    }

    async fn dial(self: &Arc<Self>, caller: &Caller, address: IpAddr) -> Result<Link> {
        let socket = tcp::connect((address, OUTPOST_PORT)).await?;
        let (identity, name) = (self.root.towards(&caller.uid)?, Path::Direct.with_host(&self.host));
        let (link, arrivals) = Link::dial(socket, &identity, &name, self.end.budget.clone()).await?;
        self.end.links.retire(|one| one.peer == caller.uid && one.link.health() != Health::Ended);
        self.end.links.add(Linked { link: link.clone(), peer: caller.uid.clone(), path: Path::Direct });
        let (shell, caller) = (self.clone(), caller.clone());
        tokio::spawn(serve(arrivals, move |stream, opening| {
            // The link's key says who calls, whatever the guest may claim.
            let opening = match opening {
                Opening::Home(asked) => Opening::Home(ToHome { caller: caller.clone(), ..asked }),
                other => other,
            };
            let shell = shell.clone();
            async move { homeward::serve(&shell.end, None, stream, opening).await }
        }));
        Ok(link)
    }
}
