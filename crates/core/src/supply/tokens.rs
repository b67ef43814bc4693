//! A pod's service account tokens: minted at home, bound to the pod, and held in a remote Secret.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::store;
use crate::api::{Json, Key, Kind, Recorded, Request, Side, Timestamp, Verb, marks};
use crate::engine::{Flow, Halt, Turn};
use crate::model::{Copy, CopyId, HomePod, OnCluster, Owner, Supply, World};
use crate::spec::{Source, token_key, token_projections};

const LONGEST_USE: Duration = Duration::from_secs(24 * 3600);
/// The API server refuses a token that is further than this from being valid yet.
const CLOCK_LEEWAY: Duration = Duration::from_secs(60);
/// Tokens that were minted ahead are dropped if their pod has no record by then.
const RECORD_PATIENCE: Duration = Duration::from_secs(30);

pub fn decide(
    world: &OnCluster,
    turn: &mut Turn,
    id: &CopyId,
    pod: &HomePod,
    copy: Option<&Copy>,
) -> Flow<Supply> {
    // The Secret goes by the pod's name, and an earlier pod's twin must not get this pod's identity.
    if world.remote.twins_named(&id.home).any(|twin| twin.pod_uid != pod.meta.uid) {
        return Err(Halt::Wait);
    }
    let (holder, now) = (holder(pod), world.time(turn));
    let is_current = |turn: &mut Turn, copy: &Copy| {
        let minted = copy.minted.as_ref().filter(|minted| *minted.holder == holder);
        minted.is_some_and(|minted| are_current(world, turn, minted.at, minted.expires))
    };
    if copy.is_some_and(|copy| is_current(turn, copy)) {
        return Ok(Supply::Ready);
    }
    turn.based_on(&holder);
    let existing = match store::existing(world, turn, id, copy.is_some())? {
        Ok(Some((copy, _))) if is_current(turn, &copy) => return Ok(Supply::Ready),
        Ok(existing) => existing,
        Err(blocked) => return Ok(blocked),
    };

    let (data, expires) = mint_all(turn, pod, now)?;
    let mut metadata = Owner::marks(world.config, &id.home);
    let annotations = metadata.slot("annotations");
    annotations.set(marks::MINTED_FOR, holder);
    annotations.set(marks::MINTED_AT, now.json());
    annotations.set(marks::EXPIRES_AT, expires.json());
    store::store(world, turn, id, existing, metadata, json!({"type": "Opaque", "data": data}))
}

/// A remade twin gets new tokens, which also shows that its account still exists.
fn holder(pod: &HomePod) -> String {
    format!("{}/{}", pod.meta.uid, pod.record().map_or(0, |record| record.losses))
}

/// The tokens that a new pod will need as soon as it has its record.
pub fn foreseen<'a>(world: &OnCluster<'a>, key: &Key) -> Option<(CopyId, &'a HomePod)> {
    let pod = world.node.pods.last_known(key).filter(|pod| {
        pod.recorded == Recorded::No
            && !(pod.started || pod.meta.terminating || pod.handed_over || pod.phase.is_final())
            && pod.needs.iter().any(|need| need.source == Source::Tokens)
            && world.refusal(pod).is_none()
            && !pod.is_needless(world.config)
    })?;
    let id = CopyId { source: Source::Tokens, home: key.clone(), place: world.place(&key.namespace) };
    // Otherwise they would be dropped in the wait for the place.
    world.is_open(&key.namespace, &id.place).then_some((id, pod))
}

/// Mints them while the record is being written, for [`decide`] to find. Nothing is placed before the record.
pub fn mint_ahead(world: &OnCluster, turn: &mut Turn, pod: &HomePod) -> Flow<Supply> {
    if turn.held_for(&pod.meta.uid, RECORD_PATIENCE) {
        // Nothing else would end this wait if the pod went without ever having a record.
        turn.wake_at(turn.now + RECORD_PATIENCE);
        return Err(Halt::Wait);
    }
    turn.based_on(&holder(pod));
    mint_all(turn, pod, world.time(turn))?;
    turn.wait_with_readings()
}

/// The Secret's data, and the first expiry.
fn mint_all(turn: &mut Turn, pod: &HomePod, now: Timestamp) -> Flow<(Value, Timestamp)> {
    let (spec, mut data, mut expires) = (pod.spec.unpack(), json!({}), Timestamp(i64::MAX));
    for (position, projection) in token_projections(&spec).into_iter().enumerate() {
        let (token, end) = mint(turn, pod, &spec, projection, now)?;
        data.set(&token_key(position), STANDARD.encode(token));
        expires = expires.min(end);
    }
    Ok((data, expires))
}

/// Whether tokens of this age need no renewal yet. There is another turn when they do.
pub fn are_current(world: &World, turn: &mut Turn, minted: Timestamp, expires: Timestamp) -> bool {
    let now = world.time(turn);
    let due = minted + ((expires - minted) / 5 * 4).clamp(Duration::from_secs(10), LONGEST_USE);
    turn.reached(turn.now + (minted - (now + CLOCK_LEEWAY))) && !turn.reached(turn.now + (due - now))
}

/// A token, and its expiry.
pub fn mint(
    turn: &mut Turn,
    pod: &HomePod,
    spec: &Value,
    projection: &Value,
    now: Timestamp,
) -> Flow<(String, Timestamp)> {
    let key = pod.meta.key.sibling(spec["serviceAccountName"].as_str().unwrap_or("default"));
    let verb = Verb::Token(token_request(pod, projection));
    let status = &turn.fetch(Request { side: Side::Home, kind: Kind::ServiceAccount, key, verb })?["status"];
    Ok((status["token"].text().into(), Timestamp::parse(&status["expirationTimestamp"]).unwrap_or(now)))
}

fn token_request(pod: &HomePod, projection: &Value) -> Value {
    let audiences: Vec<&str> =
        projection["audience"].as_str().filter(|audience| !audience.is_empty()).into_iter().collect();
    json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {
            "audiences": audiences,
            "expirationSeconds": projection["expirationSeconds"],
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod.meta.key.name, "uid": pod.meta.uid},
        },
    })
}
