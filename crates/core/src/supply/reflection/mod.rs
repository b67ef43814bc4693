//! One mechanism for what surrounds a pod: Services, their endpoints, policies, budgets, Ingresses
//! and the kinds that the operator lists.
//!
//! A copy is made while its namespace has a place on the remote, and stays as long as its original,
//! so that a Service keeps its address when the last pod is replaced.

mod bridge;
mod budget;
pub mod dropped;
mod ingress;
mod listed;
mod policy;
mod route;
mod service;
pub mod signpost;
mod status;

use std::sync::Arc;
use std::time::Duration;

pub use bridge::leads_nowhere;
pub use listed::Listing;
use serde_json::Value;

use super::{aliases, store};
use crate::api::{
    Cause, Json, Key, Kind, Patch, Request, Side, fingerprint, includes, is_name, lacking, marks, merge_diff,
    short_hash,
};
use crate::config::Config;
use crate::engine::{Flow, Group, Halt, Note, Turn};
use crate::model::{
    CopyId, Dependency, HomePod, OnCluster, Original, Owner, Reflected, Reflection, ReflectionId, Supply,
    is_gateway_api,
};
use crate::naming::{BRIDGE, MANAGER, SERVICE_NAME, SIGNPOST};
use crate::proof::Proof;
use crate::spec::{Source, metadata};
use crate::translate::identity;

/// A copy that the remote has changed is put right no sooner than this, in case a controller insists.
const DRIFT_PAUSE: Duration = Duration::from_secs(5);
const ORPHAN_PAUSE: Duration = Duration::from_secs(10);

/// The copies of Secrets that a public Ingress needs in `place`.
pub fn certificates(config: &Config, ingress: &Original, place: &Arc<str>) -> Vec<CopyId> {
    let content = if ingress.crosses(config, Kind::Ingress) { ingress.content.unpack() } else { Value::Null };
    let names = content["spec"]["tls"].items().iter().map(|tls| tls["secretName"].text());
    let id = |name: &str| CopyId {
        source: Source::Secret,
        home: ingress.meta.key.sibling(name),
        place: place.clone(),
    };
    names.filter(|name| is_name(name)).map(id).collect()
}

/// Every reflection of one kind that a place could hold, and those of objects that stay at home.
pub fn of_kind(world: &OnCluster, kind: Kind, namespace: &Arc<str>, place: &Arc<str>) -> Vec<ReflectionId> {
    let originals = world.home.originals(kind).into_iter().flat_map(|all| all.keys_in(Group::of(namespace)));
    let bridge = bridge::is_needed(world, kind)
        .then(|| ReflectionId::bridge(world.config, kind, namespace, place).home);
    let signpost = kind == Kind::Service && signpost::is_needed(world, namespace, place);
    let keys =
        originals.cloned().chain(bridge).chain(signpost.then(|| Key::new(namespace.clone(), SIGNPOST)));
    keys.map(|home| ReflectionId { kind, home, place: place.clone() }).collect()
}

/// What must be there before a twin starts: its environment names the Services, and it must never
/// run without its policies.
pub fn prerequisites(world: &OnCluster, namespace: &Arc<str>, place: &Arc<str>) -> Vec<ReflectionId> {
    let kinds = Reflection::usual().filter(|kind| Reflection::of(*kind).precedes_twins);
    let stays_home = |id: &ReflectionId| {
        let original = world.home.original(id.kind, &id.home);
        original.is_some_and(|original| !id.is_reserved() && !original.crosses(world.config, id.kind))
    };
    kinds.flat_map(|kind| of_kind(world, kind, namespace, place)).filter(|id| !stays_home(id)).collect()
}

/// Goes on once the prerequisites are settled, and says why if the pod cannot do without one that is blocked.
pub(crate) fn obstacle(world: &OnCluster, pod: &HomePod, place: &Arc<str>) -> Flow<Option<String>> {
    for kind in [Kind::NetworkPolicy, Kind::Service, Kind::EndpointSlice] {
        world.home.known_originals(kind)?;
    }
    // An alias cannot be added later, and without it the pod's token would go to the remote's API server.
    let needs_bridge =
        !identity::wants_remote_api(pod) && pod.needs.iter().any(|need| need.source == Source::Tokens);
    for id in prerequisites(world, &pod.meta.key.namespace, place) {
        match world.supply(&Dependency::Reflection(id.clone())).ok_or(Halt::Wait)? {
            Supply::Blocked(why) if id.kind == Kind::NetworkPolicy => {
                return Ok(Some(format!(
                    "NetworkPolicy {:?} is not in force on the remote: {why}",
                    id.home.name
                )));
            }
            Supply::Blocked(why) if needs_bridge && id.is_bridge() => {
                return Ok(Some(format!(
                    "Service {BRIDGE}, which leads to home's API server, is not on the remote: {why}"
                )));
            }
            _ => {}
        }
    }
    Ok(None)
}

pub(crate) fn decide(world: &OnCluster, turn: &mut Turn, id: &ReflectionId) -> Flow<Supply> {
    world.remote_id()?;
    let originals = world.home.originals(id.kind)?;
    let copy = world.copy_of(id)?.filter(|copy| ReflectionId::of(id.kind, copy) == *id);
    if copy.is_none() && !may_make(world, id)? {
        return Ok(Supply::Unused);
    }
    let is_own = id.is_reserved();
    let original = if id.is_bridge() {
        bridge::original(world, id)?
    } else if is_own {
        signpost::original(world, id)?
    } else {
        originals.get(&id.home).known()?.cloned()
    };
    let mut warn = |about: &Original, reason, message: &str| {
        turn.warn(id.kind, &about.meta, reason, message);
    };
    if let Some((original, key)) = original.as_ref().and_then(|it| Some((it, it.unclear?))) {
        warn(original, "InvalidAnnotation", &format!("{key} must be true or false; it is ignored"));
    }
    if let Some(namesake) = originals.last_known(&id.home).filter(|_| is_own) {
        warn(namesake, "NotReflected", "holdfast needs this name on the remote; choose another");
    }
    if let Some(original) = original.as_ref().filter(|it| it.exposed && !world.config.network.exposure) {
        let message =
            "it is not made public on the remote; the operator can allow that with --allow-exposure";
        warn(original, "NotExposed", message);
    }
    let Some(original) = original.filter(|original| is_own || original.crosses(world.config, id.kind)) else {
        return copy.map_or(Ok(()), |copy| withdraw(world, turn, id, copy)).map(|()| Supply::Unused);
    };
    let flow = reflect(world, turn, id, &original, copy);
    let trouble = match &flow {
        Ok(Supply::Blocked(why)) => Some(why.clone()),
        _ => turn.trouble(),
    };
    if let Some(why) = trouble {
        let kind_at_home = if is_own { Kind::Namespace } else { id.kind };
        turn.warn(kind_at_home, &original.meta, "NotReflected", why);
    }
    flow
}

/// Whether a copy that is not there may be made now.
fn may_make(world: &OnCluster, id: &ReflectionId) -> Flow<bool> {
    let is_usable = || world.is_usable(&id.place);
    if id.is_signpost() {
        return Ok(signpost::is_needed(world, &id.home.namespace, &id.place) && is_usable()?);
    }
    let is_shared = world.config.is_single() && id.is_bridge() && is_usable()?;
    Ok(is_shared || world.is_open(&id.home.namespace, &id.place))
}

/// The labels and annotations of the copy. Annotations make the remote's controllers act, so they need an opt-in.
fn passed_on(config: &Config, id: &ReflectionId, original: &Original) -> Value {
    let mut passed_on = original.passed_on.unpack();
    match id.kind {
        Kind::Listed(_) => {}
        Kind::Service | Kind::Ingress if original.is_public(config) => {}
        Kind::Service => passed_on = service::private(&passed_on),
        _ => passed_on = metadata::labels_only(passed_on),
    }
    if id.kind == Kind::EndpointSlice {
        // Keeps the remote's own controller off the slice.
        passed_on.slot("labels").set(MANAGER, marks::DOMAIN);
        let owner = service::copy_name(config, id, &passed_on);
        passed_on.slot("labels").set(SERVICE_NAME, Some(&*owner).filter(|name| !name.is_empty()));
    }
    passed_on
}

/// Relays refuse the public, so they must keep out of the way of this Service's twins.
fn is_public_beside_relays(world: &OnCluster, service: &Original) -> Flow<bool> {
    let (network, key) = (&world.config.network, &service.meta.key);
    if !network.exposure || network.relayed.is_none() {
        return Ok(false);
    }
    let ingresses = world.home.known_originals(Kind::Ingress)?.in_namespace(&key.namespace);
    let mut exposed = ingresses.filter(|it| it.crosses(world.config, Kind::Ingress));
    let mut is_public = service.is_public(world.config)
        || exposed.any(|it| ingress::leads_to(&it.content.unpack(), &key.name));
    for kind in world.config.listed.iter().filter(|kind| is_gateway_api(**kind)) {
        let mut routes =
            world.home.known_originals(*kind)?.values().filter(|it| it.crosses(world.config, *kind));
        is_public |= routes.any(|it| route::leads_to(&it.meta.key, &it.content.unpack(), key));
    }
    Ok(is_public)
}

/// The content of the copy, and how it falls short of the original.
fn translate(
    world: &OnCluster,
    id: &ReflectionId,
    original: &Original,
) -> Flow<(Value, Option<&'static str>)> {
    let mut content = original.content.unpack();
    let caveat = match id.kind {
        Kind::EndpointSlice => service::endpoints(world, id, original, &mut content).map(|()| None)?,
        _ if id.is_reserved() => None,
        Kind::Service => {
            service::redirect(world, &mut content)?;
            service::translate(world.config, original, &mut content)
        }
        Kind::NetworkPolicy => policy::translate(world, &id.home.namespace, &mut content)?,
        Kind::Ingress => {
            ingress::translate(world.config, &id.home, &mut content);
            None
        }
        kind if is_gateway_api(kind) => route::translate(world, &id.home, &mut content).map(|()| None)?,
        Kind::PodDisruptionBudget => budget::translate(world, original, &mut content).map(|()| None)?,
        _ => None,
    };
    Ok((content, caveat))
}

fn reflect(
    world: &OnCluster,
    turn: &mut Turn,
    id: &ReflectionId,
    original: &Original,
    copy: Option<&Reflected>,
) -> Flow<Supply> {
    let (mut wanted, caveat) = translate(world, id, original)?;
    let mut passed_on = passed_on(world.config, id, original);
    if id.kind == Kind::Service && is_public_beside_relays(world, original)? {
        passed_on.slot("annotations").set(marks::PUBLIC, "true");
    }
    let digest = short_hash(&wanted.to_string());
    let mut metadata = Owner::marks(world.config, &id.home);
    let digests = [("content", digest.clone()), ("source", original.meta.uid.to_string())];
    metadata::apply(&mut metadata, &passed_on, copy.map_or("", |copy| &copy.synced), Some(digests));
    let note = caveat.map(|caveat| Note::normal(id.kind, &original.meta, "ReflectedInPart", caveat));

    let pinned = service::pinned_address(world.config, original).filter(|_| id.kind == Kind::Service);
    let Some(copy) = copy else {
        if id.kind == Kind::EndpointSlice && wanted["endpoints"].items().is_empty() {
            return Ok(Supply::Unused);
        }
        wanted.set("metadata", metadata);
        let create = |wanted| Request::create(Side::Remote, id.kind, &id.remote(world.config), wanted);
        // Under another address its name still works, and an Event tells of it.
        let is_taken =
            turn.refusal(&create(wanted.clone())).is_some_and(|why| why.cause == Cause::AddressTaken);
        let aliased = || {
            let has_address = id.kind == Kind::Service && service::has_address(&wanted);
            has_address.then(|| aliases::aliased_address(world, id))?
        };
        if let Some(address) =
            pinned.or_else(aliased).filter(|_| !(is_taken && turn.held_for(&"taken", DRIFT_PAUSE)))
        {
            wanted.slot("spec").set("clusterIP", address);
        }
        let request = create(wanted);
        return store::create(world, turn, request, note).map(Supply::Blocked);
    };
    if copy.meta.terminating {
        return Ok(Supply::Blocked(format!("its copy {} is being deleted on the remote", copy.meta.key)));
    }
    if let Some(address) = copy.public.as_ref().filter(|_| original.is_public(world.config)) {
        let message = format!("public on the remote at {address}");
        turn.tell(Note::normal(id.kind, &original.meta, "Exposed", message));
    }
    let (held, is_same_source) = (copy.content.unpack(), copy.synced.contains(&*original.meta.uid));
    let strays = pinned.as_deref().zip(copy.cluster_ip.as_deref()).filter(|(shown, real)| shown != real);
    if let Some((shown, real)) = strays.filter(|_| is_same_source) {
        let message = format!(
            "the host could not give it {shown}, so it answers at {real}; use its name, or make it again"
        );
        turn.warn(id.kind, &original.meta, "AddressTaken", message);
    }
    let was_sent = copy.synced.contains(&digest) && is_same_source;
    let is_current = was_sent && copy.passed_on == fingerprint(&passed_on);
    if is_current && (is_intact(id.kind, &held, &wanted) || !turn.held_for(&copy.meta, DRIFT_PAUSE)) {
        return status::bring_home(world.config, turn, id.kind, original, copy).map(|()| Supply::Ready);
    }
    service::keep_balancer_class(&held, &mut wanted);
    let mut patch = merge_diff(&held, &wanted).unwrap_or_default();
    patch.set("metadata", metadata);
    if let Some(address) = pinned.as_deref().filter(|_| held["spec"]["type"] == "ExternalName") {
        patch.slot("spec").set("clusterIP", address);
    }
    let request = Request::patch(Side::Remote, id.kind, &copy.meta, Patch::Merge, patch);
    // The API would keep a Service's old address without a word.
    let cannot_change = turn.refusal(&request).is_some()
        || strays.is_some()
        || service::is_headless(&held) != service::is_headless(&wanted);
    if cannot_change && !id.is_reserved() && !is_same_source {
        let proof = Proof::remade_at_home(world, turn, id, copy)?;
        return turn.write(proof.delete(None), None);
    }
    if !was_sent {
        return turn.write(request, note);
    }
    turn.attempt(request, None)?;
    let field = lacking(&held, &wanted).unwrap_or_default();
    let message = format!(
        "the remote does not keep {}{field} as written; it may not know the field, or a controller changes it",
        id.kind.name()
    );
    turn.warn(id.kind, &original.meta, "ReflectedInPart", message);
    Ok(Supply::Ready)
}

/// The remote may add defaults, but nothing that lets more traffic in or sends it elsewhere.
fn is_intact(kind: Kind, held: &Value, wanted: &Value) -> bool {
    let exact = Reflection::of(kind).exact;
    includes(held, wanted) && exact.iter().all(|field| includes(&wanted["spec"][field], &held["spec"][field]))
}

fn withdraw(world: &OnCluster, turn: &mut Turn, id: &ReflectionId, copy: &Reflected) -> Flow {
    world.node.pods.loaded()?;
    world.remote.twins.loaded_in(&id.place)?;
    if copy.meta.terminating || (id.is_reserved() && bridge::namespace(world, id)?.is_some()) {
        return Ok(());
    }
    // Home may have been restored to before all of this, and an orphan keeps what surrounds it.
    let mut twins = world.remote.twins.in_namespace(&id.place);
    if twins.any(|twin| twin.owner.home.namespace == id.home.namespace && world.pod_of(twin).is_none()) {
        turn.wake_at(turn.now + ORPHAN_PAUSE);
        return Ok(());
    }
    turn.based_on(&copy.meta);
    let proof = Proof::withdrawn(world, turn, id, copy)?;
    turn.attempt(proof.delete(None), None)
}
