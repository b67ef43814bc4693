//! Replicas that are evicted so that their replacements run at home.

use super::Proof;
use crate::api::{Json, Key, Kind, Query, Reason, Request, Side, controller, is_name, is_terminating};
use crate::engine::{Flow, Turn};
use crate::model::HomePod;

impl Proof {
    /// Its controller must be there, and have every replica Ready. So if one replacement fails, no other pod follows.
    pub fn drifted(turn: &mut Turn, pod: &HomePod) -> Flow<Option<Self>> {
        let Key { namespace, name } = &pod.meta.key;
        let found =
            turn.fetch(Request::list(Side::Home, Kind::Pod, namespace, Query::named(name).metadata()))?;
        let found = &found["items"][0];
        // An Eviction may not lengthen a grace period, and with none the pod's name would be free while its twin ran.
        let may_go = pod.is_replica() && !pod.lacks_grace();
        let is_it = found["metadata"]["uid"] == *pod.meta.uid && !is_terminating(found) && may_go;
        let Some(owner) = controller(found).filter(|owner| is_it && is_name(owner["name"].text())) else {
            return Ok(None);
        };
        let kind = if owner["kind"] == "StatefulSet" { Kind::StatefulSet } else { Kind::ReplicaSet };
        let set = turn.read(Request::get(Side::Home, kind, &pod.meta.key.sibling(owner["name"].text())))?;
        let is_whole = set.is_some_and(|set| {
            let (metadata, status) = (&set["metadata"], &set["status"]);
            let has_all = |count: &&str| status[count].is_u64() && status[count] == set["spec"]["replicas"];
            metadata["uid"] == owner["uid"]
                && !is_terminating(&set)
                && status["observedGeneration"] == metadata["generation"]
                && ["replicas", "availableReplicas"].iter().all(has_all)
        });
        Ok(is_whole.then(|| Self::new(Side::Home, Kind::Pod, &pod.meta, Reason::Drifted)))
    }
}
