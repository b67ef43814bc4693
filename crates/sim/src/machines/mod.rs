//! A model cloud, whose answers lag behind the truth. Each claimed machine is also shown as a pod on the stage's
//! remote, which no core reads, so that the checkers of twins judge machines too.

pub mod checks;
pub mod host;
pub mod mishaps;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use holdfast_core::api::{Failure, Kind, Outcome, Side};
use holdfast_core::guest::protocol::{Marks, Order, Rejection, pod_of};
use holdfast_core::json::fingerprint;
use holdfast_core::machines::catalogue::{Catalogue, Type};
use holdfast_core::machines::{Driver, Launch, Machine, Settings, State, Warm};
use holdfast_core::marks;
use holdfast_core::object::Key;
use holdfast_core::time::Instant;
use serde_json::{Value, from_value, json};

use crate::promises::Promise;
use crate::server::{Call, Op};
use crate::stage::Stage;
use host::{Container, Host, Skip};

/// No answer is staler than this.
pub const SETTLE: Duration = Duration::from_secs(6);
const TYPES: [&str; 2] = ["small", "large"];

pub fn settings(cap: usize, warm: usize) -> Settings {
    Settings {
        cap,
        pool: vec![Warm { kind: None, spot: false, count: warm }],
        prices: TYPES.into_iter().map(Into::into).zip(1..).collect(),
        settle: SETTLE,
        pace: Duration::from_millis(200),
        linger: Duration::from_secs(3),
        ..Settings::new(Driver::Ec2)
    }
}

#[derive(Clone, Hash)]
pub struct Instance {
    pub machine: Machine,
    launch: Launch,
    /// What it has been, and since when.
    history: Vec<(Instant, Machine)>,
    pub host: Host,
    /// Until then the driver denies knowing it.
    hidden: Instant,
    /// Whether all packets to its guest vanish.
    pub silent: bool,
    /// Whether it may have a move to make.
    stirred: bool,
    was_condemned: bool,
}

impl Instance {
    pub fn marks(&self) -> Option<&Marks> {
        [Some(&self.machine.tags), self.host.said.claim.as_ref()]
            .into_iter()
            .flatten()
            .find(|marks| pod_of(marks).is_some())
    }

    pub fn is_billed(&self) -> bool {
        self.machine.state < State::Terminating
    }

    fn is_reachable(&self) -> bool {
        self.machine.state == State::Running && !self.silent
    }
}

#[derive(Clone, Default, Hash)]
pub struct Cloud {
    pub instances: BTreeMap<Arc<str>, Instance>,
    pub lag: Duration,
    /// Whether the cheapest type has run out, and whether the driver's API is down.
    pub is_short: bool,
    pub is_down: bool,
    pub skips: Option<Skip>,
}

impl Cloud {
    fn shown(&self, now: Instant) -> impl Iterator<Item = &Machine> {
        let visible = self.instances.values().filter(move |instance| instance.hidden <= now);
        visible
            .filter_map(move |instance| instance.history.iter().rev().find(|(at, _)| *at + self.lag <= now))
            .map(|(_, machine)| machine)
    }

    pub fn at(&self, guest: &Key) -> Option<&Instance> {
        self.instances.values().find(|instance| instance.machine.guest().as_ref() == Some(guest))
    }

    /// Whether this is a question that gets no answer yet.
    pub fn holds(&self, call: &Call) -> bool {
        let (Kind::Guest, Op::List(query)) = (call.kind, &call.op) else { return false };
        let is_known =
            |sequence: u64| query.field.as_ref().is_some_and(|(_, after)| after.parse() == Ok(sequence));
        self.at(&call.key).is_some_and(|it| {
            it.silent || (it.is_reachable() && it.host.report().is_some_and(|said| is_known(said.sequence)))
        })
    }

    pub fn due(&self) -> impl Iterator<Item = &Arc<str>> {
        self.instances.iter().filter(|(_, instance)| instance.stirred).map(|(id, _)| id)
    }
}

/// Changes a machine, and shows the change to the checkers. `seat` made it, if a core did.
pub fn change<T>(
    stage: &mut Stage,
    id: &str,
    seat: Option<usize>,
    change: impl FnOnce(&mut Instance) -> T,
) -> Option<T> {
    let (now, instance) = (stage.now, stage.cloud.instances.get_mut(id)?);
    let (before, was_warm) = (fingerprint(&(&instance.machine, &instance.host)), instance.marks().is_none());
    let result = change(instance);
    if matches!(instance.machine.state, State::Stopped | State::Gone) && instance.host.runs() {
        instance.host.reboot();
    }
    if instance.history.last().is_none_or(|(_, last)| *last != instance.machine) {
        instance.history.push((now, instance.machine.clone()));
    }
    let has_changed = before != fingerprint(&(&instance.machine, &instance.host));
    instance.stirred |= has_changed;
    let is_foreign = instance.machine.tag(marks::NODE) != &*stage.config.node;
    let theft = (has_changed && is_foreign && seat.is_some())
        .then_some((Promise::OwnObjectsOnly, "it is not this agent's"));
    let pods = [Some(&instance.machine.tags), instance.host.said.claim.as_ref()].map(|marks| pod_of(marks?));
    let reuse = (!was_warm && matches!(pods, [Some(tagged), Some(claimed)] if tagged != claimed))
        .then_some((Promise::AtMostOnce, "two pods have it"));
    if let Some((promise, why)) = instance.host.broken.or(theft).or(reuse) {
        stage.truth.broken(promise, format!("machine {id}: {why}"));
    }
    stage.stirred = true;
    if let Some((key, twin)) = as_twin(instance) {
        let (is_gone, old) = (instance.machine.state == State::Gone, stage.remote.get(Kind::Pod, &key));
        if old
            .map_or(!is_gone, |old| is_gone || ["spec", "status"].iter().any(|part| old[part] != twin[part]))
        {
            stage.remote.commit(Kind::Pod, &key, twin, is_gone);
            stage.publish(Side::Remote, seat);
        }
    }
    Some(result)
}

fn as_twin(instance: &Instance) -> Option<(Key, Value)> {
    let (Instance { machine, host, .. }, pod) = (instance, instance.marks()?);
    let ledger: Value = serde_json::from_str(host.ledger.as_deref().unwrap_or("")).unwrap_or_default();
    let is_over = matches!(machine.state, State::Stopped | State::Gone) || !ledger["result"].is_null();
    let phase = match host.container {
        _ if ledger["result"]["phase"] == "Succeeded" => "Succeeded",
        Container::Ended(0) => "Succeeded",
        Container::Running | Container::Stopping => "Running",
        Container::None if !is_over => "Pending",
        _ => "Failed",
    };
    let deleted = (!ledger["stop"].is_null() || machine.state >= State::Terminating).then_some("yes");
    let labels = json!({marks::HOME: machine.tag(marks::HOME), marks::NODE: machine.tag(marks::NODE), marks::POD_UID: pod_of(pod)});
    let annotations = json!({marks::VERDICT: instance.was_condemned.then_some("delete")});
    let metadata = json!({"uid": machine.id, "labels": labels, "annotations": annotations, "deletionTimestamp": deleted});
    let unheard = instance.silent && pod_of(&machine.tags).is_none();
    let spec = json!({"unheard": unheard, "schedulingGates": (ledger["allowed"] != true).then_some([marks::GATE]), "marks": [deleted, annotations]});
    Some((
        Key::global(machine.id.clone()),
        json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}}),
    ))
}

/// Lets a machine make its next move.
pub fn advance(stage: &mut Stage, id: &str) {
    let now = stage.now;
    change(stage, id, None, |instance| {
        instance.stirred = false;
        match instance.machine.state {
            State::Pending => instance.machine.state = State::Running,
            State::Running => drop(instance.host.advance(Instant(now.0 / 2000 * 2000))),
            State::Terminating => instance.machine.state = State::Gone,
            State::Stopped | State::Gone => {}
        }
    });
}

/// Nothing for a call that the stage's remote answers.
pub fn serve(stage: &mut Stage, seat: usize, Call { side, kind, key, op }: &Call) -> Option<Outcome> {
    stage.config.machines.as_ref().filter(|_| *side == Side::Remote)?;
    let (now, unknown) = (stage.now, || Failure::Unknown("no answer".into()));
    let known =
        stage.cloud.shown(now).find(|machine| machine.id == key.name).cloned().ok_or(Failure::NotFound);
    let answer = match (kind, op) {
        (Kind::Guest, _) => {
            let id = stage
                .cloud
                .at(key)
                .filter(|instance| instance.is_reachable())
                .map(|instance| instance.machine.id.clone());
            let said = id.and_then(|id| match op {
                Op::Patch(_, order) | Op::Delete(order) => change(stage, &id, Some(seat), |it| {
                    it.host.obey(from_value::<Order>(order.clone()).ok()?)
                })?,
                _ => stage.cloud.instances[&id].host.report().cloned().map(Ok),
            });
            let refusal = |why| {
                if why == Rejection::Stale { Failure::Conflict } else { Failure::Refused("malformed".into()) }
            };
            said.ok_or_else(unknown).and_then(|said| said.map(|report| json!(report)).map_err(refusal))
        }
        _ if stage.cloud.is_down => Err(unknown()),
        (Kind::Namespace, _) => Ok(json!({"items": [{"metadata": {"uid": "cloud"}}]})),
        (Kind::MachineType, _) => {
            let kind = |name: &str| Type {
                name: name.into(),
                cpus: 2,
                memory: 1024,
                architecture: "amd64".into(),
                ..Type::default()
            };
            Ok(json!(Catalogue {
                types: TYPES.map(kind).into(),
                images: vec![("amd64".into(), "image".into())]
            }))
        }
        (_, Op::List(_)) => Ok(json!(stage.cloud.shown(now).collect::<Vec<_>>())),
        (_, Op::Create(body)) => launch(stage, from_value(body.clone()).ok()?).map(|machine| json!(machine)),
        (_, Op::Patch(_, tags)) => known.map(|_| {
            json!(change(stage, &key.name, Some(seat), |it| it
                .machine
                .tags
                .extend(from_value::<Marks>(tags.clone()).unwrap_or_default())))
        }),
        (_, Op::Delete(_)) => known.map(|_| {
            json!(change(stage, &key.name, Some(seat), |it| it.machine.state =
                it.machine.state.max(State::Terminating)))
        }),
        _ => known.map(|machine| json!(machine)),
    };
    Some(answer.map(Arc::new))
}

fn launch(stage: &mut Stage, launch: Launch) -> Result<Machine, Failure> {
    let cloud = &mut stage.cloud;
    match cloud.instances.values().find(|instance| instance.launch.token == launch.token) {
        Some(instance) if instance.launch == launch => return Ok(instance.machine.clone()),
        Some(_) => return Err(Failure::Refused("IdempotentParameterMismatch: ".into())),
        None if cloud.is_short && launch.shape.kind == TYPES[0] => {
            return Err(Failure::Refused("InsufficientInstanceCapacity: ".into()));
        }
        None => {}
    }
    let number = cloud.instances.len() as u32 + 1;
    let (id, addresses): (Arc<str>, _) =
        (format!("m{number}").into(), Some([0, 1].map(|own| (2 * number + own).into())));
    let (kind, tags) = (launch.shape.kind.clone(), launch.tags.clone());
    let machine =
        Machine { id: id.clone(), state: State::Pending, kind, addresses, interrupted: false, tags };
    let (history, mut host, hidden): (_, Host, _) = Default::default();
    host.skips = cloud.skips;
    let instance = Instance {
        machine: machine.clone(),
        launch,
        history,
        host,
        hidden,
        silent: false,
        stirred: true,
        was_condemned: false,
    };
    cloud.instances.insert(id.clone(), instance);
    change(stage, &id, None, |_| ());
    Ok(machine)
}
