//! What home's disruption budgets say of a pod.

use super::{Home, HomePod};
use crate::api::{Key, Kind, selects};

impl Home {
    /// The budgets that cover the pod, as last known, and how many disruptions each allows.
    pub fn budgets_over(&self, pod: &HomePod) -> Vec<(&Key, u64)> {
        let (budgets, labels) = (self.originals(Kind::PodDisruptionBudget).into_iter(), pod.own("labels"));
        let near = budgets.flat_map(|all| all.in_namespace(&pod.meta.key.namespace));
        near.filter(|budget| selects(&budget.content.unpack()["spec"]["selector"], &labels))
            .map(|budget| {
                let allowed =
                    budget.status.as_ref().and_then(|it| it.unpack()["disruptionsAllowed"].as_u64());
                (&budget.meta.key, allowed.unwrap_or(0))
            })
            .collect()
    }
}
