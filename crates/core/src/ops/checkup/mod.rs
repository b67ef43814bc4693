//! What `holdfast doctor` makes of what it finds.

pub mod health;
pub mod network;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::{Failure, Json, Side, Timestamp, condition_of, holds, marks, name_of};
use crate::naming::how_to_peer;
use crate::network::IpNet;

const OLDEST_MINOR: u32 = 31;
/// A kubelet may be this many releases behind its API server, and a remote as far from home.
const MOST_SKEW: u32 = 3;
/// An API server refuses a token from further in the future than this.
const CLOCK_LEEWAY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    Warn,
    Fail,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub check: String,
    pub result: Grade,
    pub detail: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub remedy: String,
}

impl Check {
    pub fn ok(check: &str, detail: impl Into<String>) -> Self {
        Self::new(check, Grade::Ok, detail, "")
    }

    pub fn warn(check: &str, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(check, Grade::Warn, detail, remedy)
    }

    pub fn fail(check: &str, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(check, Grade::Fail, detail, remedy)
    }

    fn new(check: &str, result: Grade, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { check: check.into(), result, detail: detail.into(), remedy: remedy.into() }
    }
}

/// What one cluster has told.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub version: String,
    /// Its clock, less that of the machine that asked.
    pub offset: Timestamp,
    pub pod_ranges: Vec<IpNet>,
    pub lacking: Vec<String>,
    /// Whether the identity may do everything.
    pub admin: bool,
}

pub fn pod_ranges(nodes: &Value) -> Vec<IpNet> {
    let ranges = nodes["items"].items().iter().flat_map(|node| node["spec"]["podCIDRs"].items());
    ranges.filter_map(|range| range.text().parse().ok()).collect()
}

/// The rights of the agent of this Node.
pub fn permissions(side: Side, node: &str, facts: &Result<Facts, String>) -> Check {
    let name = format!("{side} rights");
    match facts {
        Err(why) => Check::fail(
            &name,
            why,
            format!("check the way to its API server; {} renews a credential", how_to_peer(node)),
        ),
        Ok(facts) if !facts.lacking.is_empty() => Check::fail(
            &name,
            format!("the agent lacks: {}", facts.lacking.join("; ")),
            format!("run {}, or grant these", how_to_peer(node)),
        ),
        Ok(facts) if facts.admin => Check::warn(
            &name,
            "the agent is an admin",
            format!("{} gives an agent only what it needs", how_to_peer(node)),
        ),
        Ok(_) => Check::ok(&name, "the agent has all that is needed"),
    }
}

pub fn to_peer(side: Side, facts: &Facts) -> Check {
    let name = format!("{side} rights");
    match facts.lacking.join("; ") {
        lacking if lacking.is_empty() => Check::ok(&name, "you may install the chart"),
        lacking => Check::warn(
            &name,
            format!("to install the chart, you lack: {lacking}"),
            format!("have that cluster's owner run `holdfast peer --half {side}`"),
        ),
    }
}

/// `routed` says whether the operator has declared that pods reach each other.
pub fn compare(home: &Facts, remote: &Facts, routed: bool) -> Vec<Check> {
    let minor = |facts: &Facts| {
        facts.version.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok()).unwrap_or(0)
    };
    let detail = format!("home is {}, the remote {}", home.version, remote.version);
    let versions = match (minor(home), minor(remote)) {
        (home, remote) if home.min(remote) < OLDEST_MINOR => {
            Check::fail("versions", detail, format!("upgrade to Kubernetes 1.{OLDEST_MINOR} or later"))
        }
        (home, remote) if home.abs_diff(remote) > MOST_SKEW => Check::warn(
            "versions",
            detail,
            "upgrade the older one, which drops the pod fields that it does not know",
        ),
        _ => Check::ok("versions", detail),
    };
    let apart = (home.offset - remote.offset).max(remote.offset - home.offset);
    let detail = format!("they are {}s apart", apart.as_secs());
    let clocks = if apart > CLOCK_LEEWAY {
        let remedy = "run NTP on both; no pod is at risk, but twins may take fresh tokens for expired";
        Check::warn("clocks", detail, remedy)
    } else {
        Check::ok("clocks", detail)
    };
    let mut pairs =
        home.pod_ranges.iter().flat_map(|home| remote.pod_ranges.iter().map(move |remote| (home, remote)));
    let is_unknown = home.pod_ranges.is_empty() || remote.pod_ranges.is_empty();
    let ranges = match pairs.find(|(home, remote)| home.contains(*remote) || remote.contains(*home)) {
        Some(_) if !routed => {
            Check::ok("address ranges", "the pod ranges overlap, which rules out only declared routes")
        }
        Some((home, remote)) => Check::fail(
            "address ranges",
            format!("home's pod range {home} overlaps the remote's {remote}"),
            "declare no routes, so that gateways and relays carry the traffic; or renumber one of them",
        ),
        None if is_unknown && routed => Check::warn(
            "address ranges",
            "not compared, since the Nodes of one cluster list no pod range",
            "make sure that the two clusters' pod ranges are apart, as declared routes need",
        ),
        None if is_unknown => {
            Check::ok("address ranges", "the pod ranges may overlap, since no routes are declared")
        }
        None => Check::ok("address ranges", "the pod ranges are apart"),
    };
    vec![versions, clocks, ranges]
}

/// The Node's own conditions.
pub fn node(node: &Value, has_leader: bool) -> Check {
    if let Some(mode) = node["metadata"]["annotations"][marks::UNPEERING].as_str() {
        let detail = format!("`holdfast unpeer --{mode}` has been run on it");
        return Check::fail("node", detail, crate::model::how_to_resume(name_of(node)));
    }
    if !has_leader || !holds(node, "Ready") {
        return Check::fail("node", "no agent serves it", "start the agent, or read its log");
    }
    let message = |kind| condition_of(node, kind)["message"].text();
    if condition_of(node, marks::REMOTE_REACHABLE)["status"] == "False" {
        let remedy = "restore the way from the agent to the remote; pods follow their partition policy";
        let since = condition_of(node, marks::REMOTE_REACHABLE)["lastTransitionTime"].text();
        return Check::fail("node", format!("since {since}, {}", message(marks::REMOTE_REACHABLE)), remedy);
    }
    match [marks::ORPHANS_HELD, marks::DELETION_HELD].into_iter().find(|kind| holds(node, kind)) {
        Some(kind) => Check::fail("node", format!("it has the condition {kind}"), message(kind)),
        None => Check::ok("node", "it is Ready, and its link is up"),
    }
}

/// `outcome` is that of a request to the port by way of home's API server.
pub fn port(node: &Value, outcome: Result<(), &Failure>) -> Check {
    let status = &node["status"];
    let port = &status["daemonEndpoints"]["kubeletEndpoint"]["Port"];
    let address = format!("{}:{port}", status["addresses"][0]["address"].text());
    let usual =
        format!("let the API server reach {address}, or correct --node-ip; until then logs and exec fail");
    match outcome {
        Ok(()) => Check::ok("kubelet port", format!("home's API server reaches {address}")),
        Err(Failure::Refused(why)) if why.message.contains("nodes/proxy") => {
            Check::warn("kubelet port", "you may not ask it", "use a kubeconfig that may get nodes/proxy")
        }
        Err(failure) if failure.to_string().contains("address not allowed") => Check::warn(
            "kubelet port",
            format!("home's API server does not proxy to {address}, so the agent cannot be asked"),
            "give it a --node-ip that is not loopback; logs and exec may work as it is",
        ),
        Err(Failure::Unauthorized) => Check::fail(
            "kubelet port",
            format!("{address} does not accept the API server's certificate"),
            "give the agent that certificate's authority with --client-ca-file",
        ),
        Err(failure) => Check::fail(
            "kubelet port",
            format!("home's API server gets no answer from {address}: {failure}"),
            usual,
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn facts(version: &str, offset: i64, range: &str) -> Facts {
        Facts {
            version: version.into(),
            offset: Timestamp(offset),
            pod_ranges: vec![range.parse().unwrap()],
            ..Facts::default()
        }
    }

    #[test]
    fn each_comparison_can_fail_and_then_has_a_remedy() {
        let home = facts("v1.36.1-eks-1", 500, "10.0.0.0/16");
        for (remote, routed, expected) in [
            (facts("v1.34.3", -500, "10.1.0.0/24"), true, [Grade::Ok; 3]),
            (facts("v1.32.0", -90_000, "10.0.7.0/24"), false, [Grade::Warn, Grade::Warn, Grade::Ok]),
            (facts("v1.30.9", 0, "10.0.0.0/8"), true, [Grade::Fail, Grade::Ok, Grade::Fail]),
        ] {
            let checks = compare(&home, &remote, routed);
            assert_eq!(checks.iter().map(|check| check.result).collect::<Vec<_>>(), expected);
            assert!(checks.iter().all(|check| check.remedy.is_empty() == (check.result == Grade::Ok)));
        }
        let unknown = |routed| compare(&home, &Facts::default(), routed)[2].result;
        assert_eq!([false, true].map(unknown), [Grade::Ok, Grade::Warn]);
    }
}
