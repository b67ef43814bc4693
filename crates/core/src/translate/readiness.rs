//! Home's readiness gates on the remote, whose Services would otherwise send traffic past them.

use serde_json::{Value, json};

use crate::api::{Kind, Patch, Request, Side};
use crate::json::Json;
use crate::marks;
use crate::object::Twin;
use crate::status::set_condition;
use crate::time::Timestamp;

/// The one readiness gate of a twin whose pod has any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gate {
    /// Nothing until its condition is first written.
    pub open: Option<bool>,
    /// Whether it was open on the twin that the keeper made this one from.
    pub was_open: bool,
}

impl Gate {
    pub fn read(pod: &Value) -> Option<Self> {
        pod["spec"]["readinessGates"].item("conditionType", marks::HOME_READY).as_object()?;
        let condition = pod["status"]["conditions"].item("type", marks::HOME_READY);
        Some(Self {
            open: condition["status"].as_str().map(|status| status == "True"),
            was_open: pod["metadata"]["annotations"][marks::WAS_READY] == "true",
        })
    }
}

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
