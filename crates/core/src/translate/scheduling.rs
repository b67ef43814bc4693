//! Keeps what a pod's placement rules still mean among the remote's nodes.

use serde_json::{Value, json};

use super::PlaceOf;
use crate::api::{Json, NAME_LABEL, marks};
use crate::config::Config;
use crate::model::{HOSTNAME, HomePod};
use crate::spec::selector::only_twins;
use crate::spec::{PREFERRED, REQUIRED, all_at, walk_mut};

/// The rules that select other pods.
const TERMS: [&[&str]; 5] = [
    &["affinity", "podAffinity", REQUIRED, "*"],
    &["affinity", "podAffinity", PREFERRED, "*", "podAffinityTerm"],
    &["affinity", "podAntiAffinity", REQUIRED, "*"],
    &["affinity", "podAntiAffinity", PREFERRED, "*", "podAffinityTerm"],
    &["topologySpreadConstraints", "*"],
];

pub(crate) fn place(config: &Config, place_of: PlaceOf, namespace: &str, spec: &mut Value) {
    let selector = spec.remove("nodeSelector");
    for key in ["kubernetes.io/os", "kubernetes.io/arch"] {
        if let Some(value) = selector.get(key) {
            spec.slot("nodeSelector").set(key, value.clone());
        }
    }
    let remote = &config.remote;
    remote.node_selector.iter().for_each(|(key, value)| spec.slot("nodeSelector").set(key, value.as_str()));
    spec.append("tolerations", remote.tolerations.iter().cloned());
    spec.set("priorityClassName", remote.priority_class.clone());
    if spec["runtimeClassName"].is_null() {
        spec.set("runtimeClassName", remote.runtime_class.clone());
    }
    let wishes = spec.get_mut("affinity").map(|affinity| affinity.remove("nodeAffinity")).unwrap_or_default();
    let wishes: Vec<Value> = wishes[PREFERRED]
        .items()
        .iter()
        .filter(|it| !config.tenant && is_for_remote(&it["preference"]))
        .cloned()
        .collect();
    if !wishes.is_empty() {
        spec.slot("affinity").slot("nodeAffinity").set(PREFERRED, wishes);
    }
    drop_merged_keys(spec);
    if config.is_single() {
        return TERMS.iter().for_each(|path| {
            walk_mut(spec, path, &mut |term| super::single::confine(config, namespace, term))
        });
    }
    let names: [&[&str]; 3] = [
        &["namespaces", "*"],
        &["namespaceSelector", "matchLabels", NAME_LABEL],
        &["namespaceSelector", "matchExpressions", "*", "values", "*"],
    ];
    for path in TERMS.iter().flat_map(|term| names.map(|name| [term, name].concat())) {
        walk_mut(spec, &path, &mut |name| *name = (*place_of(&name.text().into())).into());
    }
    // At home no rule can reach the remote's own pods, whichever namespaces it selects.
    each_selector(spec, |selector| only_twins(config, "", selector));
}

/// Whether a node selector term means on the remote what it means at home.
fn is_for_remote(term: &Value) -> bool {
    let mut keys = term["matchExpressions"].items().iter().map(|rule| rule["key"].text());
    term["matchFields"].items().is_empty() && keys.all(|key| key != HOSTNAME && !marks::is_ours(key))
}

pub(super) fn prefer(terms: Vec<Value>, spec: &mut Value) {
    for term in terms {
        spec.slot("affinity")
            .slot("nodeAffinity")
            .append(PREFERRED, [json!({"weight": 100, "preference": term})]);
    }
}

/// What the pod asks of labels that the virtual Node lacks, as the agent that bound it found.
pub(super) fn remote_terms(pod: &HomePod) -> Vec<Value> {
    serde_json::from_str(pod.own("annotations")[marks::REMOTE_AFFINITY].text()).unwrap_or_default()
}

/// Whoever can edit a pod can write these terms, so they select by labels alone.
pub(super) fn require(terms: &[Value], spec: &mut Value) {
    let terms: Vec<Value> = terms.iter().map(|term| term.only(|key| key == "matchExpressions")).collect();
    if !terms.is_empty() {
        spec.slot("affinity").slot("nodeAffinity").slot(REQUIRED).set("nodeSelectorTerms", terms);
    }
}

/// Takes our marks out of a twin's rules.
pub(super) fn restore(spec: &mut Value) {
    each_selector(spec, |selector| {
        for key in [marks::HOME, marks::NODE, marks::SCOPE] {
            selector.slot("matchLabels").remove(key);
        }
        selector.retain("matchExpressions", |rule| rule["key"] != marks::SCOPE);
    });
}

fn each_selector(spec: &mut Value, mut visit: impl FnMut(&mut Value)) {
    TERMS.iter().for_each(|term| walk_mut(spec, &[term, &["labelSelector"][..]].concat(), &mut visit));
}

/// An API server merges `matchLabelKeys` into the selector of a new pod, and refuses to do it twice.
pub(crate) fn drop_merged_keys(spec: &mut Value) {
    for path in TERMS {
        walk_mut(spec, path, &mut |term| {
            for field in ["matchLabelKeys", "mismatchLabelKeys"] {
                let merged = &term["labelSelector"]["matchExpressions"];
                let unmerged =
                    term[field].items().iter().filter(|key| merged.item("key", key.text()).is_null());
                let keys: Vec<Value> = unmerged.cloned().collect();
                term.set(field, Some(keys).filter(|keys| !keys.is_empty()));
            }
        });
    }
}

/// Whether a rule selects namespaces by labels that only home's have.
pub(super) fn selects_by_home_labels(spec: &Value) -> bool {
    TERMS.iter().flat_map(|path| all_at(spec, path)).any(|term| {
        let selector = &term["namespaceSelector"];
        selector["matchLabels"].entries().any(|(key, _)| key != NAME_LABEL)
            || selector["matchExpressions"].items().iter().any(|rule| rule["key"] != NAME_LABEL)
    })
}

#[cfg(test)]
mod tests {

    use super::*;

    fn with_term(term: &Value) -> Value {
        json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}})
    }

    #[test]
    fn rules_name_remote_namespaces_and_are_not_merged_twice() {
        let config = Config::new("edge", "home");
        let term = |namespace: &str, keys: &[&str]| {
            with_term(&json!({
                "labelSelector": {"matchExpressions": [{"key": "hash", "operator": "In", "values": ["1"]}]},
                "matchLabelKeys": keys,
                "namespaces": [namespace],
                "namespaceSelector": {"matchLabels": {NAME_LABEL: namespace}},
            }))
        };
        let mut spec = term("shop", &["hash", "other"]);
        assert!(!selects_by_home_labels(&spec));
        place(&config, &|namespace| config.place(namespace), "shop", &mut spec);
        let mut expected = term(&config.layout.place(&config, &"shop".into()), &["other"]);
        let ours = json!({marks::HOME: "home", marks::NODE: "edge"});
        each_selector(&mut expected, |selector| selector.set("matchLabels", ours.clone()));
        assert_eq!(spec, expected);
        assert!(selects_by_home_labels(&with_term(
            &json!({"namespaceSelector": {"matchLabels": {"team": "a"}}})
        )));
    }
}
