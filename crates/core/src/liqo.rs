//! What Liqo's manifests, labels and annotations mean here. All of it is off without `--liqo`.

use serde_json::{Value, json};

use crate::json::{Json, Packed};
use crate::object::{HomePod, Meta, Offloading, Original, Whereabouts};
use crate::placement::is_dns_label;
use crate::policy::Overrides;
use crate::translate::metadata::label_on_twin;
use crate::translate::{Source, identity, token_projections};
use crate::{Config, flags, marks};

/// The only name that Liqo lets a NamespaceOffloading have.
pub const POLICY_NAME: &str = "offloading";
const TAINT: &str = "virtual-node.liqo.io/not-allowed";

pub(crate) fn annotation<'a>(config: &Config, metadata: &'a Value, name: &str) -> Option<&'a str> {
    config.liqo.then(|| metadata["annotations"][format!("liqo.io/{name}")].as_str()).flatten()
}

/// Liqo takes any value but `false` for yes.
fn says_yes(metadata: &Value, key: &str) -> bool {
    metadata["annotations"][key].as_str().is_some_and(|value| !value.eq_ignore_ascii_case("false"))
}

pub(crate) fn asks_to_skip(object: &Value) -> bool {
    says_yes(&object["metadata"], "liqo.io/skip-reflection")
}

pub(crate) fn skips(config: &Config, object: &Value) -> bool {
    config.liqo && asks_to_skip(object)
}

pub(crate) fn keeps_node_ports(config: &Config, service: &Original) -> bool {
    config.liqo && says_yes(&service.passed_on.unpack(), "liqo.io/force-remote-node-port")
}

/// Liqo names a virtual node after its remote's ID.
pub(crate) fn node_labels(config: &Config) -> impl Iterator<Item = (&'static str, &str)> {
    let labels = [("liqo.io/type", "virtual-node"), ("liqo.io/remote-cluster-id", &*config.node)];
    labels.into_iter().filter(|_| config.liqo)
}

pub(crate) fn tolerates_virtual_nodes(config: &Config, spec: &Value) -> bool {
    config.liqo && !spec["tolerations"].item("key", TAINT).is_null()
}

/// Nothing for a namespace that has not been moved over yet.
pub(crate) fn read_policy(config: &Config, object: &Value) -> Option<Offloading> {
    let (meta, spec) = (Meta::read(object), &object["spec"]);
    let place = match spec["namespaceMappingStrategy"].text() {
        "EnforceSameName" => Some(&*meta.key.namespace),
        "SelectedName" => spec["remoteNamespaceName"].as_str(),
        _ => None,
    };
    config.namespaces.allows(&meta.key.namespace).then_some(Offloading {
        pods: match spec["podOffloadingStrategy"].text() {
            "Local" => Whereabouts::Local,
            "Remote" => Whereabouts::Remote,
            _ => Whereabouts::Both,
        },
        terms: Packed::new(&spec["clusterSelector"]["nodeSelectorTerms"]),
        place: place.filter(|place| is_dns_label(place)).map(Into::into),
        overrides: Overrides::default(),
        meta,
    })
}

pub(crate) fn read_pod(config: &Config, object: &Value) -> HomePod {
    let mut pod = HomePod::read(object);
    match annotation(config, &object["metadata"], "api-server-support") {
        Some("remote") => pod.api_server = pod.api_server.or(Some("remote".into())),
        Some("disabled") => {
            let mut spec = object["spec"].clone();
            identity::lead_to_remote(&mut spec);
            pod.needs.retain(|need| need.source != Source::Tokens || !token_projections(&spec).is_empty());
        }
        _ => {}
    }
    pod
}

pub(crate) fn remote_account(config: &Config, pod: &HomePod, own: &str) -> Option<String> {
    let metadata = config.liqo.then(|| pod.passed_on.unpack())?;
    let account = annotation(config, &metadata, "remote-service-account-name").unwrap_or(own);
    (annotation(config, &metadata, "api-server-support") == Some("remote") && flags::is_name(account))
        .then(|| account.into())
}

pub(crate) fn adapt_twin(config: &Config, pod: &HomePod, spec: &mut Value) {
    let Some(metadata) = config.liqo.then(|| pod.passed_on.unpack()) else { return };
    let annotation = |name| annotation(config, &metadata, name);
    spec.retain("tolerations", |toleration| toleration["key"] != TAINT);
    // That class only schedules a pod to a virtual node.
    let own = spec["runtimeClassName"].as_str().filter(|class| *class != "liqo").map(str::to_owned);
    spec.set("runtimeClassName", annotation("remote-runtime-class-name").map(str::to_owned).or(own));
    if annotation("api-server-support") == Some("disabled") {
        identity::lead_to_remote(spec);
        spec.set("automountServiceAccountToken", false);
    }
    let chosen = |key: &str| {
        let listed = annotation("anti-affinity-labels")
            .map(|keys| keys.split(',').any(|listed| label_on_twin(listed.trim()) == key));
        listed.unwrap_or(!key.starts_with(marks::RENAMED))
    };
    let labels: Value = metadata["labels"]
        .entries()
        .filter(|(key, _)| chosen(key))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}});
    let rule = match annotation("anti-affinity-preset") {
        Some("hard") => json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]}),
        Some("soft") => {
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}]})
        }
        _ => return,
    };
    spec.slot("affinity").set("podAntiAffinity", rule);
}
