//! What copies and claims must have come to once faults stop.

use holdfast_core::api::{Json, Key, Kind, marks};
use serde_json::Value;

use crate::names::{CLAIM, NAMESPACES, SERVICE, claim_in, place_of, widget};
use crate::objects::{home_of, is_ours, mark, uid};
use crate::stage::Stage;

/// The remote claim that holds the data of the home claim, if home has recorded one and it is still there.
fn data<'a>(stage: &'a Stage, claim: &Key) -> Option<&'a Value> {
    let claim = stage.home.get(Kind::Claim, claim)?;
    let volume = stage.home.get(Kind::Volume, &Key::global(format!("pvc-{}", uid(claim))))?;
    stage.remote.values(Kind::Claim).find(|claim| uid(claim) == mark(volume, marks::CLAIM_UID))
}

/// Whether this pod rightly waits for a claim that is missing, or whose data is lost.
pub fn lacks_data(stage: &Stage, pod: &Value) -> bool {
    let (words, claim) =
        (pod["status"]["message"].text(), Key::new(pod["metadata"]["namespace"].text(), CLAIM));
    let stated = if stage.home.get(Kind::Claim, &claim).is_some() { "is gone" } else { "does not exist" };
    claim_in(pod).is_some() && data(stage, &claim).is_none() && words.contains(stated)
}

fn is_reflected(stage: &Stage, service: &Key) -> Result<(), String> {
    let original =
        stage.home.get(Kind::Service, service).filter(|service| mark(service, marks::REFLECT) != "false");
    let shape = |service: &Value| (service["spec"]["ports"].clone(), service["spec"]["clusterIP"] == "None");
    for place in stage.remote.all(Kind::Namespace).map(|(key, _)| &key.name) {
        let in_use = stage.home.all(Kind::Pod).any(|(key, pod)| {
            key.namespace == service.namespace
                && pod["status"]["phase"] == "Running"
                && place_of(pod) == **place
        });
        let copy =
            stage.remote.get(Kind::Service, &Key::new(place.clone(), stage.config.remote_name(service)));
        match (original, copy) {
            (_, Some(other)) if !is_ours(&stage.config, other) || home_of(other) != *service => {}
            (Some(original), Some(copy)) if shape(original) != shape(copy) => {
                return Err("the Service's copy is outdated".into());
            }
            (Some(_), None) if in_use => return Err("the Service has no copy".into()),
            (None, Some(_)) => return Err("the Service's copy is left over".into()),
            _ => {}
        }
    }
    Ok(())
}

pub fn converged(stage: &Stage) -> Result<(), String> {
    let facts = &stage.truth.copies;
    NAMESPACES.iter().try_for_each(|namespace| is_reflected(stage, &Key::new(*namespace, SERVICE)))?;
    let is_listed = stage.node().is_some_and(|node| !mark(node, marks::REFLECTED).is_empty());
    if is_listed || (stage.remote.all(widget().into_kind()).next().is_some() && !facts.restored) {
        return Err("a copy of a kind that is no longer listed is left over".into());
    }
    if let Some((key, _)) =
        stage.home.all(Kind::Volume).find(|(key, _)| facts.spent.contains(&*key.name) && !facts.restored)
    {
        return Err(format!("volume {key} is left over"));
    }
    // A found claim is the operator's to delete. Only a restore or a late, empty duplicate may leave one.
    let is_found =
        |claim: &Value| stage.home.get(Kind::Volume, &Key::global(mark(claim, marks::HOME_VOLUME))).is_none();
    let is_left = |claim: &Value| is_found(claim) && facts.recorded.contains(uid(claim));
    let left = stage.remote.all(Kind::Claim).find(|(_, claim)| is_left(claim));
    left.filter(|_| !facts.restored).map_or(Ok(()), |(key, _)| Err(format!("claim {key} is left over")))
}
