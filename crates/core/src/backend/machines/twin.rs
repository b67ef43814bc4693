//! A claimed machine, as the twin that the life cycle knows.

use serde_json::{Value, json};

use crate::api::{Grace, Json, Key, Meta, Packed, Phase, Timestamp, clip, is_dns_label, is_name, marks};
use crate::guest::EVICTED;
use crate::guest::protocol::pod_of;
use crate::model::fleet::{Entry, State, condemns};
use crate::model::{Owner, Twin, Verdict, World};
use crate::pod::TWIN_LOST;

const SPOT: &str = "SpotInterruption";
const RETIREMENT: &str = "ScheduledRetirement";
/// The reasons that a provider's notice can give.
pub const NOTICES: [&str; 2] = [SPOT, RETIREMENT];

/// Nothing for a machine that no pod has claimed. One that is gone gives its last state.
pub fn of(world: &World, entry: &Entry) -> Option<Twin> {
    let (machine, report, marks) = (&entry.machine, entry.report.as_deref(), entry.marks()?);
    let mark = |key| marks.get(key).map_or("", String::as_str);
    let home = Key::new(mark(marks::HOME_NAMESPACE), mark(marks::HOME_NAME));
    if entry.estranged || !is_dns_label(&home.namespace) || !is_name(&home.name) {
        return None;
    }
    let mut status = report.and_then(|report| report.status.clone()).unwrap_or_default();
    let (has_ended, stop) = (Phase::read(&status).is_final(), report.and_then(|report| report.stop));
    match machine.state {
        State::Stopped | State::Gone if !has_ended && stop.is_some() => status.set("phase", "Failed"),
        State::Stopped | State::Gone if !has_ended => lose(&mut status, entry),
        _ => {}
    }
    // A guest is not trusted with an address that home would send traffic to.
    let address = machine.addresses.filter(|_| !status["podIP"].is_null()).map(|[_, pod]| pod.to_string());
    status.set("podIPs", address.as_ref().map(|address| json!([{"ip": address}])));
    status.set("podIP", address);
    let (phase, terminating) = (Phase::read(&status), stop.is_some() || machine.state >= State::Terminating);
    let condemned = world.node.last_known().is_some_and(|node| condemns(&node.whole, &machine.id));
    let key = home.sibling(machine.id.clone());
    let (home_id, node) = (world.config.home_id.clone(), world.config.node.clone());
    Some(Twin {
        meta: Meta { key, uid: machine.id.clone(), version: 0, terminating },
        pod_uid: pod_of(marks)?.into(),
        pod_created: Timestamp::parse(&mark(marks::HOME_CREATED).into())?,
        pod_version: mark(marks::HOME_VERSION).parse().unwrap_or(0),
        owner: Owner { home_id, node, home, hashed: false },
        grace: stop.map(|seconds| Grace { seconds, ends: Timestamp::default() }),
        phase,
        expired: phase == Phase::Failed && status["reason"] == "DeadlineExceeded",
        cut_short: report.is_some_and(|report| report.cut_short),
        gates: (entry.allowed() == Some(false)).then(|| Packed::new(&Value::Null)),
        released: stop.is_some(),
        verdict: condemned.then_some(Verdict::Delete),
        node: Some(machine.id.clone()),
        status: Packed::new(&status),
        ..Twin::default()
    })
}

/// Why a pod has lost this machine, or will.
pub fn loss(entry: &Entry) -> (&'static str, String) {
    let status = entry.report.as_ref().and_then(|report| report.status.as_ref()).unwrap_or(&Value::Null);
    match entry.id() {
        id if status["reason"] == EVICTED => {
            (EVICTED, format!("machine {id} evicted the pod: {}", clip(status["message"].text(), 500)))
        }
        id if let Some(notice) = entry.machine.notice => {
            let (at, (reason, verb)) = (
                Timestamp(notice.at).json(),
                if notice.is_spot { (SPOT, "takes back spot") } else { (RETIREMENT, "retires") },
            );
            (reason, format!("the provider {verb} machine {id} at {}", at.text()))
        }
        id if entry.machine.interrupted => (SPOT, format!("the provider took back spot machine {id}")),
        id => (TWIN_LOST, format!("machine {id} was stopped, restarted or terminated")),
    }
}

fn lose(status: &mut Value, entry: &Entry) {
    let (reason, message) = loss(entry);
    status.set("phase", "Failed");
    status.set("reason", reason);
    status.set("message", &*message);
    status.append(
        "conditions",
        [json!({"type": "DisruptionTarget", "status": "True", "reason": reason, "message": message})],
    );
}
