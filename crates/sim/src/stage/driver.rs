//! The cloud and the guests, as an agent reaches them.

use std::sync::Arc;

use holdfast_core::api::{Cause, Failure, Instant, Key, Kind, Outcome, Side, fingerprint, marks};
use holdfast_core::guest::protocol::{Marks, Order, Rejection, pod_of};
use holdfast_core::model::fleet::catalogue::{Catalogue, Type};
use holdfast_core::model::fleet::{Launch, Machine, State};
use serde_json::{Value, from_value, json};

use super::{Stage, disks};
use crate::cloud::host::{Container, Host};
use crate::cloud::{Instance, TYPES};
use crate::promises::Promise;
use crate::server::{Call, Op};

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
    let spec = json!({"unheard": unheard, "schedulingGates": (ledger["allowed"] != true).then_some([marks::GATE]), "marks": [deleted, annotations], "doomed": machine.notice.is_some()});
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
            let id = stage.cloud.at(key).filter(|it| it.is_reachable()).map(|it| it.machine.id.clone());
            let said = id.and_then(|id| match op {
                Op::Patch(_, order) | Op::Delete(order) => change(stage, &id, Some(seat), |it| {
                    it.host.obey(from_value::<Order>(order.clone()).ok()?)
                })?,
                _ => stage.cloud.instances[&id].host.report().cloned().map(Ok),
            });
            let refusal = |why| {
                if why == Rejection::Stale { Failure::Conflict } else { Failure::refused("malformed") }
            };
            said.ok_or_else(unknown).and_then(|said| said.map(|report| json!(report)).map_err(refusal))
        }
        _ if stage.cloud.is_down => Err(unknown()),
        (Kind::Namespace, _) => Ok(json!({"items": [{"metadata": {"uid": "cloud"}}]})),
        (Kind::Disk, _) => disks::serve(stage, key, op),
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
        (_, Op::Patch(_, tags)) => {
            let tags = from_value::<Marks>(tags.clone()).unwrap_or_default();
            known.map(|_| json!(change(stage, &key.name, Some(seat), |it| it.machine.tags.extend(tags))))
        }
        (_, Op::Delete(_)) => {
            let end = |it: &mut Instance| it.machine.state = it.machine.state.max(State::Terminating);
            known.map(|_| json!(change(stage, &key.name, Some(seat), end)))
        }
        _ => known.map(|machine| json!(machine)),
    };
    Some(answer.map(Arc::new))
}

pub(crate) fn launch(stage: &mut Stage, launch: Launch) -> Result<Machine, Failure> {
    let cloud = &mut stage.cloud;
    match cloud.instances.values().find(|instance| instance.launch.token == launch.token) {
        Some(instance) if instance.launch == launch => return Ok(instance.machine.clone()),
        Some(_) => return Err(Cause::TokenSpent.refuses("the token is spent")),
        None if cloud.is_short && launch.shape.kind == TYPES[0] => {
            return Err(Cause::OutOfRoom.refuses("there is no capacity"));
        }
        None => {}
    }
    let number = cloud.instances.len() as u32 + 1;
    let (id, addresses): (Arc<str>, _) =
        (format!("m{number}").into(), Some([0, 1].map(|own| (2 * number + own).into())));
    let (kind, tags) = (launch.shape.kind.clone(), launch.tags.clone());
    let machine = Machine {
        kind,
        addresses,
        tags,
        subnet: launch.shape.subnet.clone(),
        ..Machine::new(&id, State::Pending)
    };
    let (history, host, hidden): (_, Host, _) = Default::default();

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
