//! Devices: the claims that home makes from templates, and how a remote allocates and collects its own.

use holdfast_core::api::{Json, Key, Kind, name_of};
use serde_json::{Value, json};

use super::World;
use crate::objects::{is_final, uid};
use crate::server::{Op, Server};

/// Label of a node: how many it has.
pub const DEVICES: &str = "example.com/devices";

pub fn wants_device(pod: &Value) -> bool {
    !pod["spec"]["resourceClaims"].is_null()
}

fn claim_of(pod: &Value) -> Key {
    Key::new(
        pod["metadata"]["namespace"].text(),
        pod["spec"]["resourceClaims"][0]["resourceClaimName"].text(),
    )
}

/// A scheduler does not look at such a pod.
pub fn lacks_claim(cluster: &Server, pod: &Value) -> bool {
    !claim_of(pod).name.is_empty() && cluster.get(Kind::ResourceClaim, &claim_of(pod)).is_none()
}

pub fn free_devices(cluster: &Server, node: &Value) -> u64 {
    let taken = cluster.values(Kind::ResourceClaim).filter(|claim| claim["status"]["node"] == name_of(node));
    node["metadata"]["labels"][DEVICES].text().parse().unwrap_or(0u64).saturating_sub(taken.count() as u64)
}

/// A nomination counts for nothing here.
pub fn has_device(cluster: &Server, pod: &Value, node: &Value) -> bool {
    let allocated =
        cluster.get(Kind::ResourceClaim, &claim_of(pod)).and_then(|it| it["status"]["node"].as_str());
    !wants_device(pod) || allocated.map_or(free_devices(cluster, node) > 0, |there| there == name_of(node))
}

impl World {
    /// For a pod that has just been made at home.
    pub(super) fn make_claim(&mut self, key: &Key) {
        let Some(pod) = self.clusters[0].get(Kind::Pod, key).filter(|pod| wants_device(pod)) else { return };
        let (mut pod, name) = (Value::clone(pod), format!("{}-device", key.name));
        let owner = json!({"kind": "Pod", "uid": uid(&pod), "controller": true});
        let claim = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"devices": {"requests": [{"name": "one"}]}}});
        pod.slot("status")
            .set("resourceClaimStatuses", json!([{"name": "device", "resourceClaimName": name}]));
        self.clusters[0].commit(Kind::Pod, key, pod, false);
        self.create(0, Kind::ResourceClaim, &key.sibling(name), claim);
    }

    /// A claim is allocated while a pod that has a node uses it, and is collected once it has no owner and no use.
    pub(super) fn run_claims(&mut self, cluster: usize) {
        for (key, old) in self.clusters[cluster].copied(Kind::ResourceClaim) {
            let pods = || self.clusters[cluster].values(Kind::Pod);
            let node = pods()
                .filter(|pod| claim_of(pod) == key && !is_final(pod))
                .find_map(|pod| pod["spec"]["nodeName"].as_str());
            let is_owned =
                pods().any(|pod| !old["metadata"]["ownerReferences"].item("uid", uid(pod)).is_null());
            let mut claim = Value::clone(&old);
            claim.set("status", node.map(|node| json!({"node": node})));
            if !is_owned && node.is_none() {
                self.call(cluster, Kind::ResourceClaim, &key, &Op::Delete(json!({})));
            } else if claim != *old {
                self.clusters[cluster].commit(Kind::ResourceClaim, &key, claim, false);
                self.publish(cluster);
            }
        }
    }
}
