//! The conditions in an object's status.

use serde_json::{Value, json};

use super::{Json, Timestamp};

/// Null if the object has none of this type.
pub fn condition_of<'a>(object: &'a Value, kind: &str) -> &'a Value {
    object["status"]["conditions"].item("type", kind)
}

pub fn holds(object: &Value, kind: &str) -> bool {
    condition_of(object, kind)["status"] == "True"
}

/// Sets a pod's or a node's condition. Its transition time moves only when its status does.
pub fn set_condition(status: &mut Value, kind: &str, holds: bool, why: (&str, &str), now: Timestamp) {
    let mut conditions = if let Value::Array(all) = status.remove("conditions") { all } else { Vec::new() };
    if !conditions.iter().any(|condition| condition["type"] == kind) {
        conditions.push(json!({"type": kind}));
    }
    for condition in conditions.iter_mut().filter(|condition| condition["type"] == kind) {
        let value = if holds { "True" } else { "False" };
        if condition["status"] != value {
            condition.set("status", value);
            condition.set("lastTransitionTime", now.json());
        }
        set_reason(condition, why);
    }
    status.set("conditions", conditions);
}

pub(crate) fn set_reason(object: &mut Value, (reason, message): (&str, &str)) {
    object.set("reason", Some(reason).filter(|reason| !reason.is_empty()));
    object.set("message", Some(message).filter(|message| !message.is_empty()));
}
