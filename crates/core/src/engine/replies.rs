//! What becomes of a reply: evidence for its subject's next turn, or a setback.

use std::sync::Arc;
use std::time::Duration;

use super::{Engine, Reading, Setback, Subject, Urgency, slots};
use crate::api::{Action, Failure, Id, Instant, Kind, Level, Outcome, Side};

/// After this many writes in a row on a stale picture, the cache itself is suspect.
const STALE_LIMIT: u32 = 8;

/// What a reply was for, so that the owner can keep its caches current.
pub struct Answered {
    pub side: Side,
    pub kind: Kind,
    pub namespace: Arc<str>,
    pub name: Arc<str>,

    pub action: Action,
    /// Since its subject first had news to act on.
    pub waited: Duration,
    pub cache_suspect: bool,
}

impl Answered {
    /// Whether a successful reply is the whole object, as it now is.
    pub fn is_object(&self) -> bool {
        !matches!(self.action, Action::Delete | Action::Evict | Action::List | Action::Bind)
    }
}

impl<S: Subject> Engine<S> {
    /// Takes a reply, if it is to a request of the engine's.
    pub fn reply(&mut self, now: Instant, id: Id, outcome: &Outcome) -> Option<Answered> {
        if let Some(note) = self.unanswered.remove(&id).flatten().filter(|_| outcome.is_ok()) {
            self.wire.tell(*note);
        }
        let flight = self.flights.remove(&id)?;
        let (side, kind, verb) = flight.purpose;
        if let Some(namespace) = flight.subject.share() {
            self.slots.free(flight.purpose, namespace, flight.sent);
            self.slots.answered(flight.purpose, now, now - flight.sent, outcome);
        }
        let task = self.tasks.entry(flight.subject.clone()).or_default();
        task.flight = None;
        let waited = now - task.stirred.unwrap_or(flight.sent);
        task.stirred.take_if(|_| outcome.is_ok() && !flight.read);
        let memory = &mut task.memory;
        let (purpose, part, request) = (flight.purpose, flight.part, flight.request);
        // Only a part that was turned down has a fate of its own.
        let is_alike =
            |one: &mut Setback| one.purpose == purpose && (one.part == part || !one.is_turned_down());
        let earlier = memory.setbacks.extract_if(.., is_alike).last();
        let mut cache_suspect = false;
        match outcome {
            Err(failure) if !(verb == Action::Get && *failure == Failure::NotFound) => {
                let (premise, earlier) =
                    (flight.premise, earlier.filter(|setback| setback.bears_on(flight.premise)));
                let count = earlier.map_or(0, |setback| setback.count).saturating_add(1);
                let hung = slots::hung(now - flight.sent, outcome);
                let mut setback = Setback {
                    purpose,
                    part,
                    request,
                    premise,
                    failure: failure.clone(),
                    count,
                    until: now,
                    hung,
                };
                setback.until = now + pause(&setback, flight.request);
                cache_suspect =
                    count == STALE_LIMIT && setback.is_stale() && verb != Action::Create && !flight.read;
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
            }
        }
        self.wake(flight.subject, Urgency::Next);

        Some(Answered {
            side,
            kind,
            namespace: flight.key.namespace,
            name: flight.key.name,

            action: verb,
            waited,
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
