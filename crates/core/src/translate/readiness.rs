//! Home's readiness gates on the remote, whose Services would otherwise send traffic past them.

use serde_json::{Value, json};

use crate::api::{Json, Kind, Patch, Request, Side, Timestamp, marks, set_condition};
use crate::model::Twin;

/// Home's own gates would not do: the remote's controllers might take them for theirs.
pub(super) fn gates(home: &Value) -> Option<Value> {
    (!home["readinessGates"].items().is_empty()).then(|| json!([{"conditionType": marks::HOME_READY}]))
}

/// The write that opens or closes a twin's gate, unless it stands so.
pub(crate) fn follow(twin: &Twin, open: bool, now: Timestamp) -> Option<Request> {
    twin.readiness.filter(|gate| gate.open != Some(open))?;
    let mut status = twin.status.unpack();
    set_condition(&mut status, marks::HOME_READY, open, ("", ""), now);
    let patch = json!({"status": {"conditions": status["conditions"]}});
    Some(Request::patch(Side::Remote, Kind::Pod, &twin.meta, Patch::Status, patch))
}
