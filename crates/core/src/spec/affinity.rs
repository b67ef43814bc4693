//! Which nodes a pod's spec asks for.

use serde_json::{Value, json};

use crate::api::{Json, marks, selects};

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
    if spec["nodeSelector"][marks::POOL].is_string() {
        return Some(None);
    }
    let terms = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"].items();
    let named =
        |term| Some(about_node(term).find(|rule| rule["operator"] == "In")?["values"].items().to_vec());
    (!terms.is_empty() && terms.iter().all(wants_virtual))
        .then(|| terms.iter().map(named).collect::<Option<Vec<_>>>().map(|lists| lists.concat()))
}

/// A pod's node selector and its required node affinity together, as alternatives. The node's name is `metadata.name`.
fn alternatives(spec: &Value) -> Vec<Vec<Value>> {
    let selector = spec["nodeSelector"].entries();
    let always: Vec<Value> =
        selector.map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]})).collect();
    let terms = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"].items();
    let rules = |term: &Value| [term["matchExpressions"].items(), term["matchFields"].items()].concat();
    match terms {
        [] => vec![always],
        // An empty term matches no node.
        _ => terms
            .iter()
            .map(rules)
            .filter(|own| !own.is_empty())
            .map(|own| [own, always.clone()].concat())
            .collect(),
    }
}

/// What a pod asks of the labels that this node lacks, as node selector terms, if it is content with those that it has.
/// With no term, it asks nothing more. `passes_on` is false for a node that has no others behind it.
pub fn beyond(spec: &Value, name: &str, mut labels: Value, passes_on: bool) -> Option<Vec<Value>> {
    labels.set("metadata.name", name);
    let is_here = |rule: &Value| {
        let key = rule["key"].text();
        !passes_on || marks::is_ours(key) || !labels[key].is_null()
    };
    let open = alternatives(spec).into_iter().filter_map(|rules| {
        let (here, further): (Vec<Value>, Vec<Value>) = rules.into_iter().partition(is_here);
        selects(&json!({"matchExpressions": here}), &labels).then_some(further)
    });
    let open: Vec<Vec<Value>> = open.collect();
    open.first()?;
    let asks_more = open.iter().all(|rules| !rules.is_empty());
    Some(open.iter().filter(|_| asks_more).map(|rules| json!({"matchExpressions": rules})).collect())
}

/// The labels that a pod wants its node not to have, as node selector terms. A virtual Node lacks most, and so
/// satisfies a scheduler, but the nodes behind it may have them.
pub fn aversions(terms: Vec<Value>) -> Vec<Value> {
    let negative = |mut term: Value| {
        term.retain("matchExpressions", |rule| matches!(rule["operator"].text(), "NotIn" | "DoesNotExist"));
        (!term["matchExpressions"].items().is_empty()).then_some(term)
    };
    terms.into_iter().map(negative).collect::<Option<_>>().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aversions_hold_only_if_every_alternative_has_one() {
        let rule = |operator: &str| json!({"key": "spot", "operator": operator, "values": ["true"]});
        let term =
            |rules: &[&str]| json!({"matchExpressions": rules.iter().map(|it| rule(it)).collect::<Value>()});
        assert_eq!(aversions(vec![term(&["In", "NotIn"])]), [term(&["NotIn"])]);
        assert!(aversions(vec![term(&["NotIn"]), term(&["In"])]).is_empty());
    }

    #[test]
    fn a_node_judges_the_labels_that_it_has_and_passes_on_the_rest() {
        let rule = |key: &str, value: &str| json!({"key": key, "operator": "In", "values": [value]});
        let either =
            |terms: Value| json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}});
        let term = |rules: &[Value]| json!({"matchExpressions": rules});
        let (gpu, eu, us) = (rule("gpu", "a100"), rule("region", "eu"), rule("region", "us"));
        let only_gpu = Some(vec![term(std::slice::from_ref(&gpu))]);
        for (spec, passes_on, expected) in [
            (json!({}), true, Some(vec![])),
            (json!({"nodeSelector": {"region": "eu", "gpu": "a100"}}), true, only_gpu.clone()),
            (json!({"nodeSelector": {"gpu": "a100"}}), false, None),
            (json!({"nodeSelector": {"region": "us"}}), true, None),
            (json!({"nodeSelector": {"holdfast.dev/other": "x"}}), true, None),
            (
                either(json!([term(std::slice::from_ref(&us)), term(&[eu.clone(), gpu.clone()])])),
                true,
                only_gpu,
            ),
            (either(json!([term(&[gpu]), term(&[eu])])), true, Some(vec![])),
            (either(json!([{}, term(&[us])])), true, None),
            (either(json!([{"matchFields": [rule("metadata.name", "other")]}])), true, None),
            (either(json!([{"matchFields": [rule("metadata.name", "edge")]}])), true, Some(vec![])),
        ] {
            assert_eq!(beyond(&spec, "edge", json!({"region": "eu"}), passes_on), expected, "{spec}");
        }
    }
}
