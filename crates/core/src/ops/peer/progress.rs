//! What a peering still waits for.

use serde_json::Value;

use super::Peering;
use crate::api::Side::Home;
use crate::api::{
    Json, Key, Kind, Meta, Query, Request, Side, Verb, annotation, clip, condition_of, holds, is_terminating,
    marks,
};
use crate::naming::installed;
use crate::node::lease;
use crate::ops::checkup::health::{self, because, component, trouble};
use crate::ops::peering::shared;
use crate::ops::plan::{Go, Seen, Step};

/// What its status says, or else its last warning.
pub(super) fn why_unready<'a>(seen: &'a Seen, side: Side, pod: Option<&'a Value>) -> Go<Option<&'a str>> {
    let Some(pod) = pod.filter(|pod| trouble(pod).is_none()) else { return Ok(pod.and_then(trouble)) };
    let log = seen.outcome(&Request { side, kind: Kind::Pod, key: Meta::read(pod).key, verb: Verb::Log })?;
    let mut lines = log.as_ref().map_or("", |log| log.text()).lines().rev();
    Ok(lines.find_map(|line| Some(line.split_once("WARN")?.1.trim_start_matches([' ', '"', ',']))))
}

impl Peering {
    pub(super) fn await_half(&self, seen: &Seen, side: Side) -> Go {
        let (namespace, label) = (self.release(side).namespace, installed::label(&self.order.config, side));
        let shares = self.half(side).shares;
        let label = if shares { "".into() } else { label };
        let remedy = format!(
            "on the {side} cluster, see `kubectl logs -n {namespace} -l {}={label}`, then run this again",
            marks::PEERING
        );
        let awaited = match self.shortfall(seen, side)? {
            None if side == Home => match self.unserved(seen)? {
                // That agent is Ready whatever ails one of its peerings.
                Some(awaited) if shares => {
                    let pods = seen.list_in(Home, Kind::Pod, &namespace, shared::own())?;
                    let prefix = format!("{}: ", self.order.config.node);
                    let is_down = pods.first().and_then(trouble).is_some();
                    let why = why_unready(seen, Home, pods.first())?;
                    Some(because(
                        awaited,
                        why.filter(|why| is_down || why.contains(&prefix) || why.contains("waiting for")),
                    ))
                }
                awaited => awaited,
            },
            awaited => awaited,
        };
        self.wait_for(seen, awaited, &remedy)
    }

    /// Of the Deployments of one half.
    pub(super) fn shortfall(&self, seen: &Seen, side: Side) -> Go<Option<String>> {
        self.shortfall_of(seen, side, self.ours(side).label(marks::SIDE, &side.to_string().into()))
    }

    pub(super) fn shortfall_of(&self, seen: &Seen, side: Side, ours: Query) -> Go<Option<String>> {
        let namespace = self.release(side).namespace;
        for deployment in seen.list_in(side, Kind::Deployment, &namespace, ours.clone())? {
            let (part, pods) =
                (component(deployment), seen.list_in(side, Kind::Pod, &namespace, ours.clone())?);
            let (stopping, present): (Vec<Value>, Vec<Value>) =
                pods.iter().filter(|pod| component(pod) == part).cloned().partition(is_terminating);
            let runs = |pod: &Value| !pod["status"]["containerStatuses"][0]["state"]["running"].is_null();
            // These turn Ready with home's help, so the remote's half alone waits only for them to run.
            let carries = matches!(part, "relay" | "dialler" | "dock");
            if carries && !self.order.sides[Home as usize] && !present.is_empty() && present.iter().all(runs)
            {
                continue;
            }
            // One that is stopping may still lead. One that carries traffic only drains, which can take an hour.
            let earlier = (!stopping.is_empty() && !carries).then(|| format!("an earlier {part} to stop"));
            let Some(awaited) = health::shortfall(deployment).or(earlier) else { continue };
            if let Some(why) = health::hopeless(deployment, &present) {
                let remedy = "correct --image or the chart's values, or pass --registry-login FILE for a private registry, and run this again";
                return Err(Step::Refuse(format!(
                    "the {part} cannot start on the {side} cluster: {}; {remedy}",
                    clip(why, 500)
                )));
            }
            let why = match health::cause(deployment, &present) {
                None => {
                    let is_unready =
                        |pod: &&Value| health::is_present(deployment, pod) && !holds(pod, "Ready");
                    why_unready(seen, side, present.iter().find(is_unready))?
                }
                why => why,
            };
            return Ok(Some(because(awaited, why)));
        }
        Ok(None)
    }

    fn unserved(&self, seen: &Seen) -> Go<Option<String>> {
        let node = self.node(seen)?;
        let lease =
            seen.get(Home, Kind::Lease, &Key::new(lease::NAMESPACE, self.order.config.node.clone()))?;
        let reach = condition_of(node, marks::REMOTE_REACHABLE);
        let is_passing = |taint: &Value| {
            [marks::UNREACHABLE, "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"]
                .contains(&taint["key"].text())
        };
        let is_served = lease::leader(lease, seen.time(Home)).is_some()
            && annotation(node, marks::DISCONNECTED).is_empty();
        Ok(match () {
            () if !is_served || !holds(node, "Ready") => Some("the Node to be Ready".into()),
            () if reach["status"] != "True" => {
                Some(format!("the agent to reach the remote: {}", reach["message"].text()))
            }
            () => node["spec"]["taints"]
                .items()
                .iter()
                .any(is_passing)
                .then(|| "the Node's taints to come off".into()),
        })
    }
}
