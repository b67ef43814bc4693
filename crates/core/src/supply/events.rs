//! The remote's Events about our objects, shown on the home objects that they stand for.

use serde_json::Value;

use crate::api::{Json, Key, Kind, clip};
use crate::engine::Note;
use crate::model::OnCluster;

pub fn relayed(world: &OnCluster, event: &Value) -> Option<Note> {
    // Each repeat would be a new Event at home, so they are passed on ever more rarely.
    let count = event["count"].as_u64().or(event["series"]["count"].as_u64()).unwrap_or(1);
    let about = &event["involvedObject"];
    let key = Key::new(about["namespace"].text(), about["name"].text());
    let (kind, remote, home) = match about["kind"].text() {
        _ if count > 1 && !count.is_power_of_two() => return None,
        "Pod" => {
            let twin = world.remote.twins.last_known(&key)?;
            (Kind::Pod, &twin.meta, &world.pod_of(twin)?.meta)
        }
        "PersistentVolumeClaim" => {
            let claim = world.cluster.claims.last_known(&key)?;
            // A move gives a volume to a claim of another name.
            let holder =
                world.node.volumes_at(&key).next().map_or(&claim.owner.home, |volume| &volume.holder.0);
            (Kind::Claim, &claim.meta, &world.home.claims.last_known(holder)?.meta)
        }
        other => {
            let (kind, copies) = world.cluster.reflections.iter().find(|(kind, _)| kind.name() == other)?;
            let copy = copies.last_known(&key)?;
            (*kind, &copy.meta, &world.home.original(*kind, &copy.owner.home)?.meta)
        }
    };
    (about["uid"] == *remote.uid).then(|| Note {
        kind,
        about: home.clone(),
        warning: event["type"] == "Warning",
        reason: clip(event["reason"].text(), 128).to_owned().into(),
        message: format!("on the remote: {}", clip(event["message"].text(), 1000)),
    })
}
