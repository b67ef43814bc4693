//! Label selectors, and the NetworkPolicies that are made of them.

use serde_json::Value;

use super::metadata::label_on_twin;
use crate::api::{Json, marks};
use crate::config::Config;

/// Whether a policy's spec has a say in this direction: `Ingress` or `Egress`.
pub fn governs(policy: &Value, direction: &str) -> bool {
    policy["policyTypes"].items().iter().any(|listed| listed == direction)
}

/// Makes a selector of pods fit their twins' labels.
pub fn rename_keys(selector: &mut Value) {
    if let Some(labels) = selector.get_mut("matchLabels") {
        *labels = labels.entries().map(|(key, value)| (label_on_twin(key), value.clone())).collect();
    }
    for expression in selector.items_mut("matchExpressions") {
        expression.set("key", label_on_twin(expression["key"].text()));
    }
}

/// Also narrows it to this node's twins, so that it never selects the remote's own pods, and to
/// those of one home namespace, unless that is empty.
pub fn only_twins(config: &Config, namespace: &str, selector: &mut Value) {
    rename_keys(selector);
    selector.slot("matchLabels").set(marks::SCOPE, config.scope(namespace).filter(|_| !namespace.is_empty()));
    selector.slot("matchLabels").set(marks::HOME, &*config.home_id);
    selector.slot("matchLabels").set(marks::NODE, &*config.node);
}

/// Narrows a selector of twins to these home namespaces or, unless `inside`, to all others.
pub fn scope<'a>(
    config: &Config,
    selector: &mut Value,
    inside: bool,
    namespaces: impl IntoIterator<Item = &'a str>,
) {
    let scopes: Vec<String> =
        namespaces.into_iter().filter_map(|namespace| config.scope(namespace)).collect();
    let operator = match (inside, scopes.is_empty()) {
        (true, false) => "In",
        (true, true) => "DoesNotExist",
        (false, false) => "NotIn",
        (false, true) => return,
    };
    let mut rule = serde_json::json!({"key": marks::SCOPE, "operator": operator});
    rule.set("values", Some(scopes).filter(|scopes| !scopes.is_empty()));
    selector.append("matchExpressions", [rule]);
}
