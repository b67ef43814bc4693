//! What a claim asks of its provisioner, which the remote's must see as home's would.

use std::time::Duration;

use serde_json::{Value, json};

use super::{ACCESS_MODES, HOME_FIELDS, sources};
use crate::api::{Json, Kind, Patch, Request, Side, fingerprint, marks, quantity};
use crate::config::Config;
use crate::engine::{Flow, Turn};
use crate::model::{Claim, Owner, RemoteClaim, StorageClass, Volume};
use crate::spec::metadata;

/// In case a controller on the remote insists on its own value.
const DRIFT_PAUSE: Duration = Duration::from_secs(2);

/// The body of a new remote claim.
pub fn remote_claim(config: &Config, claim: &Claim, volume: &Volume) -> Value {
    let (mut spec, mut metadata) = (claim.spec.unpack(), Owner::marks(config, &claim.meta.key));
    metadata.slot("annotations").set(marks::HOME_VOLUME, &*volume.meta.key.name);
    metadata::apply(&mut metadata, &claim.passed_on.unpack(), "", None);
    HOME_FIELDS.iter().chain(&["volumeName", "dataSourceRef"]).for_each(|field| drop(spec.remove(field)));
    let attributes = &volume.spec.unpack()["csi"]["volumeAttributes"];
    if let Some(modes) = attributes[ACCESS_MODES].as_str() {
        spec.set("accessModes", modes.split(',').map(str::trim).collect::<Value>());
    }
    spec.set("dataSource", sources::on_remote(attributes));
    spec.set("storageClassName", attributes[StorageClass::PARAMETER].clone());
    json!({"metadata": metadata, "spec": spec})
}

/// Passes changes on, or says why it cannot. A change that the remote refuses holds nothing else up.
pub fn follow(turn: &mut Turn, claim: &Claim, volume: &Volume, remote: &RemoteClaim) -> Flow {
    let (spec, passed_on) = (claim.spec.unpack(), claim.passed_on.unpack());
    let warn = |turn: &mut Turn, reason, why: &str| {
        let message = format!("the remote's claim {} is not changed: {why}", volume.place);
        turn.warn(Kind::Claim, &claim.meta, reason, message);
    };
    let send = |turn: &mut Turn, reason, patch| {
        let request = Request::patch(Side::Remote, Kind::Claim, &remote.meta, Patch::Merge, patch);
        turn.refusal_of(&request).inspect(|why| warn(turn, reason, &why.message));
        turn.attempt(request, None)
    };
    if !spec["volumeAttributesClassName"].text().is_empty() {
        warn(turn, "VolumeModifyFailed", "spec.volumeAttributesClassName names something at home");
    }
    if !volume.adopted
        && remote.passed_on != fingerprint(&passed_on)
        && turn.held_for(&("drift", remote.passed_on), DRIFT_PAUSE)
    {
        let mut patch = Value::Null;
        metadata::apply(patch.slot("metadata"), &passed_on, &remote.synced, None);
        send(turn, "NotReflected", patch)?;
    }
    let size = quantity::parse(spec["resources"]["requests"]["storage"].text());
    let is_short = remote.capacity.as_deref().is_some_and(|capacity| quantity::parse(capacity) < size);
    if is_short && remote.requested < size {
        if volume.adopted {
            warn(turn, "VolumeResizeFailed", "it is adopted, so expand it on the remote");
        } else {
            send(turn, "VolumeResizeFailed", json!({"spec": {"resources": spec["resources"]}}))?;
        }
    }
    Ok(())
}
