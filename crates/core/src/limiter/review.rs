//! What an API server asks the limiter, how it is answered, and how it learns to ask.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Cap;
use super::ledger::{Grant, Slot};
use crate::admission::steering;
use crate::api::{Json, Kind, Meta, Patch, Request, Resources, Side, version_of};

/// A write that would take more than its object did.
pub(super) struct Growth {
    pub grant: Grant,
    pub old: Resources,
    pub is_dry_run: bool,
}

impl Growth {
    /// Nothing for a write that needs no room. An error is a refusal, whatever room there is.
    pub fn read(cap: &Cap, request: &Value) -> Result<Option<Self>, String> {
        let (object, before) = (&request["object"], &request["oldObject"]);
        let meta = Meta::read(object);
        let slot = Slot::new(request["kind"]["kind"].text(), meta.key)
            .filter(|slot| !slot.key.name.is_empty() && !meta.uid.is_empty())
            .ok_or("the limiter judges only pods and claims that have a name and a UID")?;
        let was_open = !before.is_null() && cap.left_open(before).is_some();
        if let Some(name) = cap.left_open(object).filter(|_| !was_open) {
            return Err(format!("the remote caps this home's {name}, so each container must specify that"));
        }
        let old = if before.is_null() { Resources::default() } else { cap.charge(slot.kind, before) };
        let grant =
            Grant { charge: cap.charge(slot.kind, object), slot, uid: meta.uid, base: version_of(before) };
        let is_dry_run = request["dryRun"] == true;
        Ok(cap.grows(&old, &grant.charge).then_some(Self { grant, old, is_dry_run }))
    }
}

pub(super) fn answer(uid: &Arc<str>, verdict: Result<(), String>) -> Value {
    let mut response = json!({"uid": uid, "allowed": verdict.is_ok()});
    response
        .set("status", verdict.err().map(|why| json!({"code": 403, "reason": "Forbidden", "message": why})));
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

/// Where reviews are to be sent. Any pod can reach the port, and a forged review would hold room for a while, so the
/// path is one that only a reader of the ValidatingWebhookConfiguration knows.
pub fn path(configuration: &Value) -> String {
    format!("/{}", configuration["metadata"]["uid"].text())
}

/// The next write that the API server needs before it can call us at `path`, if any.
pub fn enlist(configuration: &Value, path: &str, certificate: &str) -> Option<Request> {
    let (side, kind) = (Side::Remote, Kind::ValidatingWebhook);
    let astray =
        configuration["webhooks"].items().iter().filter(|it| it["clientConfig"]["service"]["path"] != path);
    let led: Vec<Value> =
        astray.map(|it| json!({"name": it["name"], "clientConfig": {"service": {"path": path}}})).collect();
    if led.is_empty() {
        return steering::trust(configuration, certificate).map(|request| Request { side, kind, ..request });
    }
    Some(Request::patch(side, kind, &Meta::read(configuration), Patch::Strategic, json!({"webhooks": led})))
}
