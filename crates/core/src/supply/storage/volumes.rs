//! Which claims get a volume at home, and what it says, wherever their data goes.

use std::sync::Arc;

use serde_json::{Value, json};

use super::HOME_FIELDS;
use crate::api::{Key, Kind, clip, is_name, marks};
use crate::engine::{Flow, Turn};
use crate::model::{Claim, StorageClass, World};
use crate::naming::pools;

/// The class by which a remote could provision a claim. Home's default will do if it leaves the choice to the claim's first pod.
pub(super) fn class_of(world: &World, claim: &Claim) -> Flow<Option<Arc<StorageClass>>> {
    let class = world.home.classes.get(&Key::global(claim.class.clone())).known()?;
    Ok(class
        .filter(|it| it.is_virtual || it.waits)
        .cloned()
        .or_else(|| claim.is_classless.then(|| StorageClass::none().into())))
}

pub(super) fn refusal(claim: &Claim) -> Option<String> {
    if let Some(name) = claim.adopts.as_ref().filter(|name| !is_name(name)) {
        return Some(format!(
            "{} of claim {:?} must name a remote claim, not {:?}",
            marks::ADOPTS,
            claim.meta.key.name,
            clip(name, 100)
        ));
    }
    let spec = claim.spec.unpack();
    let field = HOME_FIELDS.into_iter().find(|field| !spec[field].is_null())?;
    Some(format!(
        "spec.{field} of claim {:?} names something at home, which the remote cannot use",
        claim.meta.key.name
    ))
}

/// For a claim that a pod on this node needs: its class, and why it can have no volume, if so.
pub fn wanted(
    world: &World,
    turn: &mut Turn,
    claim: &Claim,
) -> Flow<Option<(Arc<StorageClass>, Option<String>)>> {
    let (key, config) = (&claim.meta.key, world.config);
    let is_mounted = || world.node.mounting(key).next().is_some();
    let is_ours = claim.selected.as_ref().map_or_else(is_mounted, |node| pools::is_on(&config.node, node));
    let Some(class) = class_of(world, claim)? else { return Ok(None) };
    if !is_ours {
        if !class.waits {
            let message =
                format!("storage class {} needs volumeBindingMode: WaitForFirstConsumer", claim.class);
            turn.warn(Kind::Claim, &claim.meta, "ProvisioningFailed", message);
        }
        return Ok(None);
    }
    let unlisted = !config.namespaces.allows(&key.namespace);
    let unlisted = unlisted
        .then(|| format!("namespace {} is not offloaded; see the agent's --namespaces", key.namespace));
    let leaving = world.node.is_unpeering().then(|| "this node is being unpeered".into());
    let unheeded = class.unheeded.as_ref().map(|setting| {
        format!(
            "the remote would never see the {setting} of storage class {}; set it in the remote's class",
            claim.class
        )
    });
    Ok(Some((class, refusal(claim).or(unheeded).or(unlisted).or(leaving))))
}

pub fn body(world: &World, claim: &Claim, class: &StorageClass, csi: Value, capacity: &str) -> Flow<Value> {
    let (key, config, spec) = (&claim.meta.key, world.config, claim.spec.unpack());
    let here = json!({"key": marks::NODE, "operator": "In", "values": [config.node]});
    Ok(json!({
        "metadata": {
            "labels": {marks::NODE: config.node},
            "annotations": {
                marks::FORMAT: marks::CURRENT_FORMAT.to_string(),
                marks::REMOTE_ID: world.remote_id()?,
                "pv.kubernetes.io/provisioned-by": marks::PROVISIONER,
            },
        },
        "spec": {
            "accessModes": spec["accessModes"],
            "capacity": {"storage": capacity},
            "claimRef": {
                "apiVersion": "v1", "kind": Kind::Claim.name(), "namespace": key.namespace, "name": key.name, "uid": claim.meta.uid,
            },
            "csi": csi,
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
            "persistentVolumeReclaimPolicy": class.reclaim,
            "storageClassName": claim.class,
            "volumeMode": spec["volumeMode"],
        },
    }))
}
