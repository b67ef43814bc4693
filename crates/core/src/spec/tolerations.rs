//! Stops Kubernetes from evicting home pods when the agent is silent, and leaves twins as they were.

use serde_json::{Value, json};

use crate::api::{Json, Record, marks};

const SILENCE_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
/// What admission gives a pod that names no toleration of its own.
const USUAL_SECONDS: i64 = 300;

/// Whether a node with this spec takes a new pod with these tolerations.
pub(crate) fn admits(node: &Value, tolerations: &[Value]) -> bool {
    let harmless = |taint: &Value| {
        taint["effect"] == "PreferNoSchedule"
            || tolerations
                .iter()
                .any(|it| tolerates(it, ["key", "effect", "value"].map(|field| taint[field].text())))
    };
    node["unschedulable"] != true && node["taints"].items().iter().all(harmless)
}

/// That of the taint which every virtual Node has.
pub(crate) fn of_virtual_nodes() -> Value {
    json!({"key": marks::NODE, "operator": "Exists", "effect": "NoSchedule"})
}

/// Whether home's scheduler may put a pod with these tolerations on a virtual Node.
pub(crate) fn open_virtual_nodes(tolerations: &Value) -> bool {
    tolerations.items().iter().any(|toleration| tolerates(toleration, [marks::NODE, "NoSchedule", ""]))
}

fn tolerates(toleration: &Value, [key, effect, value]: [&str; 3]) -> bool {
    ["", key].contains(&toleration["key"].text())
        && ["", effect].contains(&toleration["effect"].text())
        && (toleration["operator"] == "Exists" || toleration["value"].text() == value)
}

fn rides_out(toleration: &Value, taint: &str) -> bool {
    tolerates(toleration, [taint, "NoExecute", ""])
}

fn expiry(toleration: &Value) -> Option<i64> {
    toleration["tolerationSeconds"]
        .as_i64()
        .filter(|_| SILENCE_TAINTS.iter().any(|t| rides_out(toleration, t)))
}

fn untolerated(tolerations: &[Value]) -> impl Iterator<Item = &'static str> {
    SILENCE_TAINTS
        .into_iter()
        .filter(|taint| !tolerations.iter().any(|toleration| rides_out(toleration, taint)))
}

pub fn evictable(tolerations: &Value) -> bool {
    tolerations.items().iter().any(|t| expiry(t).is_some())
        || untolerated(tolerations.items()).next().is_some()
}

/// The same tolerations without expiry. The first match wins, so appending alone would do nothing.
pub(crate) fn unlimited(tolerations: &Value, record: &mut Record) -> Value {
    let mut all = tolerations.items().to_vec();
    all.extend(untolerated(tolerations.items()).map(
        |taint| json!({"key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": USUAL_SECONDS}),
    ));
    for (position, toleration) in all.iter_mut().enumerate() {
        if let Some(seconds) = expiry(toleration) {
            record.toleration_seconds.insert(position, seconds);
            toleration.remove("tolerationSeconds");
        }
    }
    all.into()
}

pub(crate) fn for_twin(tolerations: &Value, record: &Record) -> Value {
    let mut all = tolerations.items().to_vec();
    for (position, seconds) in &record.toleration_seconds {
        if let Some(toleration) =
            all.get_mut(*position).filter(|toleration| toleration["effect"] == "NoExecute")
        {
            toleration.set("tolerationSeconds", *seconds);
        }
    }
    all.retain(|toleration| !marks::is_ours(toleration["key"].text()));
    all.into()
}
