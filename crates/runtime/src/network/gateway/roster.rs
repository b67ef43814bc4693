//! Which relays and capturing gateways there are. While that cannot be seen, the last list stands.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use holdfast_core::api::{Id, Input, Kind, Meta, Query, Side, Start, Watch, WatchEvent, holds, label};
use holdfast_core::naming::installed::COMPONENT;
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::Shell;

const RETRY: Duration = Duration::from_secs(1);
/// A watch can hang for long on a path that is dead, so with no link to show otherwise it is made afresh.
const SUSPICION: Duration = Duration::from_secs(8);

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Roster {
    /// The pods that run and are not leaving, and whether each is Ready.
    pub relays: BTreeMap<Arc<str>, bool>,
    pub capturers: BTreeMap<Arc<str>, bool>,
    pub failure: Option<String>,
}

fn note(roster: &mut Roster, pod: &Value, exists: bool) {
    let meta = Meta::read(pod);
    let pods = match label(pod, COMPONENT) {
        "relay" => &mut roster.relays,
        "capture" => &mut roster.capturers,
        _ => return,
    };
    if exists && !meta.terminating && pod["status"]["phase"] == "Running" {
        pods.insert(meta.key.name, holds(pod, "Ready"));
    } else {
        pods.remove(&meta.key.name);
    }
}

pub async fn follow(shell: Arc<Shell>) {
    loop {
        let (access, (inputs, events)) = (shell.access().await, mpsc::channel(4));
        let wanted = Watch {
            node: None,
            id: Id(0),
            side: Side::Remote,
            kind: Kind::Pod,
            namespace: access.namespace.clone(),
            query: Query::default().with_label(COMPONENT).into(),
            start: Start::List,
        };
        let unlinked = async {
            sleep(SUSPICION).await;
            shell.end.links.until(|table| table.peers().is_empty().then_some(())).await;
        };
        let outcome = tokio::select! {
            outcome = crate::watch::follow(&access.remote, None, &wanted, &inputs) => outcome,
            () = take(events, &shell.roster) => Ok(()),
            () = unlinked => Ok(()),
        };
        if let Err(failure) = outcome {
            let why = failure.to_string();
            if shell.roster.borrow().failure.as_ref() != Some(&why) {
                tracing::warn!(
                    "cannot list the relays in the remote's namespace {}: {why:?}",
                    access.namespace
                );
                shell.roster.send_modify(|roster| roster.failure = Some(why));
            }
            sleep(RETRY).await;
        }
    }
}

async fn take(mut events: mpsc::Receiver<Input>, roster: &watch::Sender<Roster>) {
    let mut now = Roster::default();
    while let Some(Input::Watch { event, .. }) = events.recv().await {
        match &event {
            WatchEvent::Listed(pod) | WatchEvent::Changed(pod) => note(&mut now, pod, true),
            WatchEvent::Removed(pod) => note(&mut now, pod, false),
            _ => {}
        }
        if !matches!(event, WatchEvent::Listed(_)) {
            roster.send_if_modified(|before| std::mem::replace(before, now.clone()) != now);
        }
    }
}
