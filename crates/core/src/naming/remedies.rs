//! Commands that messages name.

use crate::api::Key;

pub fn how_to_move(claim: &Key, to: &str) -> String {
    format!("`holdfast move pvc/{} -n {} --to {to}`", claim.name, claim.namespace)
}
