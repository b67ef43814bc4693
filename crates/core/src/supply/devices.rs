//! ResourceClaims on the remote, one for each that home has made for a pod from a template.
//!
//! A pod's placeholders and its twin share them, so that the devices pass from one to the next. Each of those pods owns
//! them, and the remote collects them with the last. They are not watched, since few remotes have any.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{Json, Key, Kind, Meta, Patch, Request, Side, controller, is_name, is_terminating};
use crate::engine::{Flow, Halt, Turn};
use crate::model::{HomePod, Owner, World};
use crate::spec::all_at;
use crate::translate::devices::claim_name;

const AGAIN: Duration = Duration::from_secs(30);

/// A read that a cluster may refuse, because it has no such API or the agent's role is an older one.
fn look(turn: &mut Turn, side: Side, key: &Key) -> Flow<Result<Option<Arc<Value>>, String>> {
    let get = Request::get(side, Kind::ResourceClaim, key);
    match turn.read(get.clone()) {
        Err(Halt::Wait) => {
            let why = turn.refusal(&get).ok_or(Halt::Wait)?;
            Ok(Err(format!(
                "its devices need the {side} cluster's ResourceClaims, of resource.k8s.io/v1: {why}"
            )))
        }
        read => read.map(Ok),
    }
}

/// The spec of the claim that home has made for this entry of the pod's. Its template may have changed since.
fn source(turn: &mut Turn, pod: &HomePod, entry: &str) -> Flow<Result<Value, String>> {
    let status = pod.status.unpack();
    let name = status["resourceClaimStatuses"].item("name", entry)["resourceClaimName"].text();
    let found = if is_name(name) { look(turn, Side::Home, &pod.meta.key.sibling(name))? } else { Ok(None) };
    Ok(found.and_then(|found| {
        let own = found.filter(|claim| controller(claim).is_some_and(|owner| owner["uid"] == *pod.meta.uid));
        let claim =
            own.ok_or_else(|| format!("home has made no ResourceClaim for {entry:?}; see its template"))?;
        if all_at(&claim, &["spec", "devices", "requests", "*", "exactly", "adminAccess"])
            .contains(&&true.into())
        {
            return Err(format!(
                "adminAccess in {entry:?} is refused: it would open the devices of the remote's own pods"
            ));
        }
        Ok(claim["spec"].clone())
    }))
}

/// Why the pod's devices cannot be claimed in `place`. A remote without the API would run it with none.
pub fn obstacle(turn: &mut Turn, pod: &HomePod, place: &Arc<str>) -> Flow<Option<String>> {
    let spec = if pod.has_devices { pod.spec.unpack() } else { Value::Null };
    for entry in spec["resourceClaims"].items().iter().map(|entry| entry["name"].text()) {
        let key = Key::new(place.clone(), claim_name(pod, entry, 0));
        let why = match source(turn, pod, entry)? {
            Ok(_) => look(turn, Side::Remote, &key)?.err(),
            Err(why) => Some(why),
        };
        if why.is_some() {
            turn.wake_at(turn.now + AGAIN);
            return Ok(why);
        }
    }
    Ok(None)
}

/// Goes on once `user`, a remote pod that has no node yet, owns each claim that it names.
pub fn supply(world: &World, turn: &mut Turn, pod: &HomePod, user: &Meta) -> Flow {
    if !pod.has_devices {
        return Ok(());
    }
    // The remote may be about to collect a claim whose earlier owners have gone.
    turn.wake_at(turn.now + AGAIN);
    let found = turn.read(Request::get(Side::Remote, Kind::Pod, &user.key))?;
    let Some(found) = found.filter(|found| found["metadata"]["uid"] == *user.uid) else { return Ok(()) };
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": user.key.name, "uid": user.uid});
    for entry in found["spec"]["resourceClaims"].items() {
        let Some(name) = entry["resourceClaimName"].as_str().filter(|name| is_name(name)) else { continue };
        let key = user.key.sibling(name);
        let Some(claim) = turn.read(Request::get(Side::Remote, Kind::ResourceClaim, &key))? else {
            let spec = source(turn, pod, entry["name"].text())?.map_err(|_| Halt::Wait)?;
            let mut metadata = Owner::marks(world.config, &pod.meta.key);
            metadata.append("ownerReferences", [owner]);
            let claim = json!({"metadata": metadata, "spec": spec});
            return turn.write(Request::create(Side::Remote, Kind::ResourceClaim, &key, claim), None);
        };
        if is_terminating(&claim) || Owner::read(&claim).is_none_or(|it| !it.is(world.config)) {
            return turn.retry_soon();
        }
        let owners = &claim["metadata"]["ownerReferences"];
        if owners.item("uid", &user.uid).is_null() {
            let patch = json!({"metadata": {"ownerReferences": ([owners.items(), &[owner]].concat())}});
            let meta = Meta::read(&claim);
            return turn
                .write(Request::patch(Side::Remote, Kind::ResourceClaim, &meta, Patch::Merge, patch), None);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::tests::settle;

    #[test]
    fn only_the_pods_own_claim_is_copied_and_never_with_admin_access() {
        let pod = HomePod::read(&json!({
            "metadata": {"uid": "p"},
            "spec": {"resourceClaims": [{"name": "gpu"}]},
            "status": {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "made"}]},
        }));
        let why = |owner: &str, is_admin: bool| {
            let claim = json!({
                "metadata": {"ownerReferences": [{"uid": owner, "controller": true}]},
                "spec": {"devices": {"requests": [{"exactly": {"adminAccess": is_admin}}]}},
            });
            let answer = |read: &Request| (read.side == Side::Home).then(|| claim.clone());
            settle(0, answer, |turn| obstacle(turn, &pod, &"shop".into())).ok().unwrap()
        };
        assert_eq!(why("p", false), None);
        assert!(why("p", true).unwrap().contains("adminAccess"));
        assert!(why("another", false).unwrap().contains("no ResourceClaim"));
    }
}
