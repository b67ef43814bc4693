//! Secrets and ConfigMaps: copied while a pod refers to them, and removed with their last user.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::store::{content, existing, store};
use super::{reflection, tokens};
use crate::api::{Json, Key, Kind, Meta, Request, Side, annotation, fingerprint, marks};
use crate::engine::{Flow, Halt, Turn};
use crate::model::{CONTENT, Copy, CopyId, Dependency, HomePod, OnCluster, Owner, Supply, is_withheld};
use crate::naming::BRIDGE;
use crate::proof::Proof;
use crate::spec::{Source, metadata};
use crate::translate::links;

/// An unused copy stays this long, so that a pod's replacement finds it in place.
const LINGER: Duration = Duration::from_secs(2);
/// The memo of a source that home does not have.
const NO_SOURCE: u64 = 0;
/// The memo of a source for which, by Liqo's annotation, the remote's own object stands in.
const KEPT_HOME: u64 = 1;
/// The memo of a source that its owner does not let leave home.
const WITHHELD: u64 = 2;

pub fn decide(world: &OnCluster, turn: &mut Turn, id: &CopyId) -> Flow<Supply> {
    let kind = id.source.kind();
    let followed = (id.source != Source::Tokens).then(|| world.follow(kind, &id.home));
    world.remote_id()?;
    world.node.pods.loaded()?;
    world.twins_known(&id.home.namespace)?;
    world.policies_loaded()?;
    let copy = world.cluster.copies(kind).get(&id.remote(world.config)).known()?;
    let copy = copy.map(|copy| &**copy).filter(|copy| CopyId::of(copy) == *id);
    if id.source == Source::Tokens
        && copy.is_none()
        && let Some((_, pod)) = tokens::foreseen(world, &id.home).filter(|(tokens, _)| tokens == id)
    {
        return tokens::mint_ahead(world, turn, pod);
    }
    let first_user = world.users_of(id).next();
    if first_user.is_none() && !is_certified(world, id)? {
        *turn.memo() = None;
        let idle = copy.filter(|copy| {
            !copy.meta.terminating && world.remote.twins_using(world.config, id).next().is_none()
        });
        if let Some(copy) = idle.filter(|copy| turn.held_for(&copy.meta.uid, LINGER)) {
            let proof = Proof::unused(world, turn, id, copy)?;
            turn.attempt(proof.delete(None), None)?;
        }
        return Ok(Supply::Unused);
    }
    // Where an Ingress has a copy, its place is there.
    if copy.is_none() && first_user.is_some() && !world.is_usable(&id.place)? {
        return Err(Halt::Wait);
    }
    if let Some(pod) = first_user.filter(|_| id.source == Source::Tokens) {
        return tokens::decide(world, turn, id, pod, copy);
    }
    if matches!(followed, Some(Err(_)))
        && kind == Kind::Secret
        && let Some(blocked @ Supply::Blocked(why)) =
            world.supply(&Dependency::Grant(id.home.namespace.clone()))
    {
        if copy.is_none() {
            return Ok(blocked.clone());
        }
        // A twin that is lost must still come back.
        turn.warn(
            Kind::Node,
            &world.about_node(),
            "SecretNotFollowed",
            format!("the copy of Secret {} stays as it is: {why}", id.home),
        );
        return Ok(Supply::Missing { kept: true });
    }
    followed.transpose()?;
    let generated = generated(world, id)?;
    match (turn.memo().filter(|_| generated.is_none()), copy) {
        (Some(source), Some(copy)) if source == copy.digest => return Ok(Supply::Ready),
        (Some(KEPT_HOME), None) => return Ok(Supply::Ready),
        (Some(WITHHELD), None) => return Ok(Supply::Blocked(refusal(kind, &id.home.name))),
        (Some(NO_SOURCE), None) => return Ok(Supply::Missing { kept: false }),
        (Some(NO_SOURCE), Some(_)) if is_relied_on(world, id) => return Ok(Supply::Missing { kept: true }),
        _ => {}
    }
    let source = match generated {
        Some(generated) => Some(generated.into()),
        None => turn.read(Request::get(Side::Home, kind, &id.home))?,
    };
    let Some(source) = source else { return without_source(world, turn, id, copy) };
    if is_withheld(&source) {
        return withhold(world, turn, id, &source, copy);
    }
    if world.home.liqo.skips(&source) {
        // Its twins use what the remote has under that name.
        if let Some(copy) = copy {
            let proof = Proof::withheld(world, turn, id, copy)?;
            return turn.write(proof.delete(None), None);
        }
        *turn.memo() = Some(KEPT_HOME);
        return Ok(Supply::Ready);
    }
    let wanted = content(&source);
    let passed_on = metadata::labels_only(metadata::passed_on_to_copy(&source["metadata"]));
    let digest = fingerprint(&(CONTENT.map(|field| &wanted[field]), &passed_on));
    *turn.memo() = Some(digest);
    if copy.is_some_and(|copy| copy.digest == digest) {
        return Ok(Supply::Ready);
    }
    let existing = match existing(world, turn, id, copy.is_some())? {
        Ok(existing) => existing,
        Err(blocked) => return Ok(blocked),
    };
    if let Some((copy, held)) = &existing
        && let Some(proof) = Proof::outdated(world, turn, copy, held, &wanted)?
    {
        return turn.write(proof.delete(None), None);
    }
    let synced = existing.as_ref().map_or("", |(_, object)| annotation(object, marks::SYNCED));
    let mut metadata = Owner::marks(world.config, &id.home);
    metadata::apply(&mut metadata, &passed_on, synced, None);
    store(world, turn, id, existing, metadata, wanted)
}

/// Why a pod that refers to a withheld source cannot start.
pub fn refusal(kind: Kind, name: &str) -> String {
    format!(
        "{} {name:?} may not leave home, by its annotation {}; run the pod at home, or have the owner remove that",
        kind.name(),
        marks::REFLECT
    )
}

/// The owner's no outranks a pod's need to restart. What runs keeps what it has read.
fn withhold(
    world: &OnCluster,
    turn: &mut Turn,
    id: &CopyId,
    source: &Value,
    copy: Option<&Copy>,
) -> Flow<Supply> {
    let kind = id.source.kind();
    let why = refusal(kind, &id.home.name);
    if let Some(copy) = copy {
        let proof = Proof::withheld(world, turn, id, copy)?;
        for pod in world.remote.twins_using(world.config, id).filter_map(|twin| world.pod_of(twin)) {
            let message = format!("its containers run on, but may be unable to start again: {why}");
            turn.warn(Kind::Pod, &pod.meta, "CopyWithdrawn", message);
        }
        return turn.write(proof.delete(None), None);
    }
    let message =
        format!("an offloaded pod or an exposed Ingress needs it, but {} keeps it at home", marks::REFLECT);
    turn.warn(kind, &Meta::read(source), "NotReflected", message);
    *turn.memo() = Some(WITHHELD);
    Ok(Supply::Blocked(why))
}

/// Whether a public Ingress takes its certificate from this copy.
fn is_certified(world: &OnCluster, id: &CopyId) -> Flow<bool> {
    if !world.config.network.exposure || id.source != Source::Secret {
        return Ok(false);
    }
    let (ingresses, copies) = (world.home.originals(Kind::Ingress)?, world.cluster.reflected(Kind::Ingress)?);
    ingresses.loaded().and(copies.loaded_in(&id.place))?;
    Ok(ingresses.in_namespace(&id.home.namespace).any(|ingress| {
        let copy = Key::new(id.place.clone(), world.config.remote_name(&ingress.meta.key));
        reflection::certificates(world.config, ingress, &id.place).contains(id)
            && copies.last_known(&copy).is_some()
    }))
}

/// Whether a pod that has been given this copy could not restart without it.
fn is_relied_on(world: &OnCluster, id: &CopyId) -> bool {
    let requires = |pod: &Arc<HomePod>| {
        pod.needs.iter().any(|need| need.source == id.source && need.name == id.home.name && !need.optional)
    };
    let was_given = |pod: &HomePod| pod.started || world.remote.twins_named(&pod.meta.key).next().is_some();
    // A twin counts whatever has become of its pod's record.
    world.remote.twins_using(world.config, id).any(|twin| world.pod_of(twin).is_none_or(requires))
        || world.users_of(id).any(|pod| requires(pod) && was_given(pod))
}

fn without_source(world: &OnCluster, turn: &mut Turn, id: &CopyId, copy: Option<&Copy>) -> Flow<Supply> {
    match copy {
        Some(copy) if !is_relied_on(world, id) => {
            let proof = Proof::sourceless(world, turn, id, copy)?;
            return turn.write(proof.delete(None), None);
        }
        Some(_) => {}
        // An optional reference must not find an object of the remote's own under that name.
        None => {
            if let Err(blocked) = existing(world, turn, id, true)? {
                return Ok(blocked);
            }
        }
    }
    *turn.memo() = Some(NO_SOURCE);
    Ok(Supply::Missing { kept: copy.is_some() })
}

/// What stands in for the source of this copy, if it is one of our ConfigMaps.
fn generated(world: &OnCluster, id: &CopyId) -> Flow<Option<Value>> {
    let variables = match (id.source, &*id.home.name) {
        (Source::ConfigMap, links::OF_API) => links::of_api(world.config),
        (Source::ConfigMap, links::OF_SERVICES) => of_copies(world, id)?,
        _ => return Ok(None),
    };
    let mut source = json!({});
    source.set("data", (!variables.is_empty()).then(|| variables.into_iter().collect::<Value>()));
    Ok(Some(source))
}

fn of_copies(world: &OnCluster, id: &CopyId) -> Flow<links::Variables> {
    let copies = world.cluster.reflected(Kind::Service)?;
    copies.loaded_in(&id.place)?;
    let each = copies.in_namespace(&id.place).filter_map(|copy| {
        let home = Some(&copy.owner.home).filter(|home| home.namespace == id.home.namespace)?;
        let address = copy.cluster_ip.as_deref().filter(|_| *home.name != *BRIDGE)?;
        links::variables(&home.name, address, &copy.content.unpack())
    });
    Ok(each.take(links::MOST_SERVICES).flatten().collect())
}
