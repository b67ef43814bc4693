//! The rule for every field of a PodSpec. A field that is newer than this table is copied.

use Rule::{Copied, Home, Host, Rewritten};
use serde_json::Value;

use crate::api::{Json, marks};
use crate::config::Config;
use crate::model::{ApiServer, HomePod};
use crate::spec::{claim_of, host_port, security};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Copied,
    Rewritten(&'static str),
    /// It has done its work at home, and the twin does without it.
    Home(&'static str),
    /// Refused unless the operator allows host access.
    Host,
}

const CONTAINERS: Rule = Rewritten(
    "references lead to copies, the downward API gives home's values, and `KUBERNETES_SERVICE_HOST` leads home",
);
const ACCOUNT: Rule =
    Home("tokens are minted at home for it; the twin runs as `default`, or as `--remote-account` says");
const PRIORITY: Rule = Home("the twin gets `--remote-priority-class`");
const DNS: Rule =
    Rewritten("cluster DNS is the relays or `--remote-dns`, if there are any, with home's search path");
const HASHED: Rule = Rewritten("hashed under the layout `single`, and otherwise copied");
const SCHEDULED: Rule = Home("home's scheduler has used it");

pub const RULES: &[(&str, Rule)] = &[
    ("activeDeadlineSeconds", Rewritten("a remade twin gets the time that is left")),
    (
        "affinity",
        Rewritten(
            "node affinity chose the virtual node, but for preferences, negative rules and [labels that only the remote has](offload.md#labels-of-the-remotes-nodes); pod affinity matches twins only, and selects namespaces only by name",
        ),
    ),
    ("automountServiceAccountToken", Rewritten("false, unless the pod opts in to the remote's API server")),
    ("containers", CONTAINERS),
    ("dnsConfig", DNS),
    ("dnsPolicy", DNS),
    (
        "enableServiceLinks",
        Rewritten("under the layout `single` it is off, and a ConfigMap holds the variables"),
    ),
    ("ephemeralContainers", Rewritten("added to the running twin; never run again in a remade one")),
    ("evictionResponders", Home("they answer evictions of the home pod")),
    (
        "hostAliases",
        Rewritten(
            "gains home's API server, and with no name server of ours, Services whose names differ on the remote",
        ),
    ),
    ("hostIPC", Host),
    ("hostNetwork", Host),
    ("hostPID", Host),
    ("hostUsers", Copied),
    ("hostname", Rewritten("a twin under another name keeps the pod's name")),
    ("hostnameOverride", Copied),
    ("imagePullSecrets", HASHED),
    ("initContainers", CONTAINERS),
    ("nodeName", SCHEDULED),
    (
        "nodeSelector",
        Rewritten(
            "only `kubernetes.io/os` and `kubernetes.io/arch` are kept; gains `--remote-node-selector`",
        ),
    ),
    ("os", Copied),
    ("overhead", Home("the remote derives it from the runtime class")),
    ("preemptionPolicy", PRIORITY),
    ("priority", PRIORITY),
    ("priorityClassName", PRIORITY),
    (
        "readinessGates",
        Home("the twin has one gate instead, which the agent keeps open while all of them are"),
    ),
    (
        "resourceClaims",
        Rewritten(
            "those from templates are [claimed on the remote](offload.md#devices); one that names a ResourceClaim is refused",
        ),
    ),
    ("resources", Copied),
    ("restartPolicy", Copied),
    ("runtimeClassName", Rewritten("`--remote-runtime-class`, if the pod names none")),
    ("schedulerName", SCHEDULED),
    ("schedulingGates", SCHEDULED),
    ("schedulingGroup", SCHEDULED),
    ("securityContext", Copied),
    ("serviceAccount", ACCOUNT),
    ("serviceAccountName", ACCOUNT),
    (
        "setHostnameAsFQDN",
        Rewritten("becomes `hostnameOverride`, to keep [the full name](#the-pods-own-name)"),
    ),
    ("shareProcessNamespace", Copied),
    ("subdomain", HASHED),
    ("terminationGracePeriodSeconds", Rewritten("at least 1")),
    (
        "tolerations",
        Rewritten(
            "as before the agent cleared their seconds, less those for holdfast's taints; gains `--remote-toleration`",
        ),
    ),
    (
        "topologySpreadConstraints",
        Rewritten("they count twins only; label keys that home has merged are not merged again"),
    ),
    (
        "volumes",
        Rewritten(
            "as for containers; tokens come from a Secret, and claims are the remote's; some kinds are refused",
        ),
    ),
];

const HOST_REMEDY: &str =
    "it would open the remote's node; the operator can allow that with --allow-host-access";

/// Why this pod cannot be offloaded, if it cannot.
pub fn refusal(config: &Config, pod: &HomePod, spec: &Value) -> Option<String> {
    let key = marks::API_SERVER;
    match pod.api_server {
        Some(ApiServer::Misspelt) => return Some(format!("the annotation {key} must be home or remote")),
        Some(ApiServer::Remote) if super::identity::remote_account(config, pod, spec).is_none() => {
            return Some(format!(
                "{key} needs the operator to map this pod's service account with --remote-account"
            ));
        }
        _ => {}
    }
    let annotated = || security::refused_annotation(config, &pod.passed_on.unpack());
    let insecure = || config.isolated.then(|| security::refusal(config, spec).or_else(annotated)).flatten();
    refused_field(spec, config.host_access && !config.isolated)
        .or_else(|| super::devices::refusal(config, spec))
        .or_else(insecure)
}

fn refused_field(spec: &Value, host_access: bool) -> Option<String> {
    if super::scheduling::selects_by_home_labels(spec) {
        let why = "remote namespaces lack home's labels; select them by kubernetes.io/metadata.name";
        return Some(format!("a namespaceSelector in spec.affinity is refused: {why}"));
    }
    let is_set = |value: &Value| *value == true || !value.items().is_empty();
    let field = RULES.iter().find_map(|(name, rule)| match rule {
        Host if !host_access && is_set(&spec[name]) => Some(format!("spec.{name} is refused: {HOST_REMEDY}")),
        _ => None,
    });
    let port = host_port(spec).filter(|_| !host_access);
    let port = port.map(|port| format!("hostPort {port} is refused: {HOST_REMEDY}"));
    field.or(port).or_else(|| {
        spec["volumes"].items().iter().find_map(|volume| {
            let projects =
                |source| volume["projected"]["sources"].items().iter().any(|s| !s[source].is_null());
            let why = match () {
                () if !volume["hostPath"].is_null() && !host_access => HOST_REMEDY,
                () if !volume["persistentVolumeClaim"].is_null() && claim_of("", volume).is_none() => {
                    "no claim can have that name"
                }
                () if projects("clusterTrustBundle") || projects("podCertificate") => {
                    "the remote would fill it with its own certificates; use a ConfigMap or a Secret"
                }
                () => return None,
            };
            Some(format!("volume {} is refused: {why}", volume["name"]))
        })
    })
}

pub(crate) fn remove_settled_at_home(spec: &mut Value) {
    for (name, _) in RULES.iter().filter(|(_, rule)| matches!(rule, Home(_))) {
        spec.remove(name);
    }
}
