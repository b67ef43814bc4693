//! Finding what a peering has installed, and deleting on the operator's word.

use serde_json::Value;

use super::scene::Scene;
use crate::api::{Kind, Query, Request, Side, is_terminating, marks};
use crate::ops::plan::Go;
use crate::proof::{Proof, Word};

const WITHIN: [Kind; 10] = [
    Kind::ConfigMap,
    Kind::DaemonSet,
    Kind::Deployment,
    Kind::EndpointSlice,
    Kind::PodDisruptionBudget,
    Kind::Role,
    Kind::RoleBinding,
    Kind::Secret,
    Kind::Service,
    Kind::ServiceAccount,
];

pub fn delete<'a>(
    word: &Word,
    side: Side,
    kind: Kind,
    objects: impl IntoIterator<Item = &'a Value>,
) -> Vec<Request> {
    let present = objects.into_iter().filter(|object| !is_terminating(object));
    present.filter_map(|object| Some(Proof::unpeered(word, side, kind, object)?.delete(None))).collect()
}

pub fn installed<'a>(scene: &Scene<'a>, side: Side, kind: Kind) -> Go<&'a [Value]> {
    let value = crate::naming::installed::label(&scene.config, side);
    // Under that layout the half has nothing outside its namespace. A handover's own budgets bear the label too.
    let is_beyond = if scene.confined { kind != Kind::PodDisruptionBudget } else { !WITHIN.contains(&kind) };
    if side == Side::Remote && scene.config.is_single() && is_beyond {
        return Ok(&[]);
    }
    scene.list(side, kind, Query::default().label(marks::PEERING, &value).metadata())
}
