//! Commands that messages name.

use crate::api::Key;

pub fn how_to_move(claim: &Key, to: &str) -> String {
    format!("`holdfast move pvc/{} -n {} --to {to}`", claim.name, claim.namespace)
}

/// It repairs or updates whatever a peering lacks, and keeps its earlier values.
pub fn how_to_peer(node: &str) -> String {
    format!("`holdfast peer {node} --remote-kubeconfig FILE`")
}
