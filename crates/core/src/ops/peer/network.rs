//! What the pod network needs, beyond the chart.

use std::time::Duration;

use serde_json::Value;

use super::progress::why_unready;
use super::{Peering, Stage};
use crate::api::Side::{Home, Remote};
use crate::api::{Json, Key, Kind, Meta, Query, Request, holds, marks, version_of};
use crate::naming::installed::{self, COMPONENT, POD_SECURITY};
use crate::ops::checkup::health::because;
use crate::ops::peering::gateways::{self, Rollout};
use crate::ops::peering::range::{self, Taken};
use crate::ops::peering::{direct, forwarder};
use crate::ops::plan::{Go, Seen, Step, wait, write};
use crate::proof::UNDRAINED;

const WITHOUT: &str = "to do without the pod network, pass --set network.enabled=false";
const LOAD_BALANCER_TIME: Duration = Duration::from_secs(120);

impl Peering {
    fn taken(&self, seen: &Seen) -> Go<Taken> {
        let all = |kind| seen.list(Home, kind, Query::default());
        // Before Kubernetes 1.33, only the Services themselves show their range.
        let ranges = seen.outcome(&Request::list(Home, Kind::ServiceCidr, "", Query::default()))?;
        let ranges = ranges.as_ref().map_or(&[][..], |list| list["items"].items());
        let (nodes, pods, services) = (all(Kind::Node)?, all(Kind::Pod)?, all(Kind::Service)?);
        Ok(Taken::read(&self.order.config.node, nodes, pods, services, ranges))
    }

    /// The Node keeps its range, and a new one gets a free one, unless the operator's values name another.
    pub(super) fn suggest_range(&mut self, seen: &Seen) -> Go {
        let namespace = &*self.namespace;
        if let Err(level) =
            gateways::needs_opening(seen.get(Home, Kind::Namespace, &Key::global(namespace))?)
        {
            return Err(Step::Refuse(format!(
                "the gateways are privileged, and namespace {namespace} enforces the Pod Security level {level}. Run \
                 `kubectl label --overwrite namespace {namespace} {POD_SECURITY}={}` or, {WITHOUT}",
                gateways::LEVEL
            )));
        }
        self.range = match range::of(self.node(seen)?) {
            None => self.taken(seen)?.free(&self.order.config.node),
            held => held,
        };
        if self.range == self.half(Home).range { Ok(()) } else { self.then(Stage::Render(Home)) }
    }

    pub(super) fn check_range(&mut self, seen: &Seen) -> Go {
        let Some(range) = self.half(Home).range.filter(|range| Some(*range) != self.range) else {
            return Ok(());
        };
        self.taken(seen)?.clash(range).map_or(Ok(()), |clash| {
            Err(Step::Refuse(format!(
                "the pod range {range} overlaps {clash}; pass --pod-range with one that home does not use"
            )))
        })
    }

    /// The direct path can be done without, if the remote is slow to give it an address.
    pub(super) fn find_direct(&mut self, seen: &Seen) -> Go {
        let key = Key::new(installed::remote_namespace(&self.order.config), direct::SERVICE);
        let service = seen.get(Remote, Kind::Service, &key)?;
        if service.is_null() {
            return Ok(());
        }
        // The owner of one namespace may not list nodes, and a load balancer needs none.
        let nodes = seen.outcome(&Request::list(Remote, Kind::Node, "", Query::default()))?;
        self.found[Home as usize] =
            direct::address(service, nodes.as_ref().map_or(&[], |it| it["items"].items()));
        let note = match &self.found[Home as usize] {
            Some(_) if self.order.sides[Home as usize] => return Ok(()),
            Some(address) => {
                format!("For the direct path, home's owner passes --set network.direct.address={address}")
            }
            None if seen.waited < self.order.timeout.min(LOAD_BALANCER_TIME) => {
                return wait([format!("Service {key} on the remote to get an address")]);
            }
            None => format!(
                "Service {key} on the remote has no address, so traffic takes the API server until you run this again, or set network.direct.address"
            ),
        };
        self.then(Stage::Say(note))
    }

    /// Replaces the relays one by one, once the agent has shown that it has changed the keys.
    pub(super) fn end_links(&mut self, seen: &Seen) -> Go {
        let remedy = "links that were made with the earlier keys are still up; see `holdfast doctor`, and run this again";
        let Some(succession) = self.acknowledged(seen, "change the keys", remedy)? else { return Ok(()) };
        let pods = seen.list_in(
            Remote,
            Kind::Pod,
            &installed::remote_namespace(&self.order.config),
            self.ours(Remote),
        )?;
        let exposed =
            self.exposed.get_or_insert_with(|| pods.iter().map(|pod| Meta::read(pod).uid).collect());
        let left = pods.iter().filter(|pod| exposed.contains(&Meta::read(pod).uid));
        let mut left: Vec<_> = left.filter_map(|pod| Some((pod, succession.replace(pod)?))).collect();
        // One that only drains may take an hour.
        let is_going = |pod: &Value| {
            pod["metadata"]["deletionGracePeriodSeconds"].as_u64().is_some_and(|grace| grace <= UNDRAINED)
        };
        let awaited = match left.iter().any(|(pod, _)| is_going(pod)) {
            true => Some("an earlier relay to stop".into()),
            false => self.shortfall(seen, Remote)?,
        };
        self.wait_for(seen, awaited, remedy)?;
        write(
            "replacing the relays, to end the links that were made with the earlier keys",
            left.pop().map(|(_, request)| request),
        )
    }

    pub(super) fn await_path(&mut self, seen: &Seen) -> Go {
        let (node, namespace) = (&self.order.config.node, &*self.namespace);
        let ours =
            |kind| seen.list_in(Home, kind, namespace, self.ours(Home).label(COMPONENT, &"gateway".into()));
        let Some(set) = ours(Kind::DaemonSet)?.last() else { return Ok(()) };
        let awaited =
            match gateways::rollout(set, ours(Kind::Pod)?, seen.list(Home, Kind::Node, Query::default())?) {
                Rollout::Nowhere => {
                    let note = format!(
                        "Home has no node for a gateway, so offloaded pods will not be Ready; {WITHOUT}."
                    );
                    return self.then(Stage::Say(note));
                }
                Rollout::Short(what, pod @ Some(_)) => Some(because(what, why_unready(seen, Home, pod)?)),
                // A DaemonSet tells only in an Event why it makes no pod.
                Rollout::Short(what, None) => {
                    let about = Query::by_field("involvedObject.uid", &Meta::read(set).uid);
                    let events = seen.list_in(Home, Kind::Event, namespace, about)?;
                    let latest = events.iter().max_by_key(|event| version_of(event));
                    let warning = latest.filter(|event| event["type"] == "Warning");
                    Some(because(what, warning.map(|event| event["message"].text())))
                }
                Rollout::Serving if holds(self.node(seen)?, marks::PATH_UP) => None,
                Rollout::Serving => Some("the agent to see the path up".into()),
            };
        let remedy = format!(
            "offloaded pods are not Ready until it is up. See `kubectl logs -n {namespace} -l {}={node}` or, {WITHOUT}",
            marks::PEERING
        );
        self.wait_for(seen, awaited, &remedy)
    }

    /// The agent would do this too, a little later.
    pub(super) fn retire_forwarder(&mut self, seen: &Seen) -> Go {
        forwarder::retire(seen, &self.order.config.node, &installed::remote_namespace(&self.order.config))
    }
}
