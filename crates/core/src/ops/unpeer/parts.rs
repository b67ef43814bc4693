//! Finding what a peering has installed, and deleting on the operator's word.

use serde_json::Value;

use super::scene::Scene;
use crate::api::{Kind, Query, Request, Side, is_terminating, marks};
use crate::ops::plan::Go;
use crate::proof::{Proof, Word};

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
    // No chart is installed on the remote for that layout. A handover's own budgets bear the label too.
    if side == Side::Remote && scene.config.is_single() && kind != Kind::PodDisruptionBudget {
        return Ok(&[]);
    }
    scene.list(side, kind, Query::default().label(marks::PEERING, &value).metadata())
}
