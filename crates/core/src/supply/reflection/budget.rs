//! PodDisruptionBudgets. The remote cannot scale a twin's controller, so only a whole `minAvailable` works there.

use std::time::Duration;

use serde_json::Value;

use crate::api::{Json, Packed, selects};
use crate::engine::{Flow, patiently};
use crate::model::{OnCluster, Original};
use crate::spec::selector::{only_twins, rename_keys};

/// Each count looks at every pod of the namespace.
const PATIENCE: Duration = Duration::from_millis(250);

pub fn translate(world: &OnCluster, original: &Original, budget: &mut Value) -> Flow {
    world.node.pods.loaded()?;
    let spec = budget.slot("spec");
    let mut selector = spec["selector"].clone();
    rename_keys(&mut selector);
    let pods = patiently(PATIENCE, || world.node.pods.in_namespace(&original.meta.key.namespace));
    let covered = pods.filter(|pod| {
        !pod.phase.is_final()
            && !pod.meta.terminating
            && selects(&selector, &pod.passed_on.unpack()["labels"])
    });
    let (ours, ready) = covered.fold((0, 0), |(ours, ready), pod| (ours + 1, ready + u64::from(pod.ready)));
    spec.remove("maxUnavailable");
    let status = original.status.as_ref().map(Packed::unpack).unwrap_or_default();
    spec.set("minAvailable", least(&status, ours, ready));
    if !spec["selector"].is_null() {
        only_twins(world.config, &original.meta.key.namespace, spec.slot("selector"));
    }
    Ok(())
}

/// How many of our pods must stay: all, less the disruptions that the pods elsewhere have not used up.
fn least(status: &Value, ours: u64, ready: u64) -> u64 {
    let [expected, desired, healthy] =
        ["expectedPods", "desiredHealthy", "currentHealthy"].map(|field| status[field].as_u64().unwrap_or(0));
    let down_elsewhere = expected.saturating_sub(ours).saturating_sub(healthy.saturating_sub(ready));
    ours.saturating_sub(expected.saturating_sub(desired).saturating_sub(down_elsewhere))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_remote_gets_what_is_left_of_the_budget() {
        let one_of_five =
            |healthy| json!({"expectedPods": 5, "desiredHealthy": 4, "currentHealthy": healthy});
        assert_eq!(least(&one_of_five(5), 3, 3), 2);
        assert_eq!(least(&one_of_five(4), 3, 2), 2, "the remote counts a twin's outage by itself");
        assert_eq!(least(&one_of_five(4), 3, 3), 3, "a pod at home has used the budget up");
        assert_eq!(least(&Value::Null, 3, 3), 3, "a budget that home has not counted allows nothing");
    }
}
