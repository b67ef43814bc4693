//! ReplicaSets, and what must hold of the replicas that drift back home.

use holdfast_core::api::{Json, Kind, holds, marks, name_of};
use serde_json::{Value, json};

use super::kubernetes::SHUNS_HOME;
use super::room::{place_of, room};
use super::{Verdict, World, require, spec};
use crate::names::at_home;
use crate::objects::{has_mark, is_live, uid};
use crate::server::Call;

const SET: &str = "set";

fn set_of(pod: &Value) -> &str {
    pod["metadata"]["labels"][SET].text()
}

fn replicas<'a>(world: &'a World, set: &'a str) -> impl Iterator<Item = &'a Value> {
    world.clusters[0].values(Kind::Pod).filter(move |pod| set_of(pod) == set && is_live(pod))
}

/// Whether the pod's set has all its replicas, and no budget forbids a disruption.
fn may_lose_one(world: &World, pod: &Value) -> bool {
    let (home, key) = (&world.clusters[0], at_home(set_of(pod)));
    let ready = replicas(world, set_of(pod)).filter(|pod| holds(pod, "Ready")).count();
    home.get(Kind::ReplicaSet, &key).is_some_and(|set| set["spec"]["replicas"] == ready)
        && home.get(Kind::PodDisruptionBudget, &key).is_none()
}

/// For a pod that runs in a world that has settled.
pub fn has_drifted(world: &World, pod: &Value) -> Verdict {
    let is_due = world.drifts
        && place_of(pod) != Some(0)
        && has_mark(pod, marks::TURNED_AWAY)
        && may_lose_one(world, pod)
        && !replicas(world, set_of(pod)).any(|other| has_mark(other, marks::STAYS));
    require(!is_due || room(world, 0, pod) == 0, || format!("{} stays, although home has room", name_of(pod)))
}

impl World {
    pub(super) fn add_replicas(&mut self, name: &str) {
        let labels = json!({SET: name, SHUNS_HOME: (self.random.u8(..4) == 0).to_string()});
        if self.random.u8(..5) == 0 {
            let budget = json!({"spec": {"selector": {"matchLabels": {SET: name}}}, "status": {"disruptionsAllowed": 0}});
            self.create(0, Kind::PodDisruptionBudget, &at_home(name), budget);
        }
        let template = json!({"metadata": {"labels": labels}, "spec": spec(1)});
        let set = json!({"metadata": {"generation": 1}, "spec": {"replicas": self.random.u8(1..4), "template": template}});
        self.create(0, Kind::ReplicaSet, &at_home(name), set);
        self.stirred = true;
    }

    pub(super) fn run_replica_sets(&mut self) {
        for (key, old) in self.clusters[0].copied(Kind::ReplicaSet) {
            let all = replicas(self, &key.name).count();
            let ready = replicas(self, &key.name).filter(|pod| holds(pod, "Ready")).count();
            let mut set = Value::clone(&old);
            set.set("status", json!({"observedGeneration": 1, "replicas": all, "availableReplicas": ready}));
            if set != *old {
                self.clusters[0].commit(Kind::ReplicaSet, &key, set, false);
            }
            if Some(all as u64) < old["spec"]["replicas"].as_u64() {
                let mut pod = old["spec"]["template"].clone();
                let owner =
                    json!({"kind": "ReplicaSet", "name": key.name, "uid": uid(&old), "controller": true});
                pod.slot("metadata").append("ownerReferences", [owner]);
                self.submit(&format!("{}-{}", key.name, self.clusters[0].version), pod);
            }
        }
    }

    /// Sees an eviction before it is served.
    pub(super) fn judge_eviction(&self, call: &Call) -> Verdict {
        let home = &self.clusters[0];
        let Some(pod) = home.get(Kind::Pod, &call.key).filter(|pod| is_live(pod)) else { return Ok(()) };
        let (name, key) = (name_of(pod), at_home(set_of(pod)));
        let is_free =
            home.get(Kind::ReplicaSet, &key).is_some() && home.get(Kind::PodDisruptionBudget, &key).is_none();
        require(self.drifts && is_free, || format!("{name} is evicted, and must stay"))?;
        // A request that is slow can cross another agent's, or a preemption. A budget is for that.
        let is_crossed = self.is_rough || self.has_priorities || self.now.0 < self.last_end.0 + 100;
        require(is_crossed || may_lose_one(self, pod), || {
            format!("{name} is evicted while its set lacks a replica")
        })
    }
}
