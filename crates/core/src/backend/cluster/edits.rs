//! Carries edits of a running pod over to its twin. One that the remote refuses holds up no other.

use serde_json::{Value, json};

use crate::api::{Failure, Json, Kind, Meta, Patch, Request, Side, marks};
use crate::engine::{Flow, Halt};
use crate::model::{Class, CopyId, Dependency, OnCluster, Supply, Twin};
use crate::pod::{Life, SETTLING, Status};
use crate::spec::{Need, security};
use crate::supply::{aliases, egress, namespaces};
use crate::translate::{edits, readiness};

pub fn follow_edits(world: &OnCluster, life: &mut Life, status: &Status, twin: &Twin) -> Flow {
    // The twin may have been made by a process that knew of a Service before this one does.
    if let Some(name) = aliases::stale_alias(world, twin).filter(|_| life.turn.held_for(&"alias", SETTLING)) {
        let message = format!(
            "in this pod, {name} leads to an address that the Service no longer has; replace the pod"
        );
        life.turn.tell(life.warning("StaleAlias", message));
    }
    let (spec, now) = (&status.outline, world.time(life.turn));
    if let Some(request) = readiness::follow(twin, status.closed_gate().is_none(), now) {
        life.turn.attempt(request, None)?;
    }
    // The keeper goes by the mark alone.
    if twin.keepable && life.pod.class != Class::Movable {
        annotate(life, &twin.meta, marks::CLASS, life.pod.class.name())?;
    }
    egress::relabel(world, life.turn, life.pod, twin)?;
    if let Some(changes) = edits::changes(life.pod, spec, twin) {
        patch(life, twin, Patch::Strategic, changes)?;
    }
    resize(life, spec, twin)?;
    let mut flow = Ok(());
    for container in edits::new_ephemerals(life.pod, spec, twin) {
        match add_ephemeral(world, life, container, twin) {
            Ok(()) => {}
            Err(Halt::Wait) => flow = Err(Halt::Wait),
            send => return send,
        }
    }
    flow
}

/// Each goes by itself, since it can never be taken out of the pod again.
fn add_ephemeral(world: &OnCluster, life: &mut Life, container: &Value, twin: &Twin) -> Flow {
    let (mut patch, needs) = edits::ephemeral(world.config, life.pod, container);
    if let Some(why) = security::refusal(world.config, &patch["spec"]) {
        return end_ephemeral(life, container, "NotOffloaded", why);
    }
    // A new container must not find an object of the remote's own under a name that it refers to.
    for Need { source, name, .. } in needs {
        let (home, place) = (life.pod.meta.key.sibling(name), twin.meta.key.namespace.clone());
        let dependency = Dependency::Copy(CopyId { source, home, place });
        if let Supply::Blocked(why) = world.supply(&dependency).ok_or(Halt::Wait)? {
            life.turn.tell(life.warning("AwaitingDependency", why));
            return Err(Halt::Wait);
        }
    }
    let both = (&life.pod.meta.key.namespace, &twin.meta.key.namespace);
    namespaces::reassign(world, life.turn, both, patch.slot("spec"))?;
    let request = Request::patch(Side::Remote, Kind::Pod, &twin.meta, Patch::Ephemeral, patch);
    let failure = life.turn.offer(&container["name"], request, None)?;
    let why = format!("cannot add ephemeral container {} to the twin: {failure}", container["name"]);
    if matches!(failure, Failure::Refused(_)) {
        return end_ephemeral(life, container, "RemoteRefused", why);
    }
    life.turn.tell(life.warning("RemoteRefused", why));
    Ok(())
}

/// `kubectl debug` prints the message of a container that waits, and stops waiting for one that has ended.
fn end_ephemeral(life: &mut Life, container: &Value, reason: &'static str, message: String) -> Flow {
    let state = if life.turn.held_for(&("refused", &container["name"]), SETTLING) {
        json!({"terminated": {"exitCode": 128, "reason": reason, "message": message, "startedAt": null, "finishedAt": null}})
    } else {
        json!({"waiting": {"reason": reason, "message": message}})
    };
    life.turn.tell(life.warning(reason, message));
    let mut status = life.status();
    status.set_ephemeral(container, state);
    life.show(&status, None, None)
}

/// A resize cannot carry a mark, so the mark follows once the twin is seen to have its sizes.
fn resize(life: &mut Life, spec: &Value, twin: &Twin) -> Flow {
    let sizes = edits::sizes(spec);
    let Some(digest) = edits::size_digest(&sizes).filter(|digest| *digest != *twin.sized) else {
        return Ok(());
    };
    let Some(object) = life.turn.read(Request::get(Side::Remote, Kind::Pod, &twin.meta.key))? else {
        return Ok(());
    };
    let seen = Meta::read(&object);
    if seen.uid != twin.meta.uid {
        Ok(())
    } else if edits::has_sizes(&object["spec"], &sizes) {
        // The mark holds for the version that was read, which may be older than the cache's.
        annotate(life, &seen, marks::SIZED, digest)
    } else if !twin.sized.is_empty() {
        // Otherwise a return to the old sizes, before the new mark is on, would go unnoticed.
        annotate(life, &twin.meta, marks::SIZED, Value::Null)
    } else {
        patch(life, twin, Patch::Resize, json!({"spec": sizes}))
    }
}

fn annotate(life: &mut Life, twin: &Meta, mark: &str, value: impl Into<Value>) -> Flow {
    life.turn.attempt(Request::annotate(Side::Remote, Kind::Pod, twin, mark, value), None)
}

fn patch(life: &mut Life, twin: &Twin, how: Patch, body: Value) -> Flow {
    life.turn.attempt(Request::patch(Side::Remote, Kind::Pod, &twin.meta, how, body), None)
}
