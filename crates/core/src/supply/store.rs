//! Writing a copy, and never over an object of the remote's own.

use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{Json, Key, Kind, Patch, Request, Side, merge_diff};
use crate::engine::{Flow, Note, Turn};
use crate::model::{CONTENT, Copy, CopyId, OnCluster, Owner, Supply};
use crate::spec::Source;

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

pub type Existing = Option<(Copy, std::sync::Arc<Value>)>;

/// Our object under the copy's name, or why that name cannot be used. A first create does not look.
pub fn existing(
    world: &OnCluster,
    turn: &mut Turn,
    id: &CopyId,
    look: bool,
) -> Flow<Result<Existing, Supply>> {
    let (kind, key) = (id.source.kind(), id.remote(world.config));
    if !look && !turn.collided(kind) {
        return Ok(Ok(None));
    }
    let Some(object) = turn.read(Request::get(Side::Remote, kind, &key))? else { return Ok(Ok(None)) };
    let plain = if kind == Kind::Secret { Source::Secret } else { Source::ConfigMap };
    match Copy::read(plain, &object).filter(|copy| copy.owner.is(world.config) && CopyId::of(copy) == *id) {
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
pub fn create(world: &OnCluster, turn: &mut Turn, request: Request, note: Option<Note>) -> Flow<String> {
    if turn.collided(request.kind)
        && let Some(holder) = turn.read(Request::get(Side::Remote, request.kind, &request.key))?
        && Owner::read(&holder).is_none_or(|owner| !owner.is(world.config))
    {
        return Ok(name_taken(turn, request.kind, &request.key));
    }
    turn.write(request, note)
}

/// Creates the copy, or patches it into shape.
pub fn store(
    world: &OnCluster,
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
        None => Request::create(Side::Remote, kind, &id.remote(world.config), body),
    };
    turn.write(request, None)
}
