//! Parts a clone from the tenant whose snapshot it has. It writes only to the clone's own API.

use serde_json::{Value, json};

use super::Tenant;
use crate::api::Side::{Home, Remote};
use crate::api::{
    Json, Key, Kind, Meta, Query, Request, annotation, is_terminating, marks, merge_diff, name_of,
};
use crate::model::cluster_ip;
use crate::naming::home_endpoints;
use crate::naming::tenants::CLONING;
use crate::ops::plan::{Go, Seen, merge, wait, write};
use crate::proof::{Heir, Proof};

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// A Service's address cannot be changed, but it can be given up for a while. That keeps its UID, and loses nothing in a crash.
fn park(service: &Value) -> Request {
    let kept = service["spec"]
        .only(|field| !["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"].contains(&field));
    let mut parked = kept.only(|field| field == "selector");
    parked.set("type", "ExternalName");
    parked.set("externalName", "parked.invalid");
    let patch = json!({"metadata": {"annotations": {marks::PARKED: kept.to_string()}}, "spec": merge_diff(&service["spec"], &parked)});
    merge(Home, Kind::Service, service, patch)
}

fn unpark(service: &Value) -> Option<Request> {
    let kept: Value = serde_json::from_str(annotation(service, marks::PARKED)).ok()?;
    let patch = json!({"metadata": {"annotations": {marks::PARKED: null}}, "spec": merge_diff(&service["spec"], &kept)?});
    Some(merge(Home, Kind::Service, service, patch))
}

fn all(seen: &Seen, kind: Kind) -> Go<&[Value]> {
    seen.list(Home, kind, Query::default())
}

impl Tenant {
    /// Ends once the agent can start.
    pub fn disown(&self, seen: &Seen) -> Go {
        let secret = self.secret(seen)?;
        if annotation(secret, CLONING).is_empty() {
            return Ok(());
        }
        let heir = &Heir { name: &self.name, host: seen.id(Remote, &self.namespace)? };
        let inherited = |kind| {
            all(seen, kind).map(|all| Vec::from_iter(all.iter().filter(|it| heir.has_inherited(kind, it))))
        };
        let nodes = inherited(Kind::Node)?;
        // While the original's Node is there, so are addresses that only its host has.
        if !nodes.is_empty() {
            let has_address =
                |it: &&Value| cluster_ip(it).is_some() && Meta::read(it).key != home_endpoints();
            write("", all(seen, Kind::Service)?.iter().filter(has_address).map(park))?;
        }
        let volumes = inherited(Kind::Volume)?;
        let is_bound =
            |claim: &&Value| volumes.iter().any(|volume| claim["spec"]["volumeName"] == name_of(volume));
        let mark = |claim: &Value| {
            let marks = json!({"metadata": {"annotations": {marks::CLONED: claim["metadata"]["uid"], SELECTED_NODE: self.name}}});
            Request::upsert(Home, Kind::Claim, &Meta::read(claim).key, claim, marks)
        };
        write("", all(seen, Kind::Claim)?.iter().filter(is_bound).filter_map(mark))?;
        for (kind, objects) in
            [(Kind::Volume, volumes), (Kind::Node, nodes), (Kind::Pod, inherited(Kind::Pod)?)]
        {
            // A pod's finalizers are its Job's to remove.
            let is_held = |it: &Value| is_terminating(it) && !it["metadata"]["finalizers"].items().is_empty();
            let remove = |object: &&Value| match Proof::cloned(secret, heir, kind, object)? {
                _ if is_held(object) && kind != Kind::Pod => {
                    Some(merge(Home, kind, object, json!({"metadata": {"finalizers": null}})))
                }
                _ if is_held(object) && object["metadata"]["deletionGracePeriodSeconds"] == 0 => None,
                proof => Some(proof.delete(Some(0))),
            };
            write("", objects.iter().filter_map(remove))?;
        }
        Ok(())
    }

    /// The rest, which needs the agent: new addresses, and empty volumes.
    pub fn finish_clone(&self, seen: &Seen) -> Go {
        self.disown(seen)?;
        let secret = self.secret(seen)?;
        if annotation(secret, CLONING).is_empty() {
            return Ok(());
        }
        write("", all(seen, Kind::Service)?.iter().filter_map(unpark))?;
        for claim in all(seen, Kind::Claim)?
            .iter()
            .filter(|it| !annotation(it, marks::CLONED).is_empty() && !is_terminating(it))
        {
            let (meta, volume) = (Meta::read(claim), Key::global(claim["spec"]["volumeName"].text()));
            wait(
                seen.get(Home, Kind::Volume, &volume)?
                    .is_null()
                    .then(|| format!("claim {} to have a volume", meta.key)),
            )?;
            write("", [Request::annotate(Home, Kind::Claim, &meta, marks::CLONED, Value::Null)])?;
        }
        write("", [Request::annotate(Remote, Kind::Secret, &Meta::read(secret), CLONING, Value::Null)])
    }

    pub fn await_clone(&self, seen: &Seen) -> Go {
        let is_open = !annotation(self.secret(seen)?, CLONING).is_empty();
        wait(is_open.then(|| {
            "the clone's Services and claims to be its own; its agent's log says what holds them up".into()
        }))
    }
}
