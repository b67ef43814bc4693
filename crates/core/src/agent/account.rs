//! What the shell may ask of a running agent. Nothing here changes it.

use serde_json::Value;

use super::Agent;
use crate::api::Verb;
use crate::engine::Halt;
use crate::json::Json;
use crate::link::State;
use crate::machines::fleet::Entry;
use crate::object::{HomePod, Key};
use crate::report::{Explanation, Report, count_states};
use crate::time::Instant;
use crate::world::{Subject, Supply};
use crate::{lifecycle, marks, orphans, steering, storage};

impl Agent {
    /// Whether it could take over, and steer pods. That needs no link to the remote, whose outage must
    /// not hold up an upgrade.
    pub fn is_ready(&self) -> bool {
        let world = &self.world;
        world.node.loaded().and(world.pods.loaded()).and(world.policies_loaded()).is_ok()
    }

    pub fn admit(&self, review: &Value) -> Value {
        steering::admit(&self.world, review)
    }

    pub fn summary(&self, now: Instant) -> Report {
        let world = &self.world;
        let counted = world.pods.loaded().and(world.twins.loaded()).is_ok();
        let in_use = |home: &Key| world.pods.last_known(home).is_some_and(|pod| !pod.phase.is_final());
        let tokens = world
            .secrets
            .values()
            .filter(|copy| in_use(&copy.owner.home))
            .filter_map(|copy| Some(copy.minted.as_ref()?.expires.0));
        let held =
            world.fleet.entries().filter_map(|entry| entry.guest()).flat_map(|(_, said)| said.held.values());
        let tokens = tokens.chain(held.filter_map(|stamp| Some(stamp.tokens?.1)));
        Report {
            version: env!("CARGO_PKG_VERSION").into(),
            leading: self.leads(now),
            home_up: world.home.link.is_up(),
            remote_up: world.remote.link.is_up(),
            pods: count_states(world.pods.values().map(|pod| &**pod)),
            twins: counted.then(|| world.twins.values().len()),
            orphans: counted.then(|| orphans::all(world).count()),
            brake: world.orphans.brake(world).map(Into::into),
            backlog: self.engine.backlog(),
            token_expiry: tokens.min().map(|millis| millis / 1000),
            ..Report::default()
        }
    }

    /// Runs the pod's own decision, and tells what comes of it in place of doing it.
    pub fn explain(&self, now: Instant, key: &Key) -> Option<Explanation> {
        let (world, pod) = (&self.world, self.world.pods.last_known(key)?);
        let mut told = Explanation::of(pod, &world.config.node);
        told.known = self.knowledge(pod).into_iter().collect();
        let mut turn = self.engine.rehearsal(&Subject::Pod(key.clone()), now);
        told.next = match lifecycle::decide(world, &mut turn, key) {
            _ if self.disconnected => "nothing: `holdfast unpeer` has disconnected the node".into(),
            Err(Halt::Send(request, note)) => {
                if let Verb::Delete(deletion) = &request.verb {
                    told.why.push(deletion.reason().to_string());
                }
                turn.notes.extend(note.map(|note| *note));
                request.to_string()
            }
            Err(Halt::Wait) => match turn.next_turn() {
                Some(moment) => format!("wait, and decide again in {}s", (moment - now).as_secs()),
                None => "wait for a change".into(),
            },
            Ok(()) => "nothing".into(),
        };
        let status = pod.status.unpack();
        told.why.extend(
            status["conditions"].item("type", marks::POD_REACHABLE)["message"].as_str().map(Into::into),
        );
        let notes = turn.notes.iter().map(|note| format!("{}: {}", note.reason, note.message));
        for reason in notes.chain(turn.setbacks()) {
            if !told.why.contains(&reason) {
                told.why.push(reason);
            }
        }
        if told.why.is_empty() {
            told.why.push(self.plain_reason(pod).into());
        }
        Some(told)
    }

    /// For a decision that had nothing to say.
    fn plain_reason(&self, pod: &HomePod) -> &'static str {
        match self.world.remote_id().and(self.world.twins_of(pod)) {
            _ if pod.handed_over => "its twin was handed over to the remote",
            Err(_) => "the state of its twin is not known, and nothing is decided on that",
            _ if pod.meta.terminating => "it is removed once its twin is known to be gone",
            _ if pod.phase.is_final() => "it has finished; its twin stays for its logs",
            Ok(twins) if twins.is_empty() => "its twin is made once all that it needs is on the remote",
            Ok(_) if self.machine(pod).is_some_and(Entry::is_blind) => {
                "its machine gives no status, so it is held; check the way to its guest, and the machine's logs"
            }
            Ok(_) => "it has its twin, and shows that twin's status",
        }
    }

    fn machine(&self, pod: &HomePod) -> Option<&Entry> {
        self.world.fleet.get(pod.record()?.uid.as_ref()?)
    }

    fn knowledge(&self, pod: &HomePod) -> Vec<(String, String)> {
        let world = &self.world;
        let link = match &world.remote.link.state {
            State::Up => "up".into(),
            State::Unknown => "not known yet".into(),
            State::Down { why, .. } => format!("down: {why}"),
        };
        let twins = match world.twins_of(pod) {
            Err(_) => "unknown".into(),
            Ok(twins) if twins.is_empty() => "absent".into(),
            Ok(twins) => {
                let each = twins.iter().map(|twin| {
                    let phase = if twin.meta.terminating {
                        "Terminating".into()
                    } else {
                        format!("{:?}", twin.phase)
                    };
                    let unplaced = if twin.gates.is_some() { "gated" } else { "on no node yet" };
                    format!(
                        "{} is {phase}, {}",
                        twin.meta.key,
                        twin.node.as_ref().map_or(unplaced.into(), |node| format!("on {node}"))
                    )
                });
                each.collect::<Vec<_>>().join("; ")
            }
        };
        let delivery = pod.is_placed().then(|| Subject::Delivery(pod.meta.key.clone()));
        let dependencies =
            Subject::dependencies(pod).chain(storage::prerequisites(world, pod)).chain(delivery);
        let dependencies = dependencies.filter_map(|subject| {
            let name = match &subject {
                Subject::Delivery(_) if world.config.machines.is_some() => "files and variables".into(),
                _ if world.config.machines.is_some() => return None,
                Subject::Place(name) => format!("namespace {name}"),
                Subject::Copy(id) => {
                    format!("{} {}", id.source.kind().name(), id.source.remote_name(&id.home.name))
                }
                Subject::Volume(name) => format!("volume {name}"),
                _ => return None,
            };
            let state = match world.supply.get(&subject) {
                Some(Supply::Ready) => "ready".into(),
                Some(Supply::Missing { kept: true }) => "missing at home; its copy is kept".into(),
                Some(Supply::Missing { kept: false }) => "missing at home".into(),
                Some(Supply::Blocked(why)) => format!("blocked: {why}"),
                Some(Supply::Unused) | None => "unknown".into(),
            };
            Some((name, state))
        });
        let guest = self.machine(pod).map(|entry| {
            let state = if entry.is_blind() { "gives no status" } else { "answers" };
            ("guest".into(), format!("{state}, on machine {} of type {}", entry.id(), entry.machine.kind))
        });
        [("link".into(), link), ("twin".into(), twins)].into_iter().chain(guest).chain(dependencies).collect()
    }
}
