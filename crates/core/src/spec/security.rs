//! The baseline Pod Security level, for a remote namespace that may not enforce it. A tenant's admin
//! can turn off whatever its own API server checks. The rules about the host are in `fields`.

use serde_json::Value;

use super::all_containers;
use crate::api::Json;
use crate::config::Config;

const CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const SYSCTLS: [&str; 10] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_syncookies",
];
const SELINUX_TYPES: [&str; 5] =
    ["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"];
const HANDLERS: [&str; 5] =
    ["/livenessProbe", "/readinessProbe", "/startupProbe", "/lifecycle/postStart", "/lifecycle/preStop"];

fn breach(holder: &Value) -> Option<&'static str> {
    let (context, is_set) = (&holder["securityContext"], |value: &Value| !value.text().is_empty());
    let selinux = &context["seLinuxOptions"];
    let mut handlers = HANDLERS.iter().filter_map(|path| holder.pointer(path));
    let breaches = [
        ("privileged", context["privileged"] == true),
        ("hostProcess", context["windowsOptions"]["hostProcess"] == true),
        (
            "capabilities",
            context["capabilities"]["add"].items().iter().any(|added| !CAPABILITIES.contains(&added.text())),
        ),
        ("procMount", !matches!(context["procMount"].text(), "" | "Default")),
        ("seccompProfile", context["seccompProfile"]["type"] == "Unconfined"),
        ("appArmorProfile", context["appArmorProfile"]["type"] == "Unconfined"),
        (
            "seLinuxOptions",
            !SELINUX_TYPES.contains(&selinux["type"].text())
                || is_set(&selinux["user"])
                || is_set(&selinux["role"]),
        ),
        (
            "sysctls",
            context["sysctls"].items().iter().any(|sysctl| !SYSCTLS.contains(&sysctl["name"].text())),
        ),
        (
            "host in a probe or hook",
            handlers
                .any(|handler| is_set(&handler["httpGet"]["host"]) || is_set(&handler["tcpSocket"]["host"])),
        ),
    ];
    breaches.into_iter().find(|(_, found)| *found).map(|(field, _)| field)
}

fn refuse(field: &str) -> String {
    format!("its {field} is refused: the host holds this cluster's pods to the baseline Pod Security level")
}

/// A field that the level forbids.
pub fn beyond_baseline(spec: &Value) -> Option<&'static str> {
    [spec].into_iter().chain(all_containers(spec)).find_map(breach)
}

pub fn refusal(config: &Config, spec: &Value) -> Option<String> {
    config.isolated.then(|| beyond_baseline(spec))?.map(refuse)
}

/// The older way to choose an AppArmor profile.
pub fn refused_annotation(config: &Config, passed_on: &Value) -> Option<String> {
    let mut profiles = passed_on["annotations"]
        .entries()
        .filter(|(key, _)| key.starts_with("container.apparmor.security.beta.kubernetes.io/"));
    (config.isolated && profiles.any(|(_, profile)| profile == "unconfined"))
        .then(|| refuse("AppArmor annotation"))
}
