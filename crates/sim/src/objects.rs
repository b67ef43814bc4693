//! Reading pods and twins as the checkers do, with none of the core's own code.

use holdfast_core::Config;
use holdfast_core::api::{Json, Key, marks};
use serde_json::Value;

pub fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].text()
}

/// The UID of a twin's home pod.
pub fn pod_of(twin: &Value) -> &str {
    twin["metadata"]["labels"][marks::POD_UID].text()
}

/// An annotation, or an empty string.
pub fn mark<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["annotations"][key].text()
}

pub fn has_mark(object: &Value, key: &str) -> bool {
    !object["metadata"]["annotations"][key].is_null()
}

/// Null removes it.
pub fn set_mark(object: &mut Value, key: &str, value: impl Into<Value>) {
    object.slot("metadata").slot("annotations").set(key, value);
}

/// The home object that a twin or a copy stands for.
pub fn home_of(object: &Value) -> Key {
    Key::new(mark(object, marks::HOME_NAMESPACE), mark(object, marks::HOME_NAME))
}

pub fn is_final(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
}

pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn is_daemon(pod: &Value) -> bool {
    pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet"
}

pub fn is_gated(pod: &Value) -> bool {
    !pod["spec"]["schedulingGates"].items().is_empty()
}

pub fn has_status(object: &Value, condition: &str, status: &str) -> bool {
    object["status"]["conditions"].item("type", condition)["status"] == status
}

pub fn gates_are_open(pod: &Value) -> bool {
    pod["spec"]["readinessGates"]
        .items()
        .iter()
        .all(|gate| has_status(pod, gate["conditionType"].text(), "True"))
}

pub fn is_ours(config: &Config, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    labels[marks::HOME] == *config.home_id && labels[marks::NODE] == *config.node
}

/// The twin that a home pod's record names, or an empty string.
pub fn recorded(pod: &Value) -> &str {
    let record = mark(pod, marks::RECORD);
    record.split_once(r#""uid":""#).and_then(|(_, rest)| rest.split('"').next()).unwrap_or("")
}

pub fn is_live(pod: &Value) -> bool {
    !is_final(pod) && !is_terminating(pod)
}
