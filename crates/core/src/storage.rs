//! Claims. A home claim of a virtual class gets a volume at home, which records a claim on the remote.
//!
//! A twin is made only for the recorded claim, so data is never silently replaced by an empty disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::{Kind, Request, Side};
use crate::engine::{Flow, Halt, Note, Turn};
use crate::json::{Json, short_hash};
use crate::object::{Claim, HomePod, Key, Owner, StorageClass, Volume};
use crate::placement::with_suffix;
use crate::proof::Proof;
use crate::world::{Subject, Supply, World};
use crate::{copies, marks, translate};

/// By home claim, the name of the remote one.
pub type Claims = BTreeMap<Arc<str>, Arc<str>>;

fn class_of<'a>(world: &'a World, claim: &Claim) -> Flow<Option<&'a Arc<StorageClass>>> {
    world.classes.get(&Key::global(claim.class.clone())).known()
}

fn refusal(claim: &Claim) -> Option<String> {
    let spec = claim.spec.unpack();
    let fields = ["dataSource", "dataSourceRef", "selector", "volumeAttributesClassName"];
    let field = fields.into_iter().find(|field| !spec[field].is_null())?;
    Some(format!(
        "spec.{field} of claim {:?} names something at home, which the remote cannot use",
        claim.meta.key.name
    ))
}

/// Gives a claim its volume, once a pod on this node needs it.
pub fn provision(world: &World, turn: &mut Turn, key: &Key) -> Flow {
    let claim =
        world.claims.get(key).known()?.filter(|claim| claim.volume.is_none() && !claim.meta.terminating);
    let Some(claim) = claim else { return Ok(()) };
    let config = &world.config;
    let is_ours = claim
        .selected
        .as_ref()
        .map_or_else(|| world.mounting(key).next().is_some(), |node| *node == config.node);
    let Some(class) = class_of(world, claim)? else { return Ok(()) };
    if !is_ours {
        if !class.waits {
            let message =
                format!("storage class {} needs volumeBindingMode: WaitForFirstConsumer", claim.class);
            turn.tell(Note::warning(Kind::Claim, &claim.meta, "ProvisioningFailed", message));
        }
        return Ok(());
    }
    let name = Key::global(format!("pvc-{}", claim.meta.uid));
    if world.volumes.get(&name).known()?.is_some() {
        return Ok(());
    }
    let unlisted = !config.namespaces.allows(&key.namespace);
    let unlisted = unlisted
        .then(|| format!("namespace {} is not offloaded; see the agent's --namespaces", key.namespace));
    if let Some(why) = refusal(claim).or(unlisted).or(turn.trouble()) {
        turn.tell(Note::warning(Kind::Claim, &claim.meta, "ProvisioningFailed", why));
        if turn.trouble().is_none() {
            return Ok(());
        }
    }
    // A claim that is made again under the same name must not find the data of the one before.
    let place = Key::new(
        config.layout.place(config, &key.namespace),
        with_suffix(&key.name, &short_hash(&claim.meta.uid), 253),
    );
    let spec = claim.spec.unpack();
    let mut csi = json!({"driver": marks::PROVISIONER, "volumeHandle": place.to_string()});
    if let Some(remote_class) = class.remote_class.as_deref().or(config.remote.storage_class.as_deref()) {
        csi.slot("volumeAttributes").set(StorageClass::PARAMETER, remote_class);
    }
    let here = json!({"key": marks::NODE, "operator": "In", "values": [config.node]});
    let volume = json!({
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
            "capacity": {"storage": spec["resources"]["requests"]["storage"]},
            "claimRef": {
                "apiVersion": "v1", "kind": Kind::Claim.name(), "namespace": key.namespace, "name": key.name, "uid": claim.meta.uid,
            },
            "csi": csi,
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
            "persistentVolumeReclaimPolicy": class.reclaim,
            "storageClassName": claim.class,
            "volumeMode": spec["volumeMode"],
        },
    });
    let note = Note::normal(
        Kind::Claim,
        &claim.meta,
        "ProvisioningSucceeded",
        format!("its data goes in the remote's claim {place}"),
    );
    turn.write(Request::create(Side::Home, Kind::Volume, &name, volume), Some(note))
}

/// Makes, records and in the end removes the remote claim of one volume.
pub fn decide(world: &World, turn: &mut Turn, name: &Arc<str>) -> Flow<Supply> {
    let remote = world.remote_id()?;
    world.remote_claims.loaded()?;
    let Some(volume) = world.volumes.get(&Key::global(name.clone())).known()? else {
        for found in world.remote_claims.values().filter(|claim| claim.volume == *name) {
            let message = format!(
                "the remote's claim {} has no volume at home; it is kept until you delete it",
                found.meta.key
            );
            let node = world.last_known_node().filter(|_| !found.meta.terminating);
            node.inspect(|node| turn.tell(Note::warning(Kind::Node, &node.meta, "ClaimFound", message)));
        }
        return Ok(Supply::Unused);
    };
    let place = &volume.place;
    if volume.remote != *remote {
        return Ok(Supply::Blocked(format!("the data of volume {name} is on cluster {}", volume.remote)));
    }
    if volume.spent {
        turn.based_on(&volume.meta);
        let Some(proof) = Proof::claim_deleted(world, turn, volume)? else { return Err(Halt::Wait) };
        let note =
            Note::normal(Kind::Volume, &volume.meta, "VolumeDeleted", format!("{place}: {}", proof.reason));
        return turn.write(proof.delete(None), Some(note));
    }
    let claim = world.remote_claims.last_known(place).filter(|claim| claim.volume == *name);
    match (claim, &volume.claim_uid) {
        (Some(claim), _) if claim.meta.terminating => {
            Ok(Supply::Blocked(format!("the remote's claim {place} is being deleted")))
        }
        (Some(claim), Some(uid)) if claim.meta.uid == *uid => Ok(Supply::Ready),
        (Some(claim), None) => turn.write(
            Request::annotate(Side::Home, Kind::Volume, &volume.meta, marks::CLAIM_UID, &*claim.meta.uid),
            None,
        ),
        (_, Some(_)) => Ok(Supply::Blocked(format!(
            "the remote's claim {place}, which held the data, is gone; to go on without it, run `kubectl annotate pv {name} {}-`",
            marks::CLAIM_UID
        ))),
        (None, None) => create(world, turn, volume),
    }
}

fn create(world: &World, turn: &mut Turn, volume: &Volume) -> Flow<Supply> {
    let (holder, _) = &volume.holder;
    if world.mounting(holder).next().is_none() || !world.is_open(&holder.namespace, &volume.place.namespace) {
        return Ok(Supply::Unused);
    }
    let (spec, mut metadata) = (volume.spec.unpack(), Owner::marks(&world.config, holder));
    metadata.slot("annotations").set(marks::HOME_VOLUME, &*volume.meta.key.name);
    let mut wanted = json!({"accessModes": spec["accessModes"], "resources": {"requests": spec["capacity"]}});
    wanted.set("volumeMode", spec["volumeMode"].clone());
    wanted.set("storageClassName", spec["csi"]["volumeAttributes"][StorageClass::PARAMETER].clone());
    let request = Request::create(
        Side::Remote,
        Kind::Claim,
        &volume.place,
        json!({"metadata": metadata, "spec": wanted}),
    );
    copies::create(world, turn, request, None).map(Supply::Blocked)
}

/// What a pod's claims are waiting for.
pub fn prerequisites<'a>(world: &'a World, pod: &'a HomePod) -> impl Iterator<Item = Subject> {
    let claims =
        pod.claims.iter().filter_map(|name| world.claims.last_known(&pod.meta.key.sibling(name.clone())));
    claims.map(|claim| {
        claim.volume.clone().map_or_else(|| Subject::Claim(claim.meta.key.clone()), Subject::Volume)
    })
}

/// The remote claims of a pod whose twin goes to `place`, or what is in the way.
pub fn claims_of(
    world: &World,
    pod: &HomePod,
    spec: &Value,
    place: &Arc<str>,
) -> Flow<Result<Claims, String>> {
    let mut claims = Claims::new();
    for mount in spec["volumes"].items() {
        let Some(name) = translate::claim_of(&pod.meta.key.name, mount) else { continue };
        let blocked = |why: &str| Ok(Err(format!("claim {name:?} {why}")));
        let Some(claim) = world.claims.get(&pod.meta.key.sibling(name.clone())).known()? else {
            return blocked("does not exist at home");
        };
        if !mount["ephemeral"].is_null() && claim.controller.as_ref() != Some(&pod.meta.uid) {
            return blocked("was not made for this pod");
        }
        let volume = claim
            .volume
            .as_ref()
            .map(|name| world.volumes.get(&Key::global(name.clone())).known())
            .transpose()?;
        let volume = match volume.flatten().filter(|volume| volume.holder.1 == claim.meta.uid) {
            Some(volume) => volume,
            None if claim.volume.is_none() && class_of(world, claim)?.is_some() => {
                return refusal(claim).map_or_else(|| blocked("has no volume yet"), |why| Ok(Err(why)));
            }
            None => {
                return blocked(&format!(
                    "has no volume on this node; use a storage class whose provisioner is {}",
                    marks::PROVISIONER
                ));
            }
        };
        if volume.place.namespace != *place {
            return blocked(&format!(
                "has its data in {}, outside this pod's remote namespace",
                volume.place
            ));
        }
        match world.supply.get(&Subject::Volume(volume.meta.key.name.clone())) {
            Some(Supply::Ready) => claims.insert(name, volume.place.name.clone()),
            Some(Supply::Blocked(why)) => return Ok(Err(why.clone())),
            _ => return Err(Halt::Wait),
        };
    }
    Ok(Ok(claims))
}
