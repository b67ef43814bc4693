//! Disruption budgets after a handover. A copy holds a count that only an agent kept true, so each side
//! gets the budget that its owner wrote, less the pods that the other side keeps.

use serde_json::{Value, json};

use super::Preview;
use super::scene::Scene;
use crate::api::{Json, Kind, Meta, Side, annotation, marks};
use crate::model::Owner;
use crate::ops::plan::{Go, merge, write};

/// How many of a home budget's pods run on this node, and how many on others.
fn spread(scene: &Scene, budget: &Value) -> Go<(u64, u64)> {
    let nodes = scene.selected_by(budget)?.filter_map(|pod| pod["spec"]["nodeName"].as_str());
    let (here, elsewhere): (Vec<_>, Vec<_>) = nodes.partition(|node| scene.is_own(node));
    Ok((here.len() as u64, elsewhere.len() as u64))
}

/// Null if it is gone.
fn original<'a>(scene: &Scene<'a>, copy: &Value) -> Go<&'a Value> {
    Owner::read(copy)
        .map_or(Ok(&Value::Null), |owner| scene.seen.get(Side::Home, Kind::PodDisruptionBudget, &owner.home))
}

fn originals<'a>(scene: &Scene<'a>) -> Go<Vec<&'a Value>> {
    scene.ours(Kind::PodDisruptionBudget)?.map(|copy| original(scene, copy)).collect()
}

fn is_parted(scene: &Scene, budget: &Value) -> bool {
    annotation(budget, marks::HANDED_OVER) == scene.mark(&Meta::read(budget))
}

/// Home's `minAvailable` from now on, if that must change.
fn at_home(scene: &Scene, budget: &Value) -> Go<Option<u64>> {
    let Some(least) = budget["spec"]["minAvailable"].as_u64().filter(|_| !is_parted(scene, budget)) else {
        return Ok(None);
    };
    let (here, elsewhere) = spread(scene, budget)?;
    Ok((here > 0 && elsewhere > 0).then(|| least.saturating_sub(here)))
}

pub fn plan(scene: &Scene, plan: &mut Preview) -> Go {
    for budget in originals(scene)? {
        let key = Meta::read(budget).key;
        let Some(least) = at_home(scene, budget)? else { continue };
        plan.steps.push(format!(
            "Part the disruption budget {key} between the two sides, with minAvailable {least} at home."
        ));
    }
    Ok(())
}

/// It comes before the copies lose their marks, which are what leads to the originals.
pub fn part_at_home(scene: &Scene) -> Go {
    let mut requests = Vec::new();
    for budget in originals(scene)? {
        let Some(least) = at_home(scene, budget)? else { continue };
        let patch = scene.handed_over(budget, "minAvailable", least.into());
        requests.push(merge(Side::Home, Kind::PodDisruptionBudget, budget, patch));
    }
    write("parting disruption budgets", requests)
}

/// Gives the `spec` of a copy its owner's limits. With its original gone, it limits nothing.
pub fn restore(scene: &Scene, copy: &Value, spec: &mut Value) -> Go {
    let budget = original(scene, copy)?;
    if budget.is_null() {
        spec.set("minAvailable", 0);
        return Ok(());
    }
    let before = serde_json::from_str(annotation(budget, marks::BEFORE_HANDOVER)).ok();
    let written: Value =
        before.filter(|_| is_parted(scene, budget)).unwrap_or_else(|| budget["spec"].clone());
    let (least, (_, elsewhere)) = (&written["minAvailable"], spread(scene, budget)?);
    let less = least.as_u64().map(|least| json!(least.saturating_sub(elsewhere)));
    spec.set("minAvailable", less.unwrap_or(least.clone()));
    spec.set("maxUnavailable", written["maxUnavailable"].clone());
    Ok(())
}
