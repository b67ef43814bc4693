//! What both clusters do for their networks: kubelets, address allocation and EndpointSlice controllers.

use std::collections::BTreeMap;
use std::net::IpAddr;

use fastrand::Rng;
use holdfast_core::api::{Instant, Json, Key, Kind, Side, marks};
use holdfast_core::naming::installed::COMPONENT;
use serde_json::{Value, json};

use super::rules::PORTS;
use super::{GATEWAY_NAMESPACE, LAG};
use crate::chores;
use crate::chores::Chore;
use crate::names::{HOSTS, NODE, relay_pod};
use crate::objects::{has_status, is_final, is_terminating, pod_of, uid};
use crate::stage::Stage;

pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// What Services offer, for each of [`PORTS`].
pub const SERVICE_PORTS: [u16; 2] = [80, 90];
/// Both clusters take their pods' addresses from these few.
const POOL: u8 = 9;

pub fn pod(key: &Key, node: &str, app: &str) -> Value {
    let ports = json!([{"name": if app == "web" { "http" } else { "sql" }, "containerPort": PORTS[0]}]);
    json!({"metadata": {"labels": {"app": app}}, "spec": {
        "nodeName": node, "hostname": key.name, "restartPolicy": "Always", "terminationGracePeriodSeconds": 1,
        "containers": [{"name": "c", "image": "i", "ports": ports}],
    }})
}

pub fn service(namespace: &str, app: &str, random: &mut Rng) -> (Key, Value) {
    let ports = (0..2)
        .map(|at| json!({"name": format!("p{at}"), "port": SERVICE_PORTS[at], "targetPort": PORTS[at]}));
    let address = format!("10.97.{}.{}", namespace.as_bytes()[0], app.len());
    let mut spec = json!({"selector": {"app": app}, "ports": ports.collect::<Value>(), "clusterIP": address});
    let variety = random.u8(..6);
    match variety {
        0 | 1 => spec.set("clusterIP", "None"),
        2 => spec.set("internalTrafficPolicy", "Local"),
        3 => spec.set("trafficDistribution", "PreferClose"),
        4 => spec.set("sessionAffinity", "ClientIP"),
        _ => {}
    }
    (Key::new(namespace, if variety < 2 { format!("{app}-all") } else { app.into() }), json!({"spec": spec}))
}

/// Who really has an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    /// A home pod's UID. On the remote, that is its twin.
    Pod(String),
    Stranger,
    /// Nobody, since then.
    Free(Instant),
}

pub struct Kubernetes {
    pub holders: BTreeMap<(Side, IpAddr), Holder>,
    /// By the UID of a pod that really runs on that side.
    addresses: BTreeMap<String, (Side, IpAddr)>,
    services: u16,
}

fn status(ready: bool, address: IpAddr) -> Value {
    let mut status = json!({"phase": "Running", "podIP": address});
    chores::set_condition(&mut status, "Ready", ready, None);
    status
}

impl Kubernetes {
    pub fn new(stage: &mut Stage) -> Self {
        let place = stage.relay_namespace();
        stage.create(Side::Remote, Kind::Namespace, &Key::global(place.clone()), json!({}));
        stage.create(Side::Remote, Kind::RoleBinding, &Key::new(place.clone(), "own"), json!({}));
        stage.create(Side::Remote, Kind::Service, &Key::new(place.clone(), "dns"), json!({"spec": {}}));
        for (index, host) in HOSTS.into_iter().enumerate() {
            let relay = json!({"metadata": {"labels": {marks::RESOLVER: NODE}}});
            stage.create(Side::Remote, Kind::Pod, &Key::new(place.clone(), relay_pod(index).0), relay);
            let gateway = json!({"metadata": {"labels": {marks::PEERING: NODE, COMPONENT: "gateway"}}});
            stage.create(Side::Home, Kind::Pod, &Key::new(GATEWAY_NAMESPACE, host), gateway);
        }
        let pool = [Side::Home, Side::Remote]
            .into_iter()
            .flat_map(|side| (1..=POOL).map(move |at| (side, IpAddr::from([10, 0, 0, at]))));
        Self {
            holders: pool.map(|at| (at, Holder::Free(Instant(0)))).collect(),
            addresses: BTreeMap::new(),
            services: 0,
        }
    }

    pub fn address_of(&self, pod: &Value) -> Option<IpAddr> {
        self.addresses.get(uid(pod)).map(|(_, address)| *address)
    }

    pub fn evict_twin(&mut self, stage: &mut Stage, pod: &Key) {
        let Some(pod) = stage.home.get(Kind::Pod, pod).cloned() else { return };
        for (key, _) in stage.remote.copied(Kind::Pod).iter().filter(|(_, twin)| pod_of(twin) == uid(&pod)) {
            stage.delete(Side::Remote, Kind::Pod, key, None);
        }
    }

    /// Returns whether a pod has started or stopped.
    pub fn work(&mut self, stage: &mut Stage, random: &mut Rng, gateways: [bool; 2]) -> bool {
        for (index, host) in HOSTS.into_iter().enumerate() {
            let ((name, address), ready) =
                (relay_pod(index), stage.relay(index).is_some_and(|it| it.is_ready()));
            let relay = Key::new(stage.relay_namespace(), name);
            stage.edit(Side::Remote, Kind::Pod, &relay, |pod| pod.set("status", status(ready, address)));
            let gateway = Key::new(GATEWAY_NAMESPACE, host);
            stage.edit(Side::Home, Kind::Pod, &gateway, |pod| {
                pod.set("status", status(gateways[index], address))
            });
        }
        let changed = self.run_pods(stage, random);
        if random.u8(..8) == 0 {
            let (now, strangers) =
                (stage.now, self.holders.values_mut().filter(|it| **it == Holder::Stranger));
            strangers.for_each(|holder| *holder = Holder::Free(now));
            self.take(Side::Remote, Holder::Stranger, now);
        }
        for (key, _) in
            stage.remote.copied(Kind::Service).iter().filter(|(_, it)| it["spec"]["clusterIP"].is_null())
        {
            self.services += 1;
            let address = format!("10.96.{}.{}", self.services / 256, self.services % 256);
            stage.edit(Side::Remote, Kind::Service, key, |service| {
                service.slot("spec").set("clusterIP", address)
            });
        }
        [Side::Home, Side::Remote].into_iter().for_each(|side| list_endpoints(stage, side));
        changed
    }

    /// The address that was freed last, once watches that work have shown that.
    fn take(&mut self, side: Side, holder: Holder, now: Instant) -> Option<IpAddr> {
        let free = self.holders.iter().filter_map(|((at, address), holder)| match holder {
            Holder::Free(since) if *at == side && (since.0 == 0 || now - *since >= LAG) => {
                Some((*since, *address))
            }
            _ => None,
        });
        let (_, address) = free.max()?;
        self.holders.insert((side, address), holder);
        Some(address)
    }

    /// A pod runs for a moment before its status says where.
    fn run_pods(&mut self, stage: &mut Stage, random: &mut Rng) -> bool {
        let mut changed = false;
        for chore in chores::due(stage).into_iter().filter(|_| random.bool()) {
            let (Chore::Start(key) | Chore::Stop(key) | Chore::Remove(key)) = &chore else { continue };
            let Some(twin) = stage.remote.get(Kind::Pod, key).cloned() else { continue };
            changed = true;
            if matches!(chore, Chore::Start(_)) && self.address_of(&twin).is_none() {
                stage.edit(Side::Remote, Kind::Pod, key, |twin| twin.slot("spec").set("nodeName", "worker"));
                let address = self.take(Side::Remote, Holder::Pod(pod_of(&twin).into()), stage.now);
                self.addresses.extend(address.map(|address| (uid(&twin).into(), (Side::Remote, address))));
                continue;
            }
            chores::perform(stage, &chore);
            stage.edit(Side::Remote, Kind::Pod, key, |pod| {
                pod.slot("status").set("podIP", json!(self.address_of(&twin)))
            });
        }
        for (key, pod) in stage.home.copied(Kind::Pod) {
            let is_due = HOSTS.contains(&pod["spec"]["nodeName"].text())
                && (is_terminating(&pod) || pod["status"]["podIP"].is_null());
            match self.address_of(&pod) {
                _ if !is_due || random.bool() => continue,
                _ if is_terminating(&pod) => stage.delete(Side::Home, Kind::Pod, &key, Some(0)),
                Some(address) => {
                    stage.edit(Side::Home, Kind::Pod, &key, |pod| pod.set("status", status(true, address)))
                }
                None => {
                    let address = self.take(Side::Home, Holder::Pod(uid(&pod).into()), stage.now);
                    self.addresses.extend(address.map(|address| (uid(&pod).into(), (Side::Home, address))));
                }
            }
            changed = true;
        }
        let now = stage.now;
        self.addresses.retain(|id, (side, address)| {
            let runs = stage.server(*side).all(Kind::Pod).any(|(_, pod)| uid(pod) == id && !is_final(pod));
            self.holders.extend((!runs).then_some(((*side, *address), Holder::Free(now))));
            runs
        });
        changed
    }
}

/// The controller's slices, and the garbage collector.
fn list_endpoints(stage: &mut Stage, side: Side) {
    let services = stage.server(side).copied(Kind::Service);
    for (key, slice) in stage.server(side).copied(Kind::EndpointSlice) {
        let owner = &slice["metadata"]["ownerReferences"][0]["uid"];
        if !owner.is_null() && !services.iter().any(|(_, service)| owner == uid(service)) {
            stage.delete(side, Kind::EndpointSlice, &key, None);
        }
    }
    for (key, service) in services.iter().filter(|(_, service)| !service["spec"]["selector"].is_null()) {
        let is_chosen = |pod: &Value| {
            service["spec"]["selector"].entries().all(|(key, value)| pod["metadata"]["labels"][key] == *value)
        };
        let pods = stage.server(side).all(Kind::Pod).filter(|(at, _)| at.namespace == key.namespace);
        let pods =
            pods.filter(|(_, pod)| is_chosen(pod) && !pod["status"]["podIP"].is_null() && !is_final(pod));
        let endpoints = pods.map(|(_, pod)| {
            let (serving, terminating) = (has_status(pod, "Ready", "True"), is_terminating(pod));
            json!({
                "addresses": [pod["status"]["podIP"]], "hostname": pod["spec"]["hostname"], "nodeName": pod["spec"]["nodeName"],
                "conditions": {"ready": serving && !terminating, "serving": serving, "terminating": terminating},
                "targetRef": {"kind": "Pod", "uid": uid(pod)},
            })
        });
        let endpoints: Value = endpoints.collect();
        if stage.server(side).get(Kind::EndpointSlice, key).is_none() {
            let port = |it: &Value| json!({"name": it["name"], "port": it["targetPort"]});
            let ports: Value = service["spec"]["ports"].items().iter().map(port).collect();
            let labels = json!({SERVICE_NAME: key.name, "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"});
            let metadata = json!({"labels": labels, "ownerReferences": [{"uid": uid(service)}]});
            stage.create(side, Kind::EndpointSlice, key, json!({"metadata": metadata, "ports": ports}));
        }
        stage.edit(side, Kind::EndpointSlice, key, |slice| slice.set("endpoints", endpoints));
    }
}
