//! Virtual clusters: the names that their chart installs, and what their set-up and removal send.

pub mod egress;

use std::sync::Arc;

use serde_json::{Value, json};

use crate::adoption::Census;
use crate::api::{Kind, Query, Request, Side};
use crate::json::{Json, short_hash};
use crate::network::Routes;
use crate::object::{Class, Key, Owner};
use crate::peering::COMPONENT;
use crate::placement::{AllowList, is_dns_label};
use crate::proof::Proof;
use crate::reflection::{USUAL, home_endpoints};
use crate::time::Timestamp;
use crate::{Config, marks, steering};

pub const API_PORT: u16 = 6443;
pub const ETCD_PORT: u16 = 2379;
pub const METRICS_PORT: u16 = 9464;
pub const WEBHOOK: &str = "holdfast-addresses";
/// On the tenant's Secret: the IDs that its cluster has had. It gets a new one when its etcd is lost.
pub const HOMES: &str = "holdfast.dev/homes";

/// The component of the pod that rebuilds etcd's data.
pub const RESTORER: &str = "restore";
/// A restore moves a tenant's versions on by more than this, and a tenant never makes as many writes. So a twin's
/// marks tell whether it is from before a restore.
pub const LEAP: u64 = 1_000_000_000;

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

/// The release, the StatefulSet, its Service and the Secret.
pub fn stem(name: &str) -> String {
    format!("tenant-{name}")
}

/// The labels of the control plane's pod. No twin can have them.
pub fn control_plane(name: &str) -> Value {
    json!({marks::TENANT: name, COMPONENT: "control-plane"})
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
/// does not have, so an agent removes it if we die before [`release`].
pub fn reserve(config: &Config, review: &Value) -> Option<Request> {
    let (home, key) = reserved(config, review);
    let service = json!({"metadata": Owner::marks(config, &home), "spec": {"ports": [{"port": 1}]}});
    (review["request"]["dryRun"] != true).then(|| Request::create(Side::Remote, Kind::Service, &key, service))
}

/// What the reservation for a review stands for at home, and where it is.
pub(crate) fn reserved(config: &Config, review: &Value) -> (Key, Key) {
    let home = Key::new("default", format!("reserved-{}", short_hash(review["request"]["uid"].text())));
    let place = Key::new(config.layout.within(), config.remote_name(&home));
    (home, place)
}

/// Frees the address again, for the Service's copy to take.
pub fn release(config: &Config, review: &Value, reservation: &Value) -> Option<Request> {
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

pub fn homes(secret: &Value) -> Vec<&str> {
    secret["metadata"]["annotations"][HOMES].text().split_whitespace().collect()
}

/// What a tenant's agents make, pods first and data last.
pub fn made_kinds() -> impl Iterator<Item = Kind> {
    [Kind::Pod, Kind::Secret, Kind::ConfigMap].into_iter().chain(USUAL).chain([Kind::Claim])
}

/// What the chart installs, its workloads first and its Secret last, since that names the homes.
pub const INSTALLED: [Kind; 13] = [
    Kind::StatefulSet,
    Kind::Deployment,
    Kind::Pod,
    Kind::Service,
    Kind::NetworkPolicy,
    Kind::Quota,
    Kind::LimitRange,
    Kind::ConfigMap,
    Kind::RoleBinding,
    Kind::Role,
    Kind::ServiceAccount,
    Kind::Claim,
    Kind::Secret,
];

pub fn installed(name: &str) -> Query {
    Query::default().label(marks::TENANT, &name.into())
}

pub fn made_by(name: &str) -> Query {
    Query::default().label(marks::NODE, &Arc::from(name))
}

/// Whether an object is a twin or copy of this tenant's, and not of another home's under the same name.
pub fn owns(name: &str, secret: &Value, object: &Value) -> bool {
    Owner::read(object).is_some_and(|owner| *owner.node == *name && homes(secret).contains(&&*owner.home_id))
}

/// Whether nothing would start this twin again.
pub fn runs_once(twin: &Value) -> bool {
    twin["metadata"]["annotations"][marks::CLASS] == Class::RunOnce.name()
}

/// What the operator has said yes to.
pub enum Order {
    /// With the pods that the tenant had just before it stopped. Only their twins come back.
    Pause(Census),
    Restore,
    /// The tenant's values turn its isolation off.
    Open,
    /// With the name of its Helm release.
    Delete {
        release: String,
    },
}

/// An order, and the tenant that it is for.
pub struct Ordered<'a> {
    pub name: &'a str,
    /// On the host.
    pub namespace: &'a str,
    pub secret: &'a Value,
    pub order: &'a Order,
}

impl Ordered<'_> {
    /// Nothing for an object that the order does not cover.
    pub fn removal(&self, kind: Kind, object: &Value) -> Option<Request> {
        Proof::tenant_ordered(self, kind, object).map(|proof| proof.delete(None))
    }
}
