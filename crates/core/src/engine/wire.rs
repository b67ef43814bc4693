//! What goes out to the shell: requests, watches, Events and log lines.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use serde_json::json;

use super::Note;
use crate::api::{Id, Key, Kind, Lane, Level, Output, Request, Side, Timestamp, clip};

pub const TIMEOUT: Duration = Duration::from_secs(30);
const EVENTS_IN_FLIGHT: usize = 2;
/// Beyond this, the oldest Events are dropped. The log still has them.
const EVENTS_QUEUED: usize = 1000;

const SOURCE: &str = "holdfast";

#[derive(Clone, Default, Hash)]
pub struct Wire {
    last_id: u64,
    pub outputs: Vec<Output>,
    events: VecDeque<Note>,
    /// The remote's Events, which yield to our own.
    relayed: VecDeque<(Note, &'static str)>,
    events_in_flight: BTreeSet<Id>,
}

impl Wire {
    pub fn next_id(&mut self) -> Id {
        self.last_id += 1;
        Id(self.last_id)
    }

    /// Has this wire go on from the last number of another. Their requests and watches are then in one order.
    pub fn follow(&mut self, other: &Self) {
        self.last_id = self.last_id.max(other.last_id);
    }

    pub fn send(&mut self, request: Request, lane: Lane, timeout: Duration) -> Id {
        debug_assert!(request.is_conditional(), "{request} could land on another object of that name");
        let id = self.next_id();
        self.outputs.push(Output::Send { id, request, lane, timeout });
        id
    }

    pub fn log(&mut self, level: Level, message: String) {
        self.outputs.push(Output::Log(level, message));
    }

    pub fn tell(&mut self, note: Note) {
        let level = if note.warning { Level::Warning } else { Level::Info };
        self.log(
            level,
            format!("{} {}: {}: {}", note.kind.name(), note.about.key, note.reason, note.message),
        );
        enqueue(&mut self.events, note);
    }

    /// Tools find a pod's Events by their source, so a kubelet's keep it.
    pub fn relay(&mut self, note: Note, is_kubelets: bool) {
        enqueue(&mut self.relayed, (note, if is_kubelets { "kubelet" } else { SOURCE }));
    }

    /// Sends queued Events to home, once each: losing one is harmless.
    pub fn send_events(&mut self, node: &str, time: Timestamp) {
        while self.events_in_flight.len() < EVENTS_IN_FLIGHT
            && let Some((Note { kind, about, warning, reason, message }, source)) =
                self.events.pop_front().map(|note| (note, SOURCE)).or_else(|| self.relayed.pop_front())
        {
            // `kubectl describe node` finds Events by the name in place of the UID, as kubelets write them.
            let (namespace, uid) = match kind {
                Kind::Node => ("default", &about.key.name),
                _ if about.key.namespace.is_empty() => ("default", &about.uid),
                _ => (&*about.key.namespace, &about.uid),
            };
            let event = json!({
                "metadata": {"generateName": format!("{}-", clip(&about.key.name, 50).trim_end_matches('.'))},
                "involvedObject": {
                    "apiVersion": kind.api_version(), "kind": kind.name(), "namespace": about.key.namespace,
                    "name": about.key.name, "uid": uid,
                },
                "type": if warning { "Warning" } else { "Normal" },
                "reason": reason,
                "message": clip(&message, 1024),
                "source": {"component": source, "host": node},
                "firstTimestamp": time.json(), "lastTimestamp": time.json(), "count": 1,
            });
            let request = Request::create(Side::Home, Kind::Event, &Key::new(namespace, ""), event);
            let id = self.send(request, Lane::Work, TIMEOUT);
            self.events_in_flight.insert(id);
        }
    }

    pub fn event_answered(&mut self, id: Id) -> bool {
        self.events_in_flight.remove(&id)
    }
}

fn enqueue<T>(queue: &mut VecDeque<T>, note: T) {
    if queue.len() == EVENTS_QUEUED {
        queue.pop_front();
    }
    queue.push_back(note);
}
