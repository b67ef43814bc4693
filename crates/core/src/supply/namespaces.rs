//! Remote namespaces: made when a pod needs one, and removed only when provably abandoned.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{Json, Key, Kind, Request, Side, fingerprint, marks};
use crate::config::{Config, Layout};
use crate::engine::{Flow, Halt, Turn};
use crate::model::{Intake, OnCluster, Owner, RemoteNamespace, Supply};
use crate::naming::installed;
use crate::proof::Proof;

/// No watch of ours covers what others keep there. A look lists every kind, so a longer quarantine spaces them further.
const LOOK_AGAIN: Duration = Duration::from_secs(60);

/// A new role takes effect well within this time.
const ENTRY_TIME: Duration = Duration::from_secs(10);

pub fn decide(world: &OnCluster, turn: &mut Turn, name: &Arc<str>) -> Flow<Supply> {
    world.remote_id()?;
    world.node.pods.loaded()?;
    if let Some(only) = world.config.layout.only() {
        // The link is up only while that namespace exists.
        return Ok(if name == only { Supply::Ready } else { Supply::Unused });
    }
    let key = Key::global(name.clone());
    let place = world.remote.places.get(&key).known()?;
    if let Some(place) = place.filter(|place| !place.meta.terminating) {
        if place.owner.as_ref().is_some_and(|it| turn.has_made(|| creation(world, &it.home.namespace, &key)))
        {
            furnish(world, turn, place)?;
        }
        if world.remote.twins.is_barred(name) {
            return enter(world, turn, place);
        }
        admit_relays(world, turn, place)?;
    }
    if place.is_none_or(|place| !place.meta.terminating) {
        world.remote.twins.loaded_in(name)?;
    }
    world.policies_loaded()?;
    let Some(home) = world.home_of(name) else {
        return place.map_or(Ok(()), |place| collect(world, turn, place)).map(|()| Supply::Unused);
    };
    let Some(place) = place else {
        if *world.remote.intake.get() == Intake::Paused {
            return Err(Halt::Wait);
        }
        return turn.make(creation(world, home, &key)).and(Err(Halt::Wait));
    };
    let ours =
        place.owner.as_ref().is_some_and(|owner| owner.is(world.config) && owner.home.namespace == *home);
    if place.meta.terminating {
        return Ok(Supply::Blocked(format!("remote namespace {name} is being deleted")));
    }
    // Under the `same` layout, a namespace that was there before is used as it is.
    if !ours && (name != home || world.config.layout != Layout::Same || world.config.confined.is_some()) {
        return Ok(Supply::Blocked(format!(
            "remote namespace {name} belongs to someone else; its owner can lend it with `holdfast offload {home} --remote-namespace {name} --lend --remote-kubeconfig FILE`"
        )));
    }
    if ours && place.abandoned { turn.write(mark(place, Value::Null), None) } else { Ok(Supply::Ready) }
}

fn creation(world: &OnCluster, home: &Arc<str>, key: &Key) -> Request {
    let mut metadata = Owner::marks(world.config, &Key::new(home.clone(), ""));
    metadata.slot("labels").set(installed::POD_SECURITY, world.config.confined.clone());
    Request::create(Side::Remote, Kind::Namespace, key, json!({"metadata": metadata}))
}

fn bind((key, binding): (Key, Value)) -> Request {
    Request::create(Side::Remote, Kind::RoleBinding, &key, binding)
}

fn has_relays(config: &Config) -> bool {
    config.network.relayed.is_some() && config.confined.is_some()
}

/// Binds the roles in a namespace that has just been made, before the next one is. Until then, everyone who watches
/// there is refused and tries again.
fn furnish(world: &OnCluster, turn: &mut Turn, place: &RemoteNamespace) -> Flow {
    let (config, name) = (world.config, &place.meta.key.name);
    let own = config.confined.as_ref().map(|_| installed::entry(config, name));
    for entry in own.into_iter().chain(has_relays(config).then(|| installed::relays_entry(config, name))) {
        turn.make(bind(entry))?;
    }
    *turn.memo() = Some(fingerprint(&place.meta.uid));
    Ok(())
}

/// Gives a confined identity its role in a namespace of ours. The remote lets it do that nowhere else.
fn enter(world: &OnCluster, turn: &mut Turn, place: &RemoteNamespace) -> Flow<Supply> {
    let name = &place.meta.key.name;
    let entry = installed::entry(world.config, name);
    if turn.read(Request::get(Side::Remote, Kind::RoleBinding, &entry.0))?.is_none() {
        // Whoever removed this one may have removed the relays' too.
        *turn.memo() = None;
        return turn.write(bind(entry), None);
    }
    admit_relays(world, turn, place)?;
    if !turn.held_for(&"barred", ENTRY_TIME) {
        return Err(Halt::Wait);
    }
    Ok(Supply::Blocked(format!(
        "the remote does not let the agent into namespace {name}; run `holdfast doctor`"
    )))
}

/// Gives the relays their role there, before any twin asks them for a name. A remote whose half of the chart has no
/// such role refuses, and that holds nothing else up.
fn admit_relays(world: &OnCluster, turn: &mut Turn, place: &RemoteNamespace) -> Flow {
    let (config, admitted) = (world.config, Some(fingerprint(&place.meta.uid)));
    if !has_relays(config) || !place.is_ours(config) || *turn.memo() == admitted {
        return Ok(());
    }
    let name = &place.meta.key.name;
    // After a restart every namespace is looked at, and one in which a pod waits must not come last.
    let is_asked_for =
        place.owner.as_ref().is_some_and(|owner| world.node.bids.asks_for(&owner.home.namespace));
    if !is_asked_for && !world.users_of_place(name).any(|pod| pod.awaits_twin()) {
        turn.give_way();
    }
    let entry = installed::relays_entry(config, name);
    let look = Request::get(Side::Remote, Kind::RoleBinding, &entry.0);
    match turn.read(look.clone()) {
        Ok(Some(_)) => *turn.memo() = admitted,
        Ok(None) => turn.attempt(bind(entry), None)?,
        Err(Halt::Wait) if turn.refusal(&look).is_some() => {}
        Err(halt) => return Err(halt),
    }
    Ok(())
}

fn collect(world: &OnCluster, turn: &mut Turn, place: &RemoteNamespace) -> Flow {
    let name = &place.meta.key.name;
    let owner =
        place.owner.as_ref().filter(|owner| owner.is(world.config) && !place.meta.terminating && !place.lent);
    let suffixed = |home: &&Arc<str>| Layout::Suffixed.place(world.config, home) == *name;
    let Some(home) = owner.map(|owner| &owner.home.namespace).filter(suffixed) else { return Ok(()) };
    if world.home.namespaces.get(&Key::global(home.clone())).known()?.is_some() {
        return if place.abandoned { turn.write(mark(place, Value::Null), None) } else { Ok(()) };
    }
    if world.remote.twins.in_namespace(name).next().is_some()
        || (place.abandoned && !turn.held_for(&place.meta, world.config.quarantine))
    {
        return Ok(());
    }
    turn.based_on(&(&place.meta, world.cluster.claims.in_namespace(name).count()));
    // A look that keeps failing is given a rest too.
    let verdict = match turn.trouble() {
        Some(why) => Err(why),
        None => Proof::abandoned(world, turn, place)?,
    };
    match verdict {
        Ok(proof) if place.abandoned => turn.write(proof.delete(None), None),
        Ok(_) => turn.write(mark(place, world.time(turn).json()), None),
        Err(why) => {
            let message = format!("remote namespace {name} stays, although {home} is gone at home: {why}");
            turn.warn(Kind::Node, &world.about_node(), "NamespaceKept", message);
            turn.wake_at(turn.now + LOOK_AGAIN.max(world.config.quarantine));
            Ok(())
        }
    }
}

fn mark(place: &RemoteNamespace, value: Value) -> Request {
    Request::annotate(Side::Remote, Kind::Namespace, &place.meta, marks::ABANDONED, value)
}

/// Takes the IDs that home's OpenShift has assigned out of a spec, if the remote's is going to assign others. Any
/// other remote gets home's, without which the pod might run as root.
pub fn reassign(
    world: &OnCluster,
    turn: &mut Turn,
    (home, place): (&Arc<str>, &Arc<str>),
    spec: &mut Value,
) -> Flow {
    let home = world.home.namespaces.get(&Key::global(home.clone())).known()?;
    let Some(assigned) = home.and_then(|home| home.assigned.as_ref()) else { return Ok(()) };
    let key = Key::global(place.clone());
    let assigns = match world.remote.places.get(&key).known()? {
        Some(place) => place.assigns,
        // The one namespace of the layout `single` is not watched.
        None => {
            RemoteNamespace::read(&*turn.fetch(Request::get(Side::Remote, Kind::Namespace, &key))?).assigns
        }
    };
    if assigns {
        assigned.take_from(spec);
    }
    Ok(())
}
