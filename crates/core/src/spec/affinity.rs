//! Which virtual nodes a pod's spec asks for.

use serde_json::Value;

use crate::api::{Json, marks};

pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

fn about_node(term: &Value) -> impl Iterator<Item = &Value> {
    term["matchExpressions"].items().iter().filter(|rule| rule["key"] == marks::NODE)
}

pub fn wants_virtual(term: &Value) -> bool {
    about_node(term).any(|rule| matches!(rule["operator"].text(), "In" | "Exists"))
}

/// For a pod that only a virtual node can take: the ones that it names, if it names any.
pub fn pinned_to(spec: &Value) -> Option<Option<Vec<Value>>> {
    if let Some(node) = spec["nodeSelector"].get(marks::NODE) {
        return Some(Some(vec![node.clone()]));
    }
    let terms = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"].items();
    let named =
        |term| Some(about_node(term).find(|rule| rule["operator"] == "In")?["values"].items().to_vec());
    (!terms.is_empty() && terms.iter().all(wants_virtual))
        .then(|| terms.iter().map(named).collect::<Option<Vec<_>>>().map(|lists| lists.concat()))
}
