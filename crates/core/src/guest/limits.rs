//! Limits on disk use. A kubelet enforces them by eviction, and never evicts a static pod.

use serde_json::Value;

use crate::api::{Json, quantity};
use crate::spec::own_containers;

const STORAGE: &str = "ephemeral-storage";

fn limit_of(container: &Value) -> &Value {
    &container["resources"]["limits"][STORAGE]
}

pub fn exist(spec: &Value) -> bool {
    own_containers(spec).any(|container| !limit_of(container).is_null())
        || spec["volumes"].items().iter().any(|volume| !volume["emptyDir"]["sizeLimit"].is_null())
}

/// The limit that the pod is over, by its entry in the kubelet's summary.
pub fn breach(spec: &Value, usage: &Value) -> Option<String> {
    let used = |part: &Value| u128::from(part["usedBytes"].as_u64().unwrap_or(0)) * 1000;
    let amount = |limit: &Value| quantity::parse(limit.text()).unwrap_or(0);
    let is_over = |used, limit| limit > 0 && used > limit;
    let volume = spec["volumes"].items().iter().find_map(|volume| {
        let (name, limit) = (volume["name"].text(), &volume["emptyDir"]["sizeLimit"]);
        is_over(used(usage["volume"].item("name", name)), amount(limit))
            .then(|| format!("emptyDir volume {name:?} holds more than its limit of {}", limit.text()))
    });
    let container = spec["containers"].items().iter().find_map(|container| {
        let (name, limit) = (container["name"].text(), limit_of(container));
        let own = usage["containers"].item("name", name);
        is_over(used(&own["rootfs"]) + used(&own["logs"]), amount(limit))
            .then(|| format!("container {name:?} uses more {STORAGE} than its limit of {}", limit.text()))
    });
    // An init container runs beside the sidecars before it, and the sidecars beside all the rest.
    let (mut sidecars, mut most) = (0_u128, 0);
    for init in spec["initContainers"].items() {
        let together = sidecars.saturating_add(amount(limit_of(init)));
        most = most.max(together);
        sidecars = if init["restartPolicy"] == "Always" { together } else { sidecars };
    }
    let limits = spec["containers"].items().iter().map(|container| amount(limit_of(container)));
    let total = limits.fold(sidecars, u128::saturating_add).max(most);
    let pod = is_over(used(&usage[STORAGE]), total).then(|| {
        format!("the pod uses more {STORAGE} than its containers' limits of {}", quantity::format(total))
    });
    volume.or(container).or(pod)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_volume_a_container_and_the_pod_each_have_their_limit() {
        let limited = |name, size| json!({"name": name, "resources": {"limits": {STORAGE: size}}});
        let spec = json!({
            "volumes": [{"name": "v", "emptyDir": {"sizeLimit": "1k"}}, {"name": "free", "emptyDir": {}}],
            "initContainers": [limited("init", "4k")],
            "containers": [limited("a", "2k"), limited("b", "1k")],
        });
        let usage = |volume: u64, logs: u64, all: u64| {
            json!({
                "volume": [{"name": "v", "usedBytes": volume}, {"name": "free", "usedBytes": 9999}],
                "containers": [{"name": "a", "rootfs": {"usedBytes": 1000}, "logs": {"usedBytes": logs}}],
                STORAGE: {"usedBytes": all},
            })
        };
        assert_eq!([usage(1000, 1000, 4000), Value::Null].map(|usage| breach(&spec, &usage)), [None, None]);
        for (usage, words) in
            [(usage(1001, 0, 0), "volume"), (usage(0, 1001, 0), "container"), (usage(0, 0, 4001), "the pod")]
        {
            assert!(breach(&spec, &usage).unwrap().contains(words));
        }
    }
}
