//! What becomes of a reply: evidence for its subject's next turn, or a setback.

use std::sync::Arc;
use std::time::Duration;

use super::turn::{Reading, Setback};
use super::{Engine, Subject, Urgency, slots};
use crate::api::{Failure, Kind, Outcome, Side};
use crate::io::{Id, Level};
use crate::time::Instant;

/// After this many writes in a row on a stale picture, the cache itself is suspect.
const STALE_LIMIT: u32 = 8;

/// What a reply was for, so that the owner can keep its caches current.
pub struct Answered {
    pub side: Side,
    pub kind: Kind,
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    /// Whether a successful reply is the whole object, as it now is.
    pub one_object: bool,
    pub created: bool,
    pub cache_suspect: bool,
}

impl<S: Subject> Engine<S> {
    /// Takes a reply, if it is to a request of the engine's.
    pub fn reply(&mut self, now: Instant, id: Id, outcome: &Outcome) -> Option<Answered> {
        let flight = self.flights.remove(&id)?;
        let (side, kind, verb) = flight.purpose;
        if let Some(namespace) = flight.subject.share() {
            self.slots.free(flight.purpose, namespace, flight.sent);
            self.slots.answered(flight.purpose, now - flight.sent, outcome);
        }
        let task = self.tasks.entry(flight.subject.clone()).or_default();
        task.flight = None;
        let memory = &mut task.memory;
        let (purpose, part, request) = (flight.purpose, flight.part, flight.request);
        // Only a part that was turned down has a fate of its own.
        let is_alike =
            |one: &mut Setback| one.purpose == purpose && (one.part == part || !one.is_turned_down());
        let earlier = memory.setbacks.extract_if(.., is_alike).last();
        let mut cache_suspect = false;
        match outcome {
            Err(failure) if !(verb == "get" && *failure == Failure::NotFound) => {
                let count = earlier.map_or(0, |setback| setback.count).saturating_add(1);
                let hung = slots::hung(now - flight.sent, outcome);
                let mut setback =
                    Setback { purpose, part, request, failure: failure.clone(), count, until: now, hung };
                if !(setback.is_stale() && task.changed) {
                    setback.until = now + pause(&setback, flight.request);
                }
                cache_suspect =
                    count == STALE_LIMIT && setback.is_stale() && verb != "create" && !flight.read;
                let loud = !setback.is_stale() && count >= 4 && count.is_power_of_two();
                let message = format!("cannot {verb} {side} {} {}: {failure}", kind.name(), flight.key);
                self.wire.log(if loud { Level::Warning } else { Level::Debug }, message);
                memory.setbacks.push(setback);
                memory.readings.clear();
            }
            _ if flight.evidence => {
                memory.readings.push(Reading {
                    request: flight.request,
                    sent: flight.sent,
                    answer: outcome.clone().ok(),
                });
            }
            _ if flight.read => {}
            _ => {
                // After a restore, the very same write can be due again.
                memory.last_write = Some(flight.request).filter(|_| !task.changed);
                // Our own write at home says nothing new about what was read.
                if side == Side::Remote {
                    memory.readings.clear();
                }
                flight.note.into_iter().for_each(|note| self.wire.tell(*note));
            }
        }
        self.wake(flight.subject, Urgency::Next);
        let one_object = !matches!(verb, "delete" | "evict" | "list" | "bind");
        Some(Answered {
            side,
            kind,
            namespace: flight.key.namespace,
            name: flight.key.name,
            one_object,
            created: verb == "create",
            cache_suspect,
        })
    }
}

/// Doubles with each failure. The request's digest spreads the retries of different subjects.
fn pause(setback: &Setback, spread: u64) -> Duration {
    let most = match setback.failure {
        Failure::Refused(_) => 60_000,
        _ if setback.is_stale() => 5_000,
        _ => 8_000,
    };
    let millis = (50u64 << setback.count.min(16)).min(most);
    let pause = Duration::from_millis(millis - spread % (millis / 4));
    if let Failure::Throttled(asked) = setback.failure { pause.max(asked) } else { pause }
}
