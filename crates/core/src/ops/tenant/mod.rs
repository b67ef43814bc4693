//! Virtual clusters: what their set-up and removal send.

mod life;
mod restore;

pub use life::Tenant;

use std::sync::Arc;

use serde_json::{Value, json};

use crate::admission::steering;
use crate::api::{Key, Kind, Query, Request, Side, Timestamp, is_dns_label, marks};
use crate::config::{AllowList, Config, Routes};
use crate::model::Owner;
use crate::naming::home_endpoints;
use crate::naming::tenants::{API_PORT, LEAP, WEBHOOK, reserved};
use crate::proof::Proof;

/// The revision at which a restored etcd goes on. `known` is the highest that is known to have been used. The clock,
/// in nanoseconds, covers those of an etcd that was lost since an earlier restore.
pub fn revision_after(known: u64, now: Timestamp) -> u64 {
    known.saturating_add(2 * LEAP).max(now.0.unsigned_abs().saturating_mul(1_000_000))
}

pub fn parse_name(text: &str) -> Result<String, String> {
    let valid = is_dns_label(text) && text.len() <= 40 && !text.ends_with("-dns");
    valid.then(|| text.into()).ok_or_else(|| {
        format!("{text:?} is not a tenant's name; use at most 40 lower-case letters, digits and dashes, not ending in -dns")
    })
}

pub fn configure(config: &mut Config) {
    (config.tenant, config.namespaces, config.network.routes) = (true, AllowList::all(), Routes::to_all());
}

/// What a tenant's cluster is given, unless it has it.
pub fn furniture(webhook_port: u16) -> [Request; 2] {
    let class = json!({
        "metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": marks::PROVISIONER, "volumeBindingMode": "WaitForFirstConsumer",
    });
    let needs_address = "object.spec.?clusterIP.orValue('') == '' && object.spec.?clusterIPs.orValue([]).size() == 0 && \
        object.spec.type != 'ExternalName' && (oldObject == null || oldObject.spec.type == 'ExternalName')";
    let webhook = json!({
        "name": "addresses.holdfast.dev", "admissionReviewVersions": ["v1"], "sideEffects": "NoneOnDryRun", "failurePolicy": "Fail",
        "clientConfig": {"url": format!("https://127.0.0.1:{webhook_port}/address")},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["services"]}],
        "matchConditions": [{"name": "needs-address", "expression": needs_address}],
    });
    [
        Request::create(Side::Home, Kind::StorageClass, &Key::global("host"), class),
        Request::create(Side::Home, Kind::Webhook, &Key::global(WEBHOOK), json!({"webhooks": [webhook]})),
    ]
}

/// An API server gives its own Service the first address of the range, which on the host is the host's own.
/// These writes give it that of `front`, the tenant's Service on the host, unless it has that.
pub fn readdress(name: &str, service: &Value, front: &Value) -> Vec<Request> {
    let (address, proof) = (&front["spec"]["clusterIP"], Proof::misaddressed(name, service, front));
    if proof.is_none() && !service.is_null() {
        return Vec::new();
    }
    let wanted = json!({
        "metadata": {"labels": {"component": "apiserver", "provider": "kubernetes"}},
        "spec": {"clusterIP": address, "ports": [{"name": "https", "port": 443, "targetPort": API_PORT}]},
    });
    proof
        .map(|proof| proof.delete(None))
        .into_iter()
        .chain([Request::create(Side::Home, Kind::Service, &home_endpoints(), wanted)])
        .collect()
}

/// Has the host choose a free address for a new Service. It is marked as the copy of a Service that home
/// does not have, so an agent removes it if we die before [`free_address`].
pub fn reserve(config: &Config, review: &Value) -> Option<Request> {
    let (home, key) = reserved(config, review);
    let service = json!({"metadata": Owner::marks(config, &home), "spec": {"ports": [{"port": 1}]}});
    (review["request"]["dryRun"] != true).then(|| Request::create(Side::Remote, Kind::Service, &key, service))
}

/// Frees the address again, for the Service's copy to take.
pub fn free_address(config: &Config, review: &Value, reservation: &Value) -> Option<Request> {
    Proof::reservation(config, review, reservation).map(|proof| proof.delete(None))
}

/// The answer to the review of a Service.
pub fn admit(review: &Value, reservation: Result<Option<&Value>, String>) -> Value {
    match reservation {
        Ok(found) => {
            let address = found.map(
                |found| json!({"op": "add", "path": "/spec/clusterIP", "value": found["spec"]["clusterIP"]}),
            );
            steering::answer(review, Ok(address.into_iter().collect()))
        }
        Err(why) => steering::answer(review, Err(format!("the host has no address for this Service: {why}"))),
    }
}

pub fn installed(name: &str) -> Query {
    Query::default().label(marks::TENANT, &name.into())
}

pub fn made_by(name: &str) -> Query {
    Query::default().label(marks::NODE, &Arc::from(name))
}
