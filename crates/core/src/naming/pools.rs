//! The Nodes that stand for a remote's node pools. Pods are bound to these names, so they never change.

use std::sync::Arc;

use serde_json::Value;

use crate::api::{clip, is_dns_label, label, marks, name_of, short_hash};

pub const INFIX: &str = ".pool-";

pub fn name(node: &str, pool: &str) -> Arc<str> {
    let plain = pool.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    if plain == pool && is_dns_label(&format!("pool-{pool}")) {
        return format!("{node}{INFIX}{pool}").into();
    }
    format!("{node}{INFIX}{}-{}", clip(&plain, 40), short_hash(pool)).into()
}

/// What follows the virtual Node's name in that of one of its pool Nodes.
pub fn tail<'a>(node: &str, name: &'a str) -> Option<&'a str> {
    name.strip_prefix(node)?.strip_prefix(INFIX)
}

/// Whether `name` is that of this virtual Node, or of one of its pool Nodes.
pub fn is_on(node: &str, name: &str) -> bool {
    name == node || tail(node, name).is_some()
}

/// The virtual Node that a Node stands for a pool of.
pub fn parent(object: &Value) -> Option<&str> {
    let node = label(object, marks::NODE);
    tail(node, name_of(object)).filter(|_| !label(object, marks::POOL).is_empty()).map(|_| node)
}

/// The name of a Node, if it stands for a pool of `node`.
pub fn own(node: &str, object: &Value) -> Option<Arc<str>> {
    (parent(object) == Some(node)).then(|| name_of(object).into())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_label_value_gives_a_valid_name_of_its_own() {
        assert_eq!(&*name("edge", "gpu-a100"), "edge.pool-gpu-a100");
        let (long, longer) = ("a".repeat(62), "a".repeat(63));
        let pools = ["gpu-a100", "gpu_a100", "GPU.a100", "gpu.a100", "0", &long, &longer];
        let names: BTreeSet<_> = pools.iter().map(|pool| name("edge", pool)).collect();
        assert_eq!(names.len(), pools.len());
        for name in names {
            assert!(name.split('.').all(is_dns_label), "{name}");
            assert!(is_on("edge", &name) && !is_on("edg", &name), "{name}");
        }
    }
}
