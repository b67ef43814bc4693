//! What must hold of the whole network once it is calm, and while every link is down.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use holdfast_core::api::{Json, Key, Kind, marks};
use holdfast_core::network::Verdict;
use serde_json::Value;

use super::kubernetes::SERVICE_PORTS;
use super::rules::PORTS;
use super::{NAMESPACES, Run};
use crate::objects::{has_status, uid};
use crate::pools::is_virtual;

type Running = (Arc<Value>, IpAddr);

pub fn is_offloaded(pod: &Value) -> bool {
    is_virtual(&pod["spec"]["nodeName"])
}

pub fn is_behind(service: &Value, pod: &Value) -> bool {
    pod["metadata"]["namespace"] == service["metadata"]["namespace"]
        && pod["metadata"]["labels"]["app"] == service["spec"]["selector"]["app"]
}

/// Whether a connection has reached its target if that is allowed, and was denied if not.
pub fn ends_rightly(outcome: &Verdict<String>, target: &Value, is_allowed: bool) -> bool {
    match outcome {
        Verdict::Pass(reached) => is_allowed && reached == uid(target),
        other => !is_allowed && matches!(other, Verdict::Deny(_)),
    }
}

pub fn ensure(holds: bool, fault: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault()) }
}

impl Run {
    pub(super) fn converged(&mut self) -> Result<(), String> {
        let is_users = |key: &Key| NAMESPACES.iter().any(|it| *it.0 == *key.namespace);
        let users = self.stage.home.all(Kind::Pod).filter(|(key, _)| is_users(key));
        let (captures, mut shown) = (self.stage.captures, BTreeSet::new());
        for (key, pod) in users {
            let runs = self.running().iter().any(|(running, _)| uid(running) == uid(pod));
            let is_own = pod["status"]["podIP"].as_str().is_some_and(|address| shown.insert(address));
            ensure(runs && is_own && has_status(pod, "Ready", "True"), || {
                format!("{key} shows {}", pod["status"])
            })?;
        }
        let (twins, residents): (Vec<Running>, _) =
            self.running().into_iter().partition(|(pod, _)| is_offloaded(pod));
        for ((caller, from), (target, _)) in
            residents.iter().flat_map(|it| twins.iter().map(move |twin| (it, twin)))
        {
            for (relay, port) in PORTS.into_iter().enumerate() {
                let outcome = self.call_twin(caller, *from, relay, target["status"]["podIP"].text(), port)?;
                let is_right = ends_rightly(&outcome, target, self.allows(caller, target, port));
                let (caller, target) = (uid(caller), uid(target));
                ensure(is_right, || {
                    format!("{caller} to {target} on {port} gives {outcome:?}, under {:?}", self.rules)
                })?;
            }
        }
        for (caller, from) in twins.iter().filter(|_| captures) {
            self.serves_bare(caller, *from)?;
        }
        // Every name is asked for before any is judged, so that all stand-ins are made at once.
        let (services, mut outcome) = (self.stage.home.copied(Kind::Service), Ok(()));
        for twin in &twins {
            for (key, service) in &services {
                outcome = outcome.and(self.serves(twin, key, service));
            }
        }
        outcome
    }

    /// Whether a Service's name leads a twin to just the pods that it would at home.
    fn serves(&mut self, (caller, from): &Running, key: &Key, service: &Value) -> Result<(), String> {
        let (spec, at) = (&service["spec"], self.random.usize(..2));
        let mut members: Vec<Arc<Value>> =
            self.running().into_iter().map(|(pod, _)| pod).filter(|pod| is_behind(service, pod)).collect();
        let prefers_twins =
            !spec["trafficDistribution"].is_null() || self.stage.home.get(Kind::Ingress, key).is_some();
        let has_twins = members.iter().any(|pod| is_offloaded(pod));
        if spec["internalTrafficPolicy"] == "Local" || (has_twins && prefers_twins) {
            members.retain(|pod| is_offloaded(pod));
        }
        let port = if spec["clusterIP"] == "None" { PORTS[at] } else { SERVICE_PORTS[at] };
        let addresses = self.look_up(at, *from, &format!("{}.{}", key.name, key.namespace))?;
        ensure(spec["clusterIP"] == "None" || addresses.len() == 1, || {
            format!("{key} has the addresses {addresses:?}")
        })?;
        let endpoints: Vec<_> =
            addresses.into_iter().flat_map(|address| self.proxied(address, Some(port))).collect();
        let mut reached = BTreeSet::new();
        for endpoint in endpoints.into_iter().flat_map(|endpoint| [endpoint; 24]) {
            match self.call_home(caller, *from, endpoint)? {
                Verdict::Pass(pod) => drop(reached.insert(pod)),
                Verdict::Deny(_) => {}
                other => return Err(format!("{} to {key} by {endpoint} gives {other:?}", uid(caller))),
            }
        }
        // Between twins, the remote enforces the policies' copies.
        members.retain(|pod| is_offloaded(pod) || self.allows(caller, pod, PORTS[at]));
        let expected: BTreeSet<String> = members.iter().map(|pod| uid(pod).into()).collect();
        let at_home = members.iter().filter(|pod| !is_offloaded(pod) && reached.contains(uid(pod))).count();
        let is_right = if spec["sessionAffinity"] == "ClientIP" {
            reached.is_subset(&expected) && at_home <= 2
        } else {
            reached == expected
        };
        ensure(is_right, || {
            format!("{} reaches {reached:?} by {key}, and not {expected:?}: {service}", uid(caller))
        })
    }

    pub(super) fn rides_out(&mut self) -> Result<(), String> {
        let twins: Vec<Running> = self.running().into_iter().filter(|(pod, _)| is_offloaded(pod)).collect();
        for (pod, from) in &twins {
            let is_out = has_status(pod, "Ready", "False") && has_status(pod, marks::ROUTABLE, "False");
            ensure(is_out, || format!("with no path, {} shows {}", uid(pod), pod["status"]))?;
            for (key, service) in self.stage.home.copied(Kind::Service) {
                let expected: BTreeSet<IpAddr> =
                    twins.iter().filter(|(pod, _)| is_behind(&service, pod)).map(|it| it.1).collect();
                let port = if service["spec"]["clusterIP"] == "None" { PORTS[0] } else { SERVICE_PORTS[0] };
                let addresses = self.look_up(0, *from, &format!("{}.{}", key.name, key.namespace))?;
                let endpoints = addresses.into_iter().flat_map(|it| self.proxied(it, Some(port)));
                let found: BTreeSet<IpAddr> = endpoints.map(|it| it.ip()).collect();
                ensure(found == expected, || {
                    format!("with no path, {key} leads to {found:?}, and not {expected:?}")
                })?;
            }
        }
        Ok(())
    }
}
