//! What the two clusters say about each pod.

use holdfast_core::api::{Json, clip, holds, is_terminating, marks, name_of};
use holdfast_core::model::HomePod;
use serde_json::Value;

/// Everything about a pod that would change if it, its twin or its container were replaced.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Sighting {
    name: String,
    home_uid: String,
    twin_uid: String,
    /// As the remote reports it.
    container: String,
    /// The higher of the two clusters' counts.
    pub restarts: u64,
    state: String,
}

impl Sighting {
    /// One for each pair, and one for each pod or twin that lacks the other.
    pub fn all(pods: &[Value], twins: &[Value]) -> Vec<Self> {
        let owns =
            |pod: &Value, twin: &Value| pod["metadata"]["uid"] == twin["metadata"]["labels"][marks::POD_UID];
        let owner = |twin| pods.iter().find(|pod| owns(pod, twin)).unwrap_or(&Value::Null);
        let lone = pods.iter().filter(|pod| !twins.iter().any(|twin| owns(pod, twin)));
        let mut all: Vec<_> = twins.iter().map(|twin| Self::of(owner(twin), twin)).collect();
        all.extend(lone.map(|pod| Self::of(pod, &Value::Null)));
        all.sort();
        all
    }

    pub fn on_machines(pods: &[Value]) -> Vec<Self> {
        let each = pods.iter().map(|pod| {
            let machine = HomePod::read(pod).record().and_then(|record| record.uid.clone());
            Self { twin_uid: machine.as_deref().unwrap_or("").into(), ..Self::of(pod, pod) }
        });
        each.collect()
    }

    fn of(pod: &Value, twin: &Value) -> Self {
        let sides = [pod, twin];
        let containers = sides.map(|side| &side["status"]["containerStatuses"][0]);
        let restarts = containers.iter().filter_map(|status| status["restartCount"].as_u64()).max();
        let state = match () {
            () if sides.iter().any(|side| is_terminating(side)) => "Terminating",
            () if sides.iter().all(|side| holds(side, "Ready")) => "Ready",
            () => "NotReady",
        };
        Self {
            name: name_of(pod).into(),
            home_uid: pod["metadata"]["uid"].text().into(),
            twin_uid: twin["metadata"]["uid"].text().into(),
            container: containers[1]["containerID"].text().rsplit('/').next().unwrap_or_default().into(),
            restarts: restarts.unwrap_or(0),
            state: state.into(),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.state == "Ready"
    }
}

/// IDs are shortened here, but compared whole.
pub fn print(sightings: &[Sighting]) {
    let row = |[pod, home, twin, container, restarts, state]: [&str; 6]| {
        super::say(&format!("{pod:22}{home:10}{twin:12}{container:14}{restarts:10}{state}"));
    };
    row(["POD", "HOME UID", "TWIN", "CONTAINER", "RESTARTS", "STATE"]);
    for Sighting { name, home_uid, twin_uid, container, restarts, state } in sightings {
        row([name, clip(home_uid, 8), clip(twin_uid, 8), clip(container, 12), &restarts.to_string(), state]);
    }
}
