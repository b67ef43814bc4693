//! The reasons to delete a part of a tenant.

use std::net::IpAddr;

use std::sync::Arc;

use serde_json::Value;

use super::{Census, Proof};
use crate::api::{Json, Kind, Meta, Reason, Request, Side, annotation, label, marks};
use crate::config::Config;
use crate::model::{Class, HomePod, Owner, Reflection, Twin};
use crate::naming::installed::COMPONENT;
use crate::naming::tenants::homes;
use crate::naming::{home_endpoints, pools, tenants};

impl Proof {
    /// The Service that this agent made for this review, only to learn of a free address.
    pub fn reservation(config: &Config, review: &Value, service: &Value) -> Option<Self> {
        let (meta, owner) = (Meta::read(service), Owner::read(service)?);
        let (home, place) = tenants::reserved(config, review);
        (owner.is(config) && owner.home == home && meta.key == place).then(|| Self {
            versioned: false,
            ..Self::new(Side::Remote, Kind::Service, &meta, Reason::Reservation)
        })
    }

    /// The tenant's own `kubernetes` Service, unless it shows the address of `front`, the host's Service for
    /// that API server.
    pub fn misaddressed(name: &str, api: &Value, front: &Value) -> Option<Self> {
        let address = |service: &Value| service["spec"]["clusterIP"].text().parse::<IpAddr>().ok();
        let (meta, right) = (Meta::read(api), address(front)?);
        let leads_here = front["spec"]["selector"][marks::TENANT] == name;
        (meta.key == home_endpoints() && leads_here && address(api) != Some(right))
            .then(|| Self::new(Side::Home, Kind::Service, &meta, Reason::Misaddressed))
    }

    /// A Node, a pod or a volume that is some other tenant's, in the etcd of one whose `secret` says that it is a clone.
    pub fn cloned(secret: &Value, heir: &Heir, kind: Kind, object: &Value) -> Option<Self> {
        let is_ordered = !annotation(secret, tenants::CLONING).is_empty();
        (is_ordered && heir.has_inherited(kind, object))
            .then(|| Self::new(Side::Home, kind, &Meta::read(object), Reason::TenantCloned))
    }

    /// An object that bears the marks of the tenant, and that the operator's order for it covers.
    pub fn tenant_ordered(ordered: &Ordered, kind: Kind, object: &Value) -> Option<Self> {
        let (meta, labels) = (Meta::read(object), &object["metadata"]["labels"]);
        let is_made = owns(ordered.name, ordered.secret, object);
        // A copy can bear any label but ours, Helm's included.
        let is_copy = !labels[marks::NODE].is_null();
        let is_installed = labels[marks::TENANT] == ordered.name && !is_copy;
        let is_node_reader = matches!(kind, Kind::ClusterRole | Kind::ClusterRoleBinding)
            && meta.key == tenants::node_reader(ordered.namespace, ordered.name);
        let (is_covered, reason) = match ordered.order {
            Order::Pause(census) => (
                kind == Kind::Pod
                    && is_made
                    && Twin::read(object).is_some_and(|twin| !census.is_orphan(&twin))
                    && !runs_once(object),
                Reason::TenantPaused,
            ),
            Order::Restore => (
                kind == Kind::Pod && is_installed && labels[COMPONENT] == tenants::RESTORER,
                Reason::TenantRestored,
            ),
            Order::Fetched => (
                kind == Kind::Pod && is_installed && labels[COMPONENT] == tenants::FETCHER,
                Reason::TenantRestored,
            ),
            Order::Grow => (
                kind == Kind::Pod
                    && is_installed
                    && labels[COMPONENT] == tenants::CONTROL_PLANE
                    && labels[tenants::REPLICATED].is_null(),
                Reason::TenantGrown,
            ),
            Order::Open => (kind == Kind::NetworkPolicy && is_installed, Reason::TenantOpened),
            Order::Delete { release, .. } => (
                (is_made && made_kinds().any(|made| made == kind))
                    || (is_installed && (INSTALLED.contains(&kind) || is_node_reader))
                    || (kind == Kind::Secret
                        && !is_copy
                        && labels["owner"] == "helm"
                        && labels["name"] == **release),
                Reason::TenantDeleted,
            ),
        };
        (is_covered && (*meta.key.namespace == *ordered.namespace || is_node_reader))
            .then(|| Self { versioned: false, ..Self::new(Side::Remote, kind, &meta, reason) })
    }
}

/// A tenant, and the ID of its host.
pub struct Heir<'a> {
    pub name: &'a str,
    pub host: &'a str,
}

impl Heir<'_> {
    /// Whether it stands for something on a host that is not this tenant's.
    pub fn has_inherited(&self, kind: Kind, object: &Value) -> bool {
        let pod = (kind == Kind::Pod).then(|| HomePod::read(object));
        let (node, host) = match &pod {
            Some(pod) => {
                (object["spec"]["nodeName"].text(), pod.record().map_or("", |record| &record.remote))
            }
            None => (label(object, marks::NODE), annotation(object, marks::REMOTE_ID)),
        };
        !node.is_empty() && (!pools::is_on(self.name, node) || !["", self.host].contains(&host))
    }
}

/// What the operator has said yes to.
pub enum Order {
    /// With the pods that the tenant had just before it stopped. Only their twins come back.
    Pause(Census),
    Restore,
    /// The snapshot for a restore has been read from its claim.
    Fetched,
    /// The control plane is to have several replicas, which a pod that was made to be alone cannot join.
    Grow,
    /// The tenant's values turn its isolation off.
    Open,
    Delete {
        /// The name of its Helm release.
        release: String,
        /// The UIDs by which this tenant is told from a later one of its name.
        identity: Vec<Arc<str>>,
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

/// What a tenant's agents make, pods first and data last.
pub fn made_kinds() -> impl Iterator<Item = Kind> {
    [Kind::Pod, Kind::Secret, Kind::ConfigMap].into_iter().chain(Reflection::usual()).chain([Kind::Claim])
}

/// What the chart installs, its workloads first and its Secret last, since that names the homes.
pub const INSTALLED: [Kind; 16] = [
    Kind::CronJob,
    Kind::Job,
    Kind::StatefulSet,
    Kind::Deployment,
    Kind::Pod,
    Kind::Service,
    Kind::NetworkPolicy,
    Kind::PodDisruptionBudget,
    Kind::Quota,
    Kind::LimitRange,
    Kind::ConfigMap,
    Kind::RoleBinding,
    Kind::Role,
    Kind::ServiceAccount,
    Kind::Claim,
    Kind::Secret,
];

/// Whether an object is a twin or copy of this tenant's, and not of another home's under the same name.
pub fn owns(name: &str, secret: &Value, object: &Value) -> bool {
    Owner::read(object).is_some_and(|owner| *owner.node == *name && homes(secret).contains(&&*owner.home_id))
}

/// Whether nothing would start this twin again.
pub fn runs_once(twin: &Value) -> bool {
    twin["metadata"]["annotations"][marks::CLASS] == Class::RunOnce.name()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::Key;
    use crate::api::Verb;
    use crate::config::Layout;
    use crate::proof::Census;

    fn config(node: &str, home: &str) -> Config {
        Config { layout: Layout::Single("team".into()), ..Config::new(node, home) }
    }

    fn labelled(labels: Value) -> Value {
        json!({"metadata": {"namespace": "team", "name": "x", "labels": labels}})
    }

    fn twin(node: &str, home: &str, pod: &str) -> Value {
        let mut metadata = Owner::marks(&config(node, home), &Key::new("shop", "web"));
        metadata.set("namespace", "team");
        metadata.slot("labels").set(marks::POD_UID, pod);
        metadata.slot("annotations").set(marks::HOME_CREATED, "2025-01-01T00:00:00Z");
        json!({"metadata": metadata})
    }

    #[test]
    fn an_order_covers_only_what_it_names_of_its_own_tenant() {
        let secret = json!({"metadata": {"annotations": {tenants::HOMES: "lost h"}}});
        let pod = json!({"metadata": {"namespace": "shop", "name": "web", "uid": "p"}});
        let census = Census::read(&json!({"metadata": {"resourceVersion": "1"}, "items": [pod]})).unwrap();
        let orders = [
            Order::Pause(census),
            Order::Restore,
            Order::Delete { release: "tenant-a".into(), identity: Vec::new() },
        ];
        let mut elsewhere = twin("a", "h", "p");
        elsewhere["metadata"]["namespace"] = "other".into();
        let mut job = twin("a", "h", "p");
        job["metadata"]["annotations"][marks::CLASS] = "run-once".into();
        for (kind, object, expected) in [
            (Kind::Pod, job, [false, false, true]),
            (Kind::Pod, twin("a", "h", "p"), [true, false, true]),
            (Kind::Pod, twin("a", "h", "orphan"), [false, false, true]),
            (Kind::Pod, twin("a", "lost", "orphan"), [false, false, true]),
            (Kind::Claim, twin("a", "h", "p"), [false, false, true]),
            (Kind::Role, twin("a", "h", "p"), [false; 3]),
            (Kind::Pod, twin("b", "h", "p"), [false; 3]),
            (Kind::Pod, twin("a", "stranger", "p"), [false; 3]),
            (Kind::Pod, elsewhere, [false; 3]),
            (Kind::Pod, labelled(json!({marks::TENANT: "a", COMPONENT: "restore"})), [false, true, true]),
            (Kind::Pod, labelled(tenants::control_plane("a")), [false, false, true]),
            (Kind::Pod, labelled(tenants::control_plane("b")), [false; 3]),
            (Kind::Secret, labelled(json!({"owner": "helm", "name": "tenant-a"})), [false, false, true]),
            (Kind::Secret, labelled(json!({"owner": "helm", "name": "shop"})), [false; 3]),
            (
                Kind::Secret,
                labelled(json!({"owner": "helm", "name": "tenant-a", marks::NODE: "b"})),
                [false; 3],
            ),
            (Kind::Secret, labelled(json!({})), [false; 3]),
        ] {
            let covered = orders.each_ref().map(|order| {
                let ordered = Ordered { name: "a", namespace: "team", secret: &secret, order };
                Proof::tenant_ordered(&ordered, kind, &object).is_some_and(|proof| proof.is_lasting())
            });
            assert_eq!(covered, expected, "{kind:?} {object}");
        }
    }

    #[test]
    fn an_opening_covers_only_the_charts_policies() {
        let ordered = Ordered { name: "a", namespace: "team", secret: &Value::Null, order: &Order::Open };
        let goes = |kind, tenant| ordered.removal(kind, &labelled(json!({marks::TENANT: tenant}))).is_some();
        assert!(goes(Kind::NetworkPolicy, "a") && !goes(Kind::NetworkPolicy, "b") && !goes(Kind::Pod, "a"));
    }

    #[test]
    fn only_the_reservation_of_this_review_is_released() {
        let review = |uid: &str| json!({"request": {"uid": uid}});
        let made = |config: &Config, uid| {
            let Verb::Create(mut service) = crate::ops::tenant::reserve(config, &review(uid)).unwrap().verb
            else {
                panic!()
            };
            service["metadata"]["namespace"] = "team".into();
            service
        };
        let own = config("a", "h");
        let mut moved = made(&own, "1");
        moved["metadata"]["name"] = "moved".into();
        let answers =
            [made(&own, "1"), made(&own, "2"), made(&config("b", "h"), "1"), moved, labelled(json!({}))];
        let released = answers.map(|service| {
            Proof::reservation(&own, &review("1"), &service).is_some_and(|it| it.is_lasting())
        });
        assert_eq!(released, [true, false, false, false, false]);
    }

    #[test]
    fn only_the_api_service_is_misaddressed_and_only_beside_its_own_front() {
        let at_home =
            |name, ip| json!({"metadata": {"namespace": "default", "name": name}, "spec": {"clusterIP": ip}});
        let front = |name, ip| json!({"spec": {"clusterIP": ip, "selector": tenants::control_plane(name)}});
        for (api, front, expected) in [
            (at_home("kubernetes", "10.0.0.1"), front("a", "10.0.0.9"), true),
            (at_home("kubernetes", "10.0.0.9"), front("a", "10.0.0.9"), false),
            (at_home("web", "10.0.0.1"), front("a", "10.0.0.9"), false),
            (at_home("kubernetes", "10.0.0.1"), front("b", "10.0.0.9"), false),
            (at_home("kubernetes", "10.0.0.1"), front("a", "None"), false),
            (at_home("kubernetes", "10.0.0.1"), Value::Null, false),
        ] {
            assert_eq!(Proof::misaddressed("a", &api, &front).is_some(), expected, "{api} {front}");
        }
    }
}
