//! Secrets and ConfigMaps: copied while a pod refers to them, and removed with their last user.

use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{Kind, Patch, Request, Side};
use crate::engine::{Flow, Halt, Note, Turn};
use crate::json::{Json, fingerprint, merge_diff};
use crate::object::{Copy, Key, Meta, Owner};
use crate::proof::Proof;
use crate::translate::{Source, links, metadata};
use crate::world::{CopyId, Subject, Supply, World, paired};
use crate::{liqo, marks, namespaces, tokens};

/// An unused copy stays this long, so that a pod's replacement finds it in place.
const LINGER: Duration = Duration::from_secs(2);
/// The memo of a source that home does not have.
const NO_SOURCE: u64 = 0;
/// The memo of a source for which, by Liqo's annotation, the remote's own object stands in.
const KEPT_HOME: u64 = 1;
/// The memo of a source that its owner does not let leave home.
const WITHHELD: u64 = 2;
const CONTENT: [&str; 3] = ["type", "data", "binaryData"];

/// A digest of the parts of a copy that come from home.
pub fn digest(copy: &Value) -> u64 {
    fingerprint(&(CONTENT.map(|field| &copy[field]), metadata::from_home(&copy["metadata"])))
}

pub fn decide(world: &World, turn: &mut Turn, id: &CopyId) -> Flow<Supply> {
    world.remote_id()?;
    world.pods.loaded()?;
    world.twins_known(&id.home.namespace)?;
    world.policies_loaded()?;
    let kind = id.source.kind();
    let copy = world
        .copies(kind)
        .get(&id.remote(&world.config))
        .known()?
        .map(|copy| &**copy)
        .filter(|copy| CopyId::of(copy) == *id);
    if id.source == Source::Tokens
        && copy.is_none()
        && let Some((_, pod)) = tokens::foreseen(world, &id.home).filter(|(tokens, _)| tokens == id)
    {
        return tokens::mint_ahead(world, turn, pod);
    }
    let subject = Subject::Copy(id.clone());
    let first_user = world.wanting(&subject).next();
    if first_user.is_none() && !is_certified(world, id)? {
        *turn.memo() = None;
        let idle = copy.filter(|copy| !copy.meta.terminating && world.holding(id).next().is_none());
        if let Some(copy) = idle.filter(|copy| turn.held_for(&copy.meta.uid, LINGER)) {
            let proof = Proof::unused(world, turn, id, copy)?;
            turn.attempt(proof.delete(None), None)?;
        }
        return Ok(Supply::Unused);
    }
    // Where an Ingress has a copy, its place is there.
    if copy.is_none() && first_user.is_some() && !namespaces::is_usable(world, &id.place)? {
        return Err(Halt::Wait);
    }
    if let Some(pod) = first_user.filter(|_| id.source == Source::Tokens) {
        return tokens::decide(world, turn, id, pod, copy);
    }
    // The memo is forgotten whenever the source changes, which only a running watch can tell us.
    if !world.followed.contains(&kind) {
        return Err(Halt::Wait);
    }
    match (*turn.memo(), copy) {
        (Some(source), Some(copy)) if source == copy.digest => return Ok(Supply::Ready),
        (Some(KEPT_HOME), None) => return Ok(Supply::Ready),
        (Some(WITHHELD), None) => return Ok(Supply::Blocked(refusal(kind, &id.home.name))),
        (Some(NO_SOURCE), None) => return Ok(Supply::Missing { kept: false }),
        (Some(NO_SOURCE), Some(_)) if is_relied_on(world, id) => return Ok(Supply::Missing { kept: true }),
        _ => {}
    }
    let source = match links::source(world, id)? {
        Some(generated) => Some(generated.into()),
        None => turn.read(Request::get(Side::Home, kind, &id.home))?,
    };
    let Some(source) = source else { return without_source(world, turn, id, copy) };
    if is_withheld(&source) {
        return withhold(world, turn, id, &source, copy);
    }
    if liqo::skips(&world.config, &source) {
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
    let synced =
        existing.as_ref().map_or("", |(_, object)| object["metadata"]["annotations"][marks::SYNCED].text());
    let mut metadata = Owner::marks(&world.config, &id.home);
    metadata::apply(&mut metadata, &passed_on, synced, None);
    store(world, turn, id, existing, metadata, wanted)
}

/// Whether the owner of a Secret or a ConfigMap keeps it at home. A misspelt no must not let it out.
pub fn is_withheld(source: &Value) -> bool {
    let word = source["metadata"]["annotations"][marks::REFLECT].as_str();
    word.is_some_and(|word| !word.eq_ignore_ascii_case("true"))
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
    world: &World,
    turn: &mut Turn,
    id: &CopyId,
    source: &Value,
    copy: Option<&Copy>,
) -> Flow<Supply> {
    let kind = id.source.kind();
    let why = refusal(kind, &id.home.name);
    if let Some(copy) = copy {
        let proof = Proof::withheld(world, turn, id, copy)?;
        let twins = world.holding(id).filter_map(|twin| world.twins.last_known(twin));
        for pod in twins.filter_map(|twin| world.pod_of(twin)) {
            let message = format!("its containers run on, but may be unable to start again: {why}");
            turn.tell(Note::warning(Kind::Pod, &pod.meta, "CopyWithdrawn", message));
        }
        return turn.write(proof.delete(None), None);
    }
    let message =
        format!("an offloaded pod or an exposed Ingress needs it, but {} keeps it at home", marks::REFLECT);
    turn.tell(Note::warning(kind, &Meta::read(source), "NotReflected", message));
    *turn.memo() = Some(WITHHELD);
    Ok(Supply::Blocked(why))
}

/// Whether a public Ingress takes its certificate from this copy.
fn is_certified(world: &World, id: &CopyId) -> Flow<bool> {
    if !world.config.network.exposure {
        return Ok(false);
    }
    let ingresses = world.mirror(Kind::Ingress)?;
    ingresses.originals.loaded().and(ingresses.copies.loaded_in(&id.place))?;
    let has_copy = |ingress: &Key| {
        ingresses.copies.last_known(&Key::new(id.place.clone(), world.config.remote_name(ingress))).is_some()
    };
    Ok(paired(&world.certified, id).any(has_copy))
}

pub fn content(source: &Value) -> Value {
    let mut content = json!({});
    CONTENT.iter().for_each(|field| content.set(field, source[field].clone()));
    // The remote's controllers would fill one of these with its own credentials, or honour it.
    if matches!(
        source["type"].text(),
        "kubernetes.io/service-account-token" | "bootstrap.kubernetes.io/token"
    ) {
        content.set("type", "Opaque");
    }
    content
}

/// Whether a pod that has been given this copy could not restart without it.
fn is_relied_on(world: &World, id: &CopyId) -> bool {
    let by_orphan = world
        .holding(id)
        .filter_map(|key| world.twins.last_known(key))
        .any(|twin| world.pod_of(twin).is_none());
    by_orphan
        || world.wanting(&Subject::Copy(id.clone())).any(|pod| {
            pod.needs
                .iter()
                .any(|need| need.source == id.source && need.name == id.home.name && !need.optional)
                && (pod.started || world.twins_named(&pod.meta.key).next().is_some())
        })
}

fn without_source(world: &World, turn: &mut Turn, id: &CopyId, copy: Option<&Copy>) -> Flow<Supply> {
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

type Existing = Option<(Copy, std::sync::Arc<Value>)>;

/// Our object under the copy's name, or why that name cannot be used. A first create does not look.
pub fn existing(world: &World, turn: &mut Turn, id: &CopyId, look: bool) -> Flow<Result<Existing, Supply>> {
    let (kind, key) = (id.source.kind(), id.remote(&world.config));
    if !look && !turn.collided(kind) {
        return Ok(Ok(None));
    }
    let Some(object) = turn.read(Request::get(Side::Remote, kind, &key))? else { return Ok(Ok(None)) };
    let plain = if kind == Kind::Secret { Source::Secret } else { Source::ConfigMap };
    match Copy::read(plain, &object).filter(|copy| copy.owner.is(&world.config) && CopyId::of(copy) == *id) {
        Some(copy) => Ok(Ok(Some((copy, object)))),
        None => Ok(Err(Supply::Blocked(name_taken(turn, kind, &key)))),
    }
}

/// Says that the remote has an object of its own under a copy's name.
pub fn name_taken(turn: &mut Turn, kind: Kind, key: &Key) -> String {
    // No watch of ours covers it, so only asking again shows when it has gone.
    turn.keep_setbacks();
    turn.wake_at(turn.now + Duration::from_secs(15));
    format!("the remote has its own {} {key}; rename one of the two", kind.name())
}

/// Creates an object that its cache lacks. It returns only if the name is someone else's, and says so.
pub fn create(world: &World, turn: &mut Turn, request: Request, note: Option<Note>) -> Flow<String> {
    if turn.collided(request.kind)
        && let Some(holder) = turn.read(Request::get(Side::Remote, request.kind, &request.key))?
        && Owner::read(&holder).is_none_or(|owner| !owner.is(&world.config))
    {
        return Ok(name_taken(turn, request.kind, &request.key));
    }
    turn.write(request, note)
}

/// Creates the copy, or patches it into shape.
pub fn store(
    world: &World,
    turn: &mut Turn,
    id: &CopyId,
    existing: Existing,
    metadata: Value,
    wanted: Value,
) -> Flow<Supply> {
    let kind = id.source.kind();
    let mut body = match &existing {
        Some((_, object)) => merge_diff(&content(object), &wanted).unwrap_or_default(),
        None => wanted,
    };
    body.set("metadata", metadata);
    let request = match existing {
        Some((copy, _)) => Request::patch(Side::Remote, kind, &copy.meta, Patch::Merge, body),
        None => Request::create(Side::Remote, kind, &id.remote(&world.config), body),
    };
    turn.write(request, None)
}
