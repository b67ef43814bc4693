//! Finds the kinds that the operator has listed in home's discovery documents.

use serde_json::Value;

use crate::api::{Json, Kind, Resource, is_name};
use crate::model::Reflection;

/// These have rules of their own, which a plain copy would break.
const HANDLED: [Kind; 7] =
    [Kind::Pod, Kind::Secret, Kind::ConfigMap, Kind::Claim, Kind::PodTemplate, Kind::Event, Kind::Lease];

/// A copy of one of these would make pods on the remote that are nobody's twins.
const WORKLOADS: [&str; 7] = [
    "cronjobs.batch",
    "daemonsets.apps",
    "deployments.apps",
    "jobs.batch",
    "replicasets.apps",
    "replicationcontrollers",
    "statefulsets.apps",
];

/// A kind as kubectl names it: `RESOURCE`, or `RESOURCE.GROUP`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listing {
    pub resource: String,
    pub group: String,
}

impl std::str::FromStr for Listing {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (resource, group) = text.split_once('.').unwrap_or((text, ""));
        let is_it = |kind: &Kind| (kind.names().0, kind.resource()) == (group, resource);
        match Reflection::usual().chain(HANDLED).find(is_it) {
            _ if !is_name(text) => Err(format!(
                "{text:?} is not a kind; write it in the plural, like certificates.cert-manager.io"
            )),
            _ if WORKLOADS.contains(&text) => {
                Err(format!("a copy of {resource} would run pods of its own; offload their pods instead"))
            }
            Some(_) => Err(format!("holdfast has its own rules for {resource}; leave them out of the list")),
            None => Ok(Self { resource: resource.into(), group: group.into() }),
        }
    }
}

impl Listing {
    /// The version to use, from the document at `/apis`.
    pub fn version<'a>(&self, groups: &'a Value) -> Option<&'a str> {
        let preferred = &groups["groups"].item("name", &self.group)["preferredVersion"]["version"];
        if self.group.is_empty() { Some("v1") } else { preferred.as_str().filter(|version| is_name(version)) }
    }

    /// `resources` is the document of that version, or null.
    pub fn resolve(&self, version: &str, resources: &Value) -> Result<Resource, String> {
        let (resource, group) = (self.resource.clone(), self.group.clone());
        let found = resources["resources"].item("name", &resource);
        let name = format!("{resource}.{group}");
        let name = name.trim_end_matches('.');
        match found["namespaced"].as_bool() {
            None => Err(format!(
                "home has no kind {name}; --reflect takes the plural with its group, as `kubectl api-resources -o name` prints it"
            )),
            Some(false) => Err(format!(
                "{name} are not namespaced, so they cannot be reflected; leave them out of --reflect"
            )),
            Some(true) => {
                Ok(Resource { group, version: version.into(), resource, kind: found["kind"].text().into() })
            }
        }
    }
}
