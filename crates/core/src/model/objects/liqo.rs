//! What Liqo's manifests, labels and annotations mean here. Nothing else knows their spelling, and all of it is
//! off without `--liqo`.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{OffloadPolicy, Whereabouts};
use crate::api::{Json, Meta, Packed, is_dns_label, is_name, marks};

use crate::spec::metadata::{label_on_twin, passed_on};
use crate::spec::{PREFERRED, REQUIRED};

/// The only name that Liqo lets a NamespaceOffloading have.
pub const POLICY_NAME: &str = "offloading";
const TAINT: &str = "virtual-node.liqo.io/not-allowed";

/// Whether Liqo's spellings count.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Liqo(pub bool);

/// How a pod wants its twin to differ from it, in ways that holdfast has no annotation for.
#[derive(Clone, Debug, Hash)]
pub struct Adaptation {
    /// The remote's service account that its clients are to be.
    pub remote_account: Option<String>,
    pub wants_remote_api: bool,
    pub wants_no_token: bool,
    pub runtime_class: Option<String>,
    pub anti_affinity: Option<Packed>,
    /// A taint that only home has.
    pub home_taint: &'static str,
}

/// Liqo takes any value but `false` for yes.
fn says_yes(object: &Value, key: &str) -> bool {
    object["metadata"]["annotations"][key].as_str().is_some_and(|value| !value.eq_ignore_ascii_case("false"))
}

impl Liqo {
    fn annotation<'a>(self, object: &'a Value, name: &str) -> Option<&'a str> {
        self.0.then(|| object["metadata"]["annotations"][format!("liqo.io/{name}")].as_str())?
    }

    pub fn skips(self, object: &Value) -> bool {
        self.0 && says_yes(object, "liqo.io/skip-reflection")
    }

    pub fn keeps_node_ports(self, service: &Value) -> bool {
        self.0 && says_yes(service, "liqo.io/force-remote-node-port")
    }

    /// The storage class and the access modes of a claim's remote claim.
    pub fn remote_storage(self, claim: &Value) -> [Option<Arc<str>>; 2] {
        ["remote-storage-class", "remote-access-modes"]
            .map(|name| self.annotation(claim, name).map(Into::into))
    }

    /// Liqo names a virtual node after its remote's ID.
    pub fn node_labels(self, node: &str) -> impl Iterator<Item = (&'static str, &str)> {
        [("liqo.io/type", "virtual-node"), ("liqo.io/remote-cluster-id", node)]
            .into_iter()
            .filter(move |_| self.0)
    }

    pub fn tolerates_virtual_nodes(self, spec: &Value) -> bool {
        self.0 && !spec["tolerations"].item("key", TAINT).is_null()
    }

    pub fn adaptation(self, pod: &Value) -> Option<Adaptation> {
        let (annotation, spec) = (|name| self.annotation(pod, name), self.0.then_some(&pod["spec"])?);
        let support = annotation("api-server-support");
        let own = spec["serviceAccountName"].as_str().unwrap_or("default");
        let account = annotation("remote-service-account-name").unwrap_or(own);
        // That class only schedules a pod to a virtual node.
        let class = spec["runtimeClassName"].as_str().filter(|class| *class != "liqo");
        Some(Adaptation {
            remote_account: (support == Some("remote") && is_name(account)).then(|| account.into()),
            wants_remote_api: support == Some("remote"),
            wants_no_token: support == Some("disabled"),
            runtime_class: annotation("remote-runtime-class-name").or(class).map(Into::into),
            anti_affinity: self.anti_affinity(pod).as_ref().map(Packed::new),
            home_taint: TAINT,
        })
    }

    fn anti_affinity(self, pod: &Value) -> Option<Value> {
        let preset = self.annotation(pod, "anti-affinity-preset")?;
        let chosen = |key: &str| match self.annotation(pod, "anti-affinity-labels") {
            Some(keys) => keys.split(',').any(|listed| label_on_twin(listed.trim()) == key),
            None => !key.starts_with(marks::RENAMED),
        };
        let labels = passed_on(&pod["metadata"])["labels"].only(chosen);
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}});
        match preset {
            "hard" => Some(json!({REQUIRED: [term]})),
            "soft" => Some(json!({PREFERRED: [{"weight": 1, "podAffinityTerm": term}]})),
            _ => None,
        }
    }
}

/// A NamespaceOffloading, as the policy that it amounts to.
pub fn read_policy(object: &Value) -> OffloadPolicy {
    let (meta, spec) = (Meta::read(object), &object["spec"]);
    let place = match spec["namespaceMappingStrategy"].text() {
        "EnforceSameName" => Some(&*meta.key.namespace),
        "SelectedName" => spec["remoteNamespaceName"].as_str(),
        _ => None,
    };
    OffloadPolicy {
        pods: match spec["podOffloadingStrategy"].text() {
            "Local" => Whereabouts::Local,
            "Remote" => Whereabouts::Remote,
            _ => Whereabouts::Both,
        },
        terms: Packed::new(&spec["clusterSelector"]["nodeSelectorTerms"]),
        place: place.filter(|place| is_dns_label(place)).map(Into::into),
        meta,
        ..OffloadPolicy::default()
    }
}
