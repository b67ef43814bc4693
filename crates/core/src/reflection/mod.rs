//! One mechanism for what surrounds a pod: Services, their endpoints, policies, budgets, Ingresses
//! and the kinds that the operator lists.
//!
//! A copy is made while its namespace has a place on the remote, and stays as long as its original,
//! so that a Service keeps its address when the last pod is replaced.

mod bridge;
mod budget;
pub(crate) mod dropped;
mod ingress;
mod listed;
mod policy;
mod service;
pub(crate) mod signpost;

use std::sync::Arc;
use std::time::Duration;

pub use bridge::{BRIDGE, home_endpoints};
pub(crate) use bridge::{is as is_bridge, leads_nowhere, of as bridge_of};
pub use listed::Listing;
use serde_json::Value;
pub(crate) use service::SERVICE_NAME;

use crate::api::{Kind, Patch, Request, Side};
use crate::engine::{Flow, Halt, Note, Turn};
use crate::json::{Json, fingerprint, includes, lacking, merge_diff, short_hash};
use crate::object::{HomePod, Key, Original, Owner, Reflected};
use crate::proof::Proof;
use crate::translate::{Source, identity, metadata, resolution};
use crate::world::{ReflectionId, Subject, Supply, World};
use crate::{Config, copies, marks};

pub const USUAL: [Kind; 5] =
    [Kind::Service, Kind::EndpointSlice, Kind::NetworkPolicy, Kind::Budget, Kind::Ingress];

/// A copy that the remote has changed is put right no sooner than this, in case a controller insists.
const DRIFT_PAUSE: Duration = Duration::from_secs(5);
const ORPHAN_PAUSE: Duration = Duration::from_secs(10);

/// Whether the copies under this name are of our own making, with no original at home.
fn is_reserved(kind: Kind, key: &Key) -> bool {
    bridge::has_name(kind, key) || signpost::has_name(kind, key)
}

/// Whether this object is to have a copy at all.
pub(crate) fn crosses(config: &Config, kind: Kind, original: &Original) -> bool {
    // Each cluster has an API Service of its own under that name.
    let is_api = original.meta.key == home_endpoints();
    !original.opted_out
        && !is_reserved(kind, &original.meta.key)
        && match kind {
            Kind::Service => !is_api,
            Kind::EndpointSlice => !is_api && config.network.routes.exist(),
            Kind::Ingress => original.exposed && config.network.exposure,
            _ => true,
        }
}

/// The Secrets that a public Ingress needs on the remote.
pub(crate) fn certificates(config: &Config, ingress: &Original) -> Vec<Arc<str>> {
    let content = ingress.content.unpack();
    let names = content["spec"]["tls"].items().iter().map(|tls| tls["secretName"].text());
    names
        .filter(|name| crosses(config, Kind::Ingress, ingress) && crate::flags::is_name(name))
        .map(Into::into)
        .collect()
}

/// Every reflection of one kind that a place could hold.
pub(crate) fn of_kind<'a>(
    world: &'a World,
    kind: Kind,
    namespace: &'a Arc<str>,
    place: &'a Arc<str>,
) -> impl Iterator<Item = ReflectionId> {
    let originals =
        world.mirrors.get(&kind).into_iter().flat_map(|mirror| mirror.originals.in_namespace(namespace));
    let crossing = originals.filter(move |original| crosses(&world.config, kind, original));
    let bridge = bridge::is_needed(world, kind).then(|| bridge::of(&world.config, namespace));
    let signpost = (kind == Kind::Service && signpost::is_needed(world, namespace, place))
        .then(|| signpost::of(&world.config, namespace).home);
    let keys = crossing.map(|original| original.meta.key.clone()).chain(bridge).chain(signpost);
    keys.map(move |home| ReflectionId { kind, home, place: place.clone() })
}

/// What must be there before a twin starts: its environment names the Services, and it must never
/// run without its policies.
pub(crate) fn prerequisites<'a>(
    world: &'a World,
    namespace: &'a Arc<str>,
    place: &'a Arc<str>,
) -> impl Iterator<Item = ReflectionId> {
    [Kind::NetworkPolicy, Kind::Service].into_iter().flat_map(|kind| of_kind(world, kind, namespace, place))
}

/// Goes on once the prerequisites are settled, and says why if the pod cannot do without one that is blocked.
pub(crate) fn obstacle(world: &World, pod: &HomePod, place: &Arc<str>) -> Flow<Option<String>> {
    for kind in [Kind::NetworkPolicy, Kind::Service, Kind::EndpointSlice] {
        world.mirror(kind)?.originals.loaded()?;
    }
    // An alias cannot be added later, and without it the pod's token would go to the remote's API server.
    let needs_bridge =
        !identity::wants_remote_api(pod) && pod.needs.iter().any(|need| need.source == Source::Tokens);
    for id in prerequisites(world, &pod.meta.key.namespace, place) {
        match world.supply.get(&Subject::Reflection(id.clone())).ok_or(Halt::Wait)? {
            Supply::Blocked(why) if id.kind == Kind::NetworkPolicy => {
                return Ok(Some(format!(
                    "NetworkPolicy {:?} is not in force on the remote: {why}",
                    id.home.name
                )));
            }
            Supply::Blocked(why) if needs_bridge && bridge::is(&id) => {
                return Ok(Some(format!(
                    "Service {BRIDGE}, which leads to home's API server, is not on the remote: {why}"
                )));
            }
            _ => {}
        }
    }
    Ok(None)
}

pub(crate) fn decide(world: &World, turn: &mut Turn, id: &ReflectionId) -> Flow<Supply> {
    world.remote_id()?;
    let mirror = world.mirror(id.kind)?;
    let copy = mirror.copies.get(&id.remote(&world.config)).known()?.map(|copy| &**copy);
    let copy = copy.filter(|copy| ReflectionId::of(id.kind, copy) == *id);
    if copy.is_none() && !may_make(world, id)? {
        return Ok(Supply::Unused);
    }
    let is_own = is_reserved(id.kind, &id.home);
    let original = if bridge::is(id) {
        bridge::original(world, id)?
    } else if is_own {
        signpost::original(world, id)?
    } else {
        mirror.originals.get(&id.home).known()?.cloned()
    };
    if let Some((original, key)) = original.as_ref().and_then(|original| Some((original, original.unclear?)))
    {
        turn.tell(Note::warning(
            id.kind,
            &original.meta,
            "InvalidAnnotation",
            format!("{key} must be true or false; it is ignored"),
        ));
    }
    if let Some(namesake) = mirror.originals.last_known(&id.home).filter(|_| is_own) {
        turn.tell(Note::warning(
            id.kind,
            &namesake.meta,
            "NotReflected",
            "holdfast needs this name on the remote; choose another",
        ));
    }
    let kind_at_home = if is_own { Kind::Namespace } else { id.kind };
    if let Some(original) =
        original.as_ref().filter(|original| original.exposed && !world.config.network.exposure)
    {
        let message =
            "it is not made public on the remote; the operator can allow that with --allow-exposure";
        turn.tell(Note::warning(id.kind, &original.meta, "NotExposed", message));
    }
    let Some(original) = original.filter(|original| is_own || crosses(&world.config, id.kind, original))
    else {
        return copy.map_or(Ok(()), |copy| withdraw(world, turn, id, copy)).map(|()| Supply::Unused);
    };
    let flow = reflect(world, turn, id, &original, copy);
    let trouble = match &flow {
        Ok(Supply::Blocked(why)) => Some(why.clone()),
        _ => turn.trouble(),
    };
    if let Some(why) = trouble {
        turn.tell(Note::warning(kind_at_home, &original.meta, "NotReflected", why));
    }
    flow
}

/// Whether a copy that is not there may be made now.
fn may_make(world: &World, id: &ReflectionId) -> Flow<bool> {
    let is_usable = || crate::namespaces::is_usable(world, &id.place);
    if signpost::has_name(id.kind, &id.home) {
        return Ok(signpost::is_needed(world, &id.home.namespace, &id.place) && is_usable()?);
    }
    let is_shared = world.config.is_single() && bridge::is(id) && is_usable()?;
    Ok(is_shared || world.is_open(&id.home.namespace, &id.place))
}

/// The labels and annotations of the copy. Annotations make the remote's controllers act, so they need an opt-in.
fn passed_on(config: &Config, id: &ReflectionId, original: &Original) -> Value {
    let mut passed_on = original.passed_on.unpack();
    match id.kind {
        Kind::Listed(_) => {}
        Kind::Service | Kind::Ingress if original.exposed && config.network.exposure => {}
        Kind::Service => service::keep_private(&mut passed_on),
        _ => passed_on = metadata::labels_only(passed_on),
    }
    if id.kind == Kind::EndpointSlice {
        service::take_over(&mut passed_on);
        let owner = service::copy_name(config, id, &passed_on);
        passed_on.slot("labels").set(service::SERVICE_NAME, Some(&*owner).filter(|name| !name.is_empty()));
    }
    passed_on
}

/// Relays refuse the public, so they must keep out of the way of this Service's twins.
fn is_public_beside_relays(world: &World, service: &Original) -> Flow<bool> {
    let (network, key) = (&world.config.network, &service.meta.key);
    if !network.exposure || network.relayed.is_none() {
        return Ok(false);
    }
    let ingresses = &world.mirror(Kind::Ingress)?.originals;
    ingresses.loaded()?;
    let mut exposed =
        ingresses.in_namespace(&key.namespace).filter(|it| crosses(&world.config, Kind::Ingress, it));
    Ok(service.exposed || exposed.any(|it| ingress::leads_to(it.content.unpack(), &key.name)))
}

/// The content of the copy, and how it falls short of the original.
fn translate(world: &World, id: &ReflectionId, original: &Original) -> Flow<(Value, Option<&'static str>)> {
    let mut content = original.content.unpack();
    let caveat = match id.kind {
        Kind::EndpointSlice => service::endpoints(world, id, original, &mut content).map(|()| None)?,
        _ if is_reserved(id.kind, &id.home) => None,
        Kind::Service => {
            service::redirect(world, &mut content)?;
            service::translate(&world.config, original, &mut content)
        }
        Kind::NetworkPolicy => policy::translate(world, &id.home.namespace, &mut content)?,
        Kind::Ingress => ingress::translate(&world.config, &id.home, &mut content),
        Kind::Budget => budget::translate(world, original, &mut content).map(|()| None)?,
        _ => None,
    };
    Ok((content, caveat))
}

fn reflect(
    world: &World,
    turn: &mut Turn,
    id: &ReflectionId,
    original: &Original,
    copy: Option<&Reflected>,
) -> Flow<Supply> {
    let (mut wanted, caveat) = translate(world, id, original)?;
    let mut passed_on = passed_on(&world.config, id, original);
    if id.kind == Kind::Service && is_public_beside_relays(world, original)? {
        passed_on.slot("annotations").set(marks::PUBLIC, "true");
    }
    let digest = short_hash(&wanted.to_string());
    let mut metadata = Owner::marks(&world.config, &id.home);
    let digests = [("content", digest.clone()), ("source", original.meta.uid.to_string())];
    metadata::apply(&mut metadata, &passed_on, copy.map_or("", |copy| &copy.synced), Some(digests));
    let note = caveat.map(|caveat| Note::normal(id.kind, &original.meta, "ReflectedInPart", caveat));

    let pinned = service::pinned_address(&world.config, original).filter(|_| id.kind == Kind::Service);
    let Some(copy) = copy else {
        if id.kind == Kind::EndpointSlice && wanted["endpoints"].items().is_empty() {
            return Ok(Supply::Unused);
        }
        wanted.set("metadata", metadata);
        let create = |wanted| Request::create(Side::Remote, id.kind, &id.remote(&world.config), wanted);
        // Under another address its name still works, and an Event tells of it.
        let is_taken =
            turn.refusal(&create(wanted.clone())).is_some_and(|why| why.contains("failed to allocate IP"));
        let aliased = || {
            let has_address = id.kind == Kind::Service && service::has_address(&wanted);
            has_address.then(|| resolution::aliased_address(world, id))?
        };
        if let Some(address) =
            pinned.or_else(aliased).filter(|_| !(is_taken && turn.held_for(&"taken", DRIFT_PAUSE)))
        {
            wanted.slot("spec").set("clusterIP", address);
        }
        let request = create(wanted);
        return copies::create(world, turn, request, note).map(Supply::Blocked);
    };
    if copy.meta.terminating {
        return Ok(Supply::Blocked(format!("its copy {} is being deleted on the remote", copy.meta.key)));
    }
    if let Some(address) = copy.public.as_ref().filter(|_| original.exposed && world.config.network.exposure)
    {
        turn.tell(Note::normal(
            id.kind,
            &original.meta,
            "Exposed",
            format!("public on the remote at {address}"),
        ));
    }
    let held = copy.content.unpack();
    let strays = pinned.as_deref().zip(copy.cluster_ip.as_deref()).filter(|(shown, real)| shown != real);
    if let Some((shown, real)) = strays.filter(|_| copy.synced.contains(&*original.meta.uid)) {
        let message = format!(
            "the host could not give it {shown}, so it answers at {real}; use its name, or make it again"
        );
        turn.tell(Note::warning(id.kind, &original.meta, "AddressTaken", message));
    }
    let was_sent = copy.synced.contains(&digest) && copy.synced.contains(&*original.meta.uid);
    if was_sent && copy.passed_on == fingerprint(&passed_on) {
        if is_intact(id.kind, &held, &wanted) {
            return Ok(Supply::Ready);
        }
        if !turn.held_for(&copy.meta, DRIFT_PAUSE) {
            return Ok(Supply::Ready);
        }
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
    if cannot_change && !is_reserved(id.kind, &id.home) && !copy.synced.contains(&*original.meta.uid) {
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
    turn.tell(Note::warning(id.kind, &original.meta, "ReflectedInPart", message));
    Ok(Supply::Ready)
}

/// The remote may add defaults, but nothing that lets more traffic in or sends it elsewhere.
fn is_intact(kind: Kind, held: &Value, wanted: &Value) -> bool {
    let exact: &[&str] = match kind {
        Kind::NetworkPolicy => &["podSelector", "ingress", "egress"],
        Kind::Service => &["selector", "externalIPs"],
        _ => &[],
    };
    includes(held, wanted) && exact.iter().all(|field| includes(&wanted["spec"][field], &held["spec"][field]))
}

fn withdraw(world: &World, turn: &mut Turn, id: &ReflectionId, copy: &Reflected) -> Flow {
    world.pods.loaded()?;
    world.twins.loaded_in(&id.place)?;
    if copy.meta.terminating || (is_reserved(id.kind, &id.home) && bridge::namespace(world, id)?.is_some()) {
        return Ok(());
    }
    // Home may have been restored to before all of this, and an orphan keeps what surrounds it.
    if world
        .twins
        .in_namespace(&id.place)
        .any(|twin| twin.owner.home.namespace == id.home.namespace && world.pod_of(twin).is_none())
    {
        turn.wake_at(turn.now + ORPHAN_PAUSE);
        return Ok(());
    }
    turn.based_on(&copy.meta);
    let proof = Proof::withdrawn(world, turn, id, copy)?;
    turn.attempt(proof.delete(None), None)
}

/// The consistent read of what a copy stands for.
pub(crate) fn source(id: &ReflectionId) -> Request {
    if is_reserved(id.kind, &id.home) {
        Request::get(Side::Home, Kind::Namespace, &Key::global(id.home.namespace.clone()))
    } else {
        Request::get(Side::Home, id.kind, &id.home)
    }
}
