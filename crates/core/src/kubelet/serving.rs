//! Asking home's CSR API for a serving certificate.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::api::{Json, Key, Kind, Meta, Patch, Request, Side, condition_of};

pub const ORGANIZATION: &str = "system:nodes";

/// The subject that the kubelet signer insists on.
pub fn common_name(node: &str) -> String {
    format!("system:node:{node}")
}

pub fn request(node: &str, signer: &str, pem: &str) -> Request {
    let body = json!({
        "metadata": {"generateName": format!("holdfast-{node}-")},
        "spec": {"request": STANDARD.encode(pem), "signerName": signer, "usages": ["digital signature", "server auth"]},
    });
    Request::create(Side::Home, Kind::SigningRequest, &Key::default(), body)
}

/// It takes a right that the operator may well have withheld.
pub fn approval(request: &Value) -> Request {
    let approved = json!({"type": "Approved", "status": "True", "reason": "HoldfastServing", "message": "approved by its own agent"});
    let patch = json!({"status": {"conditions": [approved]}});
    Request::patch(Side::Home, Kind::SigningRequest, &Meta::read(request), Patch::Approval, patch)
}

/// The certificate as PEM once it is issued, or why it never will be.
pub fn outcome(request: &Value) -> Option<Result<Vec<u8>, String>> {
    for kind in ["Denied", "Failed"] {
        let condition = condition_of(request, kind);
        if !condition.is_null() {
            return Some(Err(format!("{kind}: {}", condition["message"].text())));
        }
    }
    Some(STANDARD.decode(request["status"]["certificate"].as_str()?).map_err(|error| error.to_string()))
}

/// How long to serve a new certificate before asking for the next.
pub fn renewal(lifetime: Duration) -> Duration {
    (lifetime / 3).max(Duration::from_secs(60))
}
