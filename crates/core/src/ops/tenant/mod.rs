//! Virtual clusters: what their set-up and removal send.

pub mod archive;
mod clone;
mod life;
pub mod membership;
mod overview;
mod restore;
mod sleep;
mod steward;
pub mod upgrade;
pub mod usage;

use std::sync::Arc;
use std::time::Duration;

pub use life::{Tenant, replicas};
pub use overview::Overview;
use serde_json::{Value, json};
pub use steward::withdraw_trust;

use crate::admission::steering;
use crate::api::{Failure, Kind, Query, Request, Side, Timestamp, is_dns_label, marks};
use crate::config::{AllowList, Config, FromHost, Routes};
use crate::model::{HOSTNAME, Owner};
use crate::naming::tenants::{LEAP, reserved};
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

pub fn configure(config: &mut Config, from_host: FromHost) {
    if from_host.nodes {
        config.pool_labels = vec![HOSTNAME.into()];
    }
    config.from_host = from_host;
    (config.tenant, config.namespaces, config.network.routes) = (true, AllowList::all(), Routes::to_all());
}

/// Has the host choose a free address for a new Service. It is marked as the copy of a Service that home
/// does not have, so an agent removes it if we die before [`free_address`].
pub fn reserve(config: &Config, review: &Value) -> Option<Request> {
    let (home, key) = reserved(config, review);
    let service = json!({"metadata": Owner::marks(config, &home), "spec": {"ports": [{"port": 1}]}});
    (review["request"]["dryRun"] != true).then(|| Request::create(Side::Remote, Kind::Service, &key, service))
}

/// How long to wait before that is tried again, if it is to be. The host refuses a create with a conflict when
/// several requests update its ResourceQuota at once, and has then stored nothing.
pub fn pause_before_retry(failure: &Failure, tries: u32) -> Option<Duration> {
    (matches!(failure, Failure::Conflict) && tries < 6).then(|| Duration::from_millis(25 << tries))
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
