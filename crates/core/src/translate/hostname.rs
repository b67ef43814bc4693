//! A pod's own full name. The remote's kubelet would spell it with the remote's namespace and domain.

use serde_json::{Value, json};

use crate::api::{Json, Key, Record, clip};
use crate::config::Config;
use crate::model::HomePod;
use crate::spec::{CONTAINER_LISTS, HOSTS, own_containers};

const HOSTS_FILE: &str = "/etc/hosts";
/// The kernel's limit.
const LONGEST_HOSTNAME: usize = 64;

/// Gives the names in `$2` to each address whose first name starts with `$1`. It needs no program but the shell.
const SCRIPT: &str = "while IFS= read -r line; do case $line in \
    *\"\t$1\"*) echo \"${line%%\t*}\t$2\";; *) echo \"$line\";; esac; done </etc/hosts >/holdfast-hosts/hosts";

/// Where a container names a program that it cannot work without.
const COMMANDS: [&str; 4] = [
    "/command/0",
    "/lifecycle/postStart/exec/command/0",
    "/startupProbe/exec/command/0",
    "/readinessProbe/exec/command/0",
];

/// The host name that a kubelet gives a pod of this name, and its full name if it has a subdomain.
fn names(spec: &Value, pod: &Key, domain: &str) -> Option<(String, String)> {
    let given = |field: &str| spec[field].as_str().filter(|name| !name.is_empty());
    let host = given("hostname").unwrap_or(clip(&pod.name, 63).trim_end_matches(['-', '.']));
    Some((host.into(), format!("{host}.{}.{}.svc.{domain}", given("subdomain")?, pod.namespace)))
}

/// Makes a twin's `spec` give the full name that the pod would have had at home.
pub(super) fn keep_full_name(
    config: &Config,
    pod: &HomePod,
    record: &Record,
    can_override: bool,
    has_partial_names: bool,
    spec: &mut Value,
) {
    let Some((_, remote)) = names(spec, &record.place(), &config.network.remote_domain) else { return };
    let Some((host, full)) = names(&pod.spec.unpack(), &pod.meta.key, &config.network.domain) else { return };
    if full == remote || spec["hostNetwork"] == true || !spec["hostnameOverride"].is_null() {
        return;
    }
    // Members tell each other this name, so it must be one that they can resolve.
    let can_start = spec["setHostnameAsFQDN"] != true || remote.len() <= LONGEST_HOSTNAME;
    if can_start && pod.controller.as_deref() == Some("StatefulSet") && has_partial_names {
        return;
    }
    let mut line = format!("{full}\t{host}");
    if spec["setHostnameAsFQDN"] == true && full.len() <= LONGEST_HOSTNAME {
        if can_override || remote.len() > LONGEST_HOSTNAME {
            // A remote that does not know this field drops it, and gives the short name.
            spec.set("hostnameOverride", full);
            spec.remove("setHostnameAsFQDN");
        } else {
            line = format!("{line}\t{remote}");
        }
    }
    correct_hosts(spec, remote.trim_end_matches(&config.network.remote_domain), &line);
}

/// Only the pod learns its address in time, so one of its own images writes the file. An image with no shell
/// would keep the pod from starting, so this takes one whose shell the pod itself depends on.
fn correct_hosts(spec: &mut Value, wrong: &str, right: &str) {
    let Some((lender, shell)) = lender(spec) else { return };
    let mut first = json!({
        "name": HOSTS,
        "command": [shell, "-c", SCRIPT, HOSTS, wrong, right],
        "volumeMounts": [{"name": HOSTS, "mountPath": format!("/{HOSTS}")}],
    });
    // With these, it changes neither the pod's QoS class nor what admission and quotas make of it.
    for field in ["image", "imagePullPolicy", "resources", "securityContext"] {
        first.set(field, lender[field].clone());
    }
    for list in CONTAINER_LISTS {
        for container in spec.items_mut(list) {
            if container["volumeMounts"].item("mountPath", HOSTS_FILE).is_null() {
                let mount = json!({"name": HOSTS, "mountPath": HOSTS_FILE, "subPath": "hosts"});
                container.append("volumeMounts", [mount]);
            }
        }
    }
    spec.prepend("initContainers", [first]);
    spec.append("volumes", [json!({"name": HOSTS, "emptyDir": {"medium": "Memory"}})]);
}

fn lender(spec: &Value) -> Option<(&Value, &str)> {
    own_containers(spec).find_map(|container| Some((container, shell_of(container)?)))
}

/// The edit that keeps the borrowed image that of its lender in the pod's `spec`.
pub(super) fn borrowed_image(spec: &Value) -> Option<Value> {
    lender(spec).map(|(lender, _)| json!({"name": HOSTS, "image": lender["image"]}))
}

/// A shell that the container runs from its image, and not from a volume or a search path of its own.
fn shell_of(container: &Value) -> Option<&str> {
    let covers_programs = container["volumeMounts"].items().iter().any(|mount| {
        let path = mount["mountPath"].text().trim_matches('/');
        path == "usr" || ["bin", "usr/bin"].iter().any(|programs| path.starts_with(programs))
    });
    let usual_path = container["env"].item("name", "PATH").is_null();
    let is_shell = |program: &&str| {
        let (folder, name) = program.rsplit_once('/').unwrap_or(("", program));
        matches!(name, "sh" | "ash" | "bash" | "dash")
            && (matches!(folder, "/bin" | "/usr/bin") || (name == *program && usual_path))
    };
    let mut programs = COMMANDS.iter().filter_map(|path| container.pointer(path)?.as_str());
    programs.find(is_shell).filter(|_| !covers_programs)
}

/// Takes out what [`correct_hosts`] has put in a twin's spec.
pub(super) fn restore(spec: &mut Value) {
    let is_theirs = |item: &Value| item["name"] != HOSTS;
    ["initContainers", "volumes"].iter().for_each(|list| spec.retain(list, is_theirs));
    for list in CONTAINER_LISTS {
        spec.items_mut(list).iter_mut().for_each(|container| container.retain("volumeMounts", is_theirs));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stateful_sets_pod_gets_homes_name_only_where_its_peers_resolve_that() {
        let original = json!({"subdomain": "db", "containers": [{"name": "c", "command": ["sh"]}]});
        let record = json!({"format": 1, "pod": "", "remote": "", "namespace": "shop-far", "name": "db-0"});
        let record: Record = serde_json::from_value(record).unwrap();
        for (owner, dns, corrected) in [
            ("StatefulSet", None, false),
            ("StatefulSet", Some([10, 0, 0, 9].into()), true),
            ("Job", None, true),
        ] {
            let mut config = Config::new("node", "home");
            config.network.dns = dns;
            let metadata = json!({"namespace": "shop", "name": "db-0", "ownerReferences": [{"kind": owner, "controller": true}]});
            let (pod, mut spec) =
                (HomePod::read(&json!({"metadata": metadata, "spec": original})), original.clone());
            keep_full_name(&config, &pod, &record, false, dns.is_none(), &mut spec);
            assert_eq!(spec != original, corrected, "{owner}, {dns:?}");
        }
    }

    #[test]
    fn only_a_shell_that_the_pod_depends_on_is_borrowed() {
        let exec = json!({"exec": {"command": ["/bin/bash", "-c", "true"]}});
        for (container, expected) in [
            (json!({"command": ["sh"]}), Some("sh")),
            (json!({"command": ["etcd"], "readinessProbe": exec}), Some("/bin/bash")),
            (json!({"lifecycle": {"preStop": exec}, "livenessProbe": exec}), None),
            (json!({"command": ["/tools/sh"]}), None),
            (json!({"command": ["sh"], "env": [{"name": "PATH", "value": "/tools"}]}), None),
            (json!({"command": ["/bin/sh"], "volumeMounts": [{"mountPath": "/bin/"}]}), None),
        ] {
            assert_eq!(shell_of(&container), expected, "{container}");
        }
    }
}
