//! The model cloud's disks, which show late, and the checkers of their data.

use std::sync::Arc;

use holdfast_core::api::{Failure, Json, Key, Kind};
use holdfast_core::model::fleet::{Attachment, Disk, NewDisk, State};
use serde_json::{Value, from_value, json};

use super::Stage;
use crate::cloud::Stored;
use crate::objects::uid;
use crate::promises::Promise;
use crate::server::Op;

pub(super) fn serve(stage: &mut Stage, key: &Key, op: &Op) -> Result<Value, Failure> {
    let (now, cloud) = (stage.now, &mut stage.cloud);
    for Stored { disk, .. } in cloud.disks.values_mut() {
        disk.machine.take_if(|id| cloud.instances[&**id].machine.state == State::Gone);
    }
    let is_claimed = stage.home.values(Kind::Claim).any(|claim| format!("pvc-{}", uid(claim)) == *key.name);
    let shown = cloud.disks.get_mut(key).filter(|it| it.made + cloud.lag <= now).map(|it| &mut it.disk);
    match (op, shown) {
        (Op::Create(body), _) => {
            let NewDisk { tags, .. } = from_value(body.clone()).map_err(|_| Failure::refused("malformed"))?;
            if !cloud.disks.contains_key(key) {
                let id: Arc<str> = format!("d{}", cloud.disks_made.len()).into();
                cloud.disks.insert(
                    key.clone(),
                    Stored { disk: Disk { device: id.to_string(), id, tags, ..Disk::default() }, made: now },
                );
                if cloud.disks_made.contains(&key.name) && is_claimed {
                    stage
                        .truth
                        .broken(Promise::OneWritableCopy, format!("{key} is a second disk for its claim"));
                }
                cloud.disks_made.push(key.name.clone());
            }
        }
        (_, None) => return Err(Failure::NotFound),
        (Op::Get, Some(disk)) => return Ok(json!(disk)),
        (_, Some(disk)) if disk.machine.is_some() => return Err(Failure::refused("it is attached")),
        (Op::Patch(_, body), Some(disk)) => {
            let Attachment { machine, .. } =
                from_value(body.clone()).map_err(|_| Failure::refused("malformed"))?;
            let instance = cloud
                .instances
                .get_mut(&machine)
                .filter(|it| it.machine.subnet == *key.namespace && it.is_billed());
            instance
                .ok_or(Failure::refused("there is no such machine beside it"))?
                .host
                .devices
                .insert(disk.device.clone());
            disk.machine = Some(machine);
        }
        (Op::Delete(options), Some(disk)) if options["preconditions"]["uid"].text() == &*disk.id => {
            cloud.disks.remove(key);
            if is_claimed {
                stage.truth.broken(Promise::NoUnwarrantedDelete, format!("disk {key} has a claim"));
            }
        }
        _ => return Err(Failure::NotFound),
    }
    Ok(Value::Null)
}
