//! What a spec needs where all of home shares one remote namespace.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::api::{Json, Key, NAME_LABEL};
use crate::config::Config;
use crate::spec::rename_all;
use crate::spec::selector::{only_twins, scope};

/// Hashes every name in `spec` that is looked up in its namespace, so that none leads to another's object.
/// Returns the old names by the new.
pub fn rename(config: &Config, pod: &Key, spec: &mut Value) -> Value {
    let mut old = Value::Null;
    if config.is_single() {
        each_name(spec, |name| {
            let new = config.remote_name(&pod.sibling(name)).to_string();
            old.set(&new, name);
            new
        });
        // The remote would list all the Services in that namespace, under its own names.
        spec.set("enableServiceLinks", spec.get("containers").map(|_| false));
    }
    old
}

/// Undoes [`rename`], given what it returned.
pub fn restore(spec: &mut Value, old: &Value) {
    each_name(spec, |name| old[name].as_str().unwrap_or(name).into());
}

fn each_name(spec: &mut Value, mut new: impl FnMut(&str) -> String) {
    rename_all(spec, &mut new);
    if let Some(subdomain) = spec["subdomain"].as_str().filter(|name| !name.is_empty()).map(new) {
        spec.set("subdomain", subdomain);
    }
}

/// Turns the namespaces of an affinity term, or a spread's own, into a rule about the pods' labels.
pub(super) fn confine(config: &Config, own: &str, term: &mut Value) {
    let (listed, selector) = (term.remove("namespaces"), term.remove("namespaceSelector"));
    // Without a selector it matches no pod.
    let Some(pods) = term.get_mut("labelSelector") else { return };
    only_twins(config, "", pods);
    let listed: BTreeSet<&str> = listed.items().iter().map(Json::text).collect();
    if selector.is_null() {
        return scope(config, pods, true, if listed.is_empty() { [own].into() } else { listed });
    }
    // Selectors by any label but the name are refused before this.
    let named =
        selector["matchLabels"].get(NAME_LABEL).map(|name| json!({"operator": "In", "values": [name]}));
    let (mut only, mut never) = (None::<BTreeSet<&str>>, BTreeSet::new());
    for rule in selector["matchExpressions"].items().iter().chain(&named) {
        let names: BTreeSet<&str> = rule["values"].items().iter().map(Json::text).collect();
        match rule["operator"].text() {
            "In" | "DoesNotExist" => only = Some(only.map_or(names.clone(), |only| &only & &names)),
            _ => never.extend(names),
        }
    }
    match only {
        Some(only) => scope(config, pods, true, &(&only - &never) | &listed),
        None => scope(config, pods, false, &never - &listed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::selects;
    use crate::config::Layout;

    #[test]
    fn a_term_reaches_the_namespaces_that_it_did_at_home_and_no_other_tenant() {
        let config = |home| Config { layout: Layout::Single("host".into()), ..Config::new("edge", home) };
        let by_name = |operator| json!({"matchExpressions": [{"key": NAME_LABEL, "operator": operator, "values": ["b"]}]});
        for (mut term, expected) in [
            (json!({}), "a"),
            (json!({"namespaces": ["b", "c"]}), "bc"),
            (json!({"namespaceSelector": {}}), "abc"),
            (json!({"namespaceSelector": by_name("In"), "namespaces": ["c"]}), "bc"),
            (json!({"namespaceSelector": by_name("NotIn")}), "ac"),
            (json!({"namespaceSelector": by_name("NotIn"), "namespaces": ["b"]}), "abc"),
            (json!({"namespaceSelector": {"matchLabels": {NAME_LABEL: "c"}}}), "c"),
        ] {
            term.set("labelSelector", json!({}));
            confine(&config("ours"), "a", &mut term);
            let reached = |home| -> String {
                let labels = |namespace| {
                    crate::model::Owner::marks(&config(home), &Key::new(namespace, "pod"))["labels"].take()
                };
                ["a", "b", "c"]
                    .into_iter()
                    .filter(|namespace| selects(&term["labelSelector"], &labels(*namespace)))
                    .collect()
            };
            assert_eq!((reached("ours"), reached("theirs")), (expected.into(), String::new()), "{term}");
        }
    }
}
