//! What an API server takes and a kubelet before 1.35 does not take from a file. It would drop the whole pod, and tell nobody.

use serde_json::Value;

use crate::api::{Json, clip, is_name};
use crate::spec::{CONTAINER_LISTS, own_containers};

pub fn refusal(spec: &Value) -> Option<String> {
    let is_sidecar = |list, one: &Value| list == "initContainers" && one["restartPolicy"] == "Always";
    let policy = CONTAINER_LISTS.into_iter().find_map(|list| {
        let has_own = |one: &&Value| !one["restartPolicy"].is_null() && !is_sidecar(list, one);
        let name = &spec[list].items().iter().find(has_own)?["name"];
        Some(format!("the restartPolicy of container {name} is refused: a machine follows only the pod's"))
    });
    let variable = || {
        own_containers(spec).flat_map(|one| one["env"].items()).find_map(|it| of_variable(it["name"].text()))
    };
    let search = || {
        let odd = spec["dnsConfig"]["searches"]
            .items()
            .iter()
            .find(|it| !is_name(it.text().trim_end_matches('.')))?;
        Some(format!("the DNS search domain {odd} is refused: a machine takes only plain domain names"))
    };
    let sleep = || {
        let is_instant =
            |one: &&Value| one["lifecycle"].entries().any(|(_, hook)| hook["sleep"]["seconds"] == 0);
        let name = &own_containers(spec).find(is_instant)?["name"];
        Some(format!(
            "a hook of container {name} is refused: on a machine it must sleep for a second at least"
        ))
    };
    policy.or_else(variable).or_else(search).or_else(sleep)
}

pub fn of_variable(name: &str) -> Option<String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        && !name.starts_with(|first: char| first.is_ascii_digit())
        && !(name == "." || name.starts_with(".."));
    (!is_plain).then(|| {
        let name = clip(name, 100);
        format!("the variable {name:?} is refused: on a machine a name has only letters, digits, '-', '.' and '_', and no digit first")
    })
}
