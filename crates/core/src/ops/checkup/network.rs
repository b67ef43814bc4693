//! The pod network, hop by hop.

use serde::Serialize;
use serde_json::Value;

use super::{Check, Grade};
use crate::api::{clip, condition_of, marks};
use crate::model::inventory::some_of;
use crate::naming::how_to_peer;
use crate::network::report::{Path, Report, SelfTest, Tested};

const DOCTOR: &str = "`holdfast doctor` names the hop that fails; meanwhile its pods are not Ready";

/// What one gateway has told, or why it could not be asked.
pub struct Told<T> {
    pub host: String,
    /// What its pod says of why it does not run.
    pub trouble: Option<String>,
    pub answer: Result<T, String>,
}

/// Nothing for a Node with no gateways and relays.
pub fn path(node: &Value) -> Option<Check> {
    Some(match condition_of(node, marks::PATH_UP)["status"].as_str()? {
        "True" => Check::ok("pod network", "its path is up"),
        _ => Check::fail("pod network", "no gateway has a link to a relay", DOCTOR),
    })
}

/// Programs read these fields.
#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// How many gateways there are, and of how many the rest tells.
    pub gateways: usize,
    pub answered: usize,
    /// The slower of the paths that they use, and the longest round trip on it.
    pub path: Option<Path>,
    pub round_trip_seconds: Option<f64>,
    /// Since each started.
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub connections: usize,
}

pub fn summary(gateways: usize, told: &[Told<Report>]) -> Summary {
    let reports = || told.iter().filter_map(|one| one.answer.as_ref().ok());
    let live = |report: &'_ Report| {
        report.links.iter().filter(|link| link.state == "live").cloned().collect::<Vec<_>>()
    };
    let path = reports().filter_map(|report| live(report).iter().map(|link| link.path).min()).max();
    let round_trips = reports().flat_map(live).filter(|link| Some(link.path) == path);
    Summary {
        gateways,
        answered: reports().count(),
        path,
        round_trip_seconds: round_trips.filter_map(|link| link.round_trip_seconds).reduce(f64::max),
        sent_bytes: reports().map(|report| report.sent_bytes).fold(0, u64::saturating_add),
        received_bytes: reports().map(|report| report.received_bytes).fold(0, u64::saturating_add),
        connections: reports()
            .map(|it| it.tcp_connections.saturating_add(it.udp_flows))
            .fold(0, usize::saturating_add),
    }
}

/// The first such failure on a link, with its relay.
fn on_link(test: &SelfTest, failure: fn(&Tested) -> Option<&String>) -> Option<String> {
    test.links.iter().find_map(|link| Some(format!("{}: {}", link.relay, failure(link)?)))
}

/// The first few faults, each with its gateway's host.
fn by_host<'a>(faults: impl Iterator<Item = (&'a str, String)>) -> Option<String> {
    some_of(faults.map(|(host, why)| format!("on {host}, {}", clip(&why, 300))), 2)
}

/// What a gateway's answers show to be wrong with one hop.
type Fault<'a> = &'a dyn Fn(&Report, &SelfTest) -> Option<String>;

/// One check for each hop, over all the gateways that were asked.
pub fn hops(node: &str, told: &[Told<(Report, SelfTest)>]) -> Vec<Check> {
    let unasked = |stopped: bool| {
        let silent = told.iter().filter(|one| one.trouble.is_some() == stopped);
        by_host(silent.filter_map(|one| {
            Some((&*one.host, one.trouble.clone().or(one.answer.as_ref().err().cloned())?))
        }))
    };
    let mut checks = Vec::new();
    let log = format!(
        "read that gateway's log; if it cannot run there, add --set network.enabled=false to {}",
        how_to_peer(node)
    );
    checks.extend(unasked(true).map(|why| Check::fail("gateways", why, log)));
    let remedy = "use a kubeconfig that may port-forward to the gateways' pods";
    checks.extend(unasked(false).map(|why| Check::warn("gateways", why, remedy)));
    let answers = || told.iter().filter_map(|one| Some((&*one.host, one.answer.as_ref().ok()?)));
    if answers().next().is_none() {
        return checks;
    }
    let mut hop = |name: &str, grade, fault: Fault, fine: Option<&str>, remedy: &str| {
        let faults = answers().filter_map(|(host, (report, test))| Some((host, fault(report, test)?)));
        checks.extend(match by_host(faults) {
            Some(why) => Some(Check::new(name, grade, why, remedy)),
            None => fine.map(|fine| Check::ok(name, fine)),
        });
    };
    let down = |report: &Report, path| {
        let link = report.links.iter().find(|link| link.path == path && link.state == "down")?;
        Some(format!("{}: {}", link.relay, link.failure.as_deref()?))
    };
    let is_linked = |test: &SelfTest| !test.links.is_empty();
    let firewall = "let the node forward packets between its pods and the Node's pod range";
    hop("node's firewall", Grade::Warn, &|report, _| report.warnings.first().cloned(), None, firewall);
    hop(
        "gateway to relay",
        Grade::Fail,
        &|report, test| match is_linked(test) {
            true => on_link(test, |link| link.outward_failure.as_ref()),
            false => (down(report, Path::ApiServer).or(report.listing_failure.clone()))
                .or(Some(report.fault.clone().unwrap_or("it has no link".into()))),
        },
        Some("bytes crossed each link and came back"),
        "let home's pods reach the remote's API server, and that reach its kubelets; see that the relays run",
    );
    if !answers().any(|(_, (_, test))| is_linked(test)) {
        return checks;
    }
    hop(
        "relay to gateway",
        Grade::Fail,
        &|_, test| on_link(test, |link| link.homeward_failure.as_ref()),
        Some("bytes crossed each link and came back"),
        "read that relay's log",
    );
    let direct = format!(
        "let home's pods reach that address, or run {}; the API server carries the traffic meanwhile",
        how_to_peer(node)
    );
    hop("direct path", Grade::Warn, &|report, _| down(report, Path::Direct), None, &direct);
    let (taken, sent) =
        ("a pod's connection to the range was taken", "a connection from the range reached a pod");
    hop(
        "pod to gateway",
        Grade::Fail,
        &|_, test| test.capture_failure.clone().filter(|_| is_linked(test)),
        Some(taken),
        firewall,
    );
    hop("gateway to pod", Grade::Fail, &|_, test| test.dial_failure.clone(), Some(sent), firewall);
    let tried = answers().any(|(_, (_, test))| test.tried_twin);
    hop(
        "relay to twin",
        Grade::Fail,
        &|_, test| test.twin_failure.clone(),
        Some(if tried { "a twin answered" } else { "not tried, since no pod has an address" }),
        "have the remote's own NetworkPolicies let the relays reach the twins' namespaces",
    );
    let captures = answers().any(|(_, (report, _))| report.capturers.is_some());
    hop(
        "bare addresses",
        Grade::Warn,
        &|report, _| (report.capturers == Some(0)).then(|| "it has no link to a capturing gateway".into()),
        Some(match captures {
            true => "twins can dial home's ClusterIPs and pod addresses",
            false => {
                "twins reach home by name, and not by a bare ClusterIP or pod address; that needs network.capture.enabled"
            }
        }),
        "see that the remote's half has network.capture.enabled too, and that its DaemonSet `capture` runs",
    );
    checks
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_hop_that_fails_is_named() {
        let link = |failure: &str| json!([{"relay": "r", "path": "api-server", failure: "no answer"}]);
        let down = |path: &str| json!({"links": [{"relay": "r", "path": path, "state": "down", "failure": "refused"}]});
        for (report, test, expected) in [
            (json!({}), json!({"links": link("")}), vec![]),
            (down("api-server"), json!({"captureFailure": "it takes none"}), vec!["gateway to relay"]),
            (json!({"capturers": 0}), json!({"links": link("")}), vec!["bare addresses"]),
            (down("direct"), json!({"links": link("")}), vec!["direct path"]),
            (json!({}), json!({"links": link("outwardFailure")}), vec!["gateway to relay"]),
            (json!({}), json!({"links": link("homewardFailure")}), vec!["relay to gateway"]),
            (
                json!({}),
                json!({"links": link(""), "captureFailure": "", "dialFailure": ""}),
                vec!["pod to gateway", "gateway to pod"],
            ),
            (json!({}), json!({"links": link(""), "twinFailure": "timed out"}), vec!["relay to twin"]),
        ] {
            let answer = Ok((serde_json::from_value(report).unwrap(), serde_json::from_value(test).unwrap()));
            let checks = hops("edge", &[Told { host: "n1".into(), trouble: None, answer }]);
            let faults = checks.iter().filter(|check| check.result != Grade::Ok);
            assert!(faults.clone().all(|check| check.detail.contains("n1") && !check.remedy.is_empty()));
            assert_eq!(faults.map(|check| &*check.check).collect::<Vec<_>>(), expected);
        }
    }
}
