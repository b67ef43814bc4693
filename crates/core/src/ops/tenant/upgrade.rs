//! Which changes of its control plane a tenant can take.

use serde_json::Value;

use super::{Tenant, replicas};
use crate::api::{Json, Kind, annotation};
use crate::naming::tenants::{CONTROL_PLANE, LINEAGE, VERSION};
use crate::ops::plan::{Go, Seen, require};

/// The tag of one of the sidecars of a pod, or of a template.
pub(super) fn tag<'a>(pod: &'a Value, container: &str) -> &'a str {
    let image = pod["spec"]["initContainers"].item("name", container)["image"].text();
    image.split('@').next().and_then(|image| image.rsplit(':').next()).unwrap_or_default()
}

/// The major, minor and patch numbers.
pub(super) fn numbers(version: &str) -> Option<[u32; 3]> {
    let mut parts = version.trim_start_matches('v').split(['.', '-', '+']).map(|part| part.parse().ok());
    Some([parts.next()??, parts.next()??, parts.next()??])
}

/// By how many minor versions `to` is ahead.
fn distance(from: &str, to: &str) -> i64 {
    numbers(from).zip(numbers(to)).map_or(0, |(from, to)| i64::from(to[1]) - i64::from(from[1]))
}

impl Tenant {
    /// Judges the StatefulSet that the chart would install. Gives its version of Kubernetes, if a snapshot is to come first.
    pub fn judge_change(&self, seen: &Seen, wanted: &Value) -> Go<Option<String>> {
        let set = self.get(seen, Kind::StatefulSet, "")?;
        let has_grown = !annotation(self.secret(seen)?, LINEAGE).is_empty();
        require(set.is_null() || !has_grown || replicas(wanted) >= replicas(set), || {
            "a control plane of three replicas cannot shrink; restore its snapshot into a new tenant with --clone".into()
        })?;
        let (now, next) = (&set["spec"]["template"], &wanted["spec"]["template"]);
        // A version that was asked for and never ran has changed no data.
        let recorded = Some(annotation(self.secret(seen)?, VERSION)).filter(|it| !it.is_empty());
        let (from, to) = (recorded.unwrap_or(tag(now, "kube-apiserver")), tag(next, "kube-apiserver"));
        let oldest = self.pods(seen, CONTROL_PLANE)?.iter().map(|pod| tag(pod, "kube-apiserver"));
        let oldest = oldest.chain([from]).min_by_key(|version| numbers(version)).unwrap_or(from);
        require(distance(from, to) >= 0, || {
            format!(
                "tenant {} has run Kubernetes {from}, and cannot go back to {to}; restore an earlier snapshot into a new tenant with --clone",
                self.name
            )
        })?;
        let (pods, etcd) = (self.pods(seen, CONTROL_PLANE)?, tag(next, "etcd"));
        let has_run = |pod: &&Value| {
            !pod["status"]["initContainerStatuses"].item("name", "etcd")["imageID"].text().is_empty()
        };
        let mut run =
            pods.iter().filter(has_run).chain(pods.is_empty().then_some(now)).map(|pod| tag(pod, "etcd"));
        require(run.all(|from| distance(from, etcd) >= 0), || {
            format!("tenant {} has run a later etcd than {etcd}, which could not read its data", self.name)
        })?;
        for (what, from, to) in [("Kubernetes", oldest, to), ("etcd", tag(now, "etcd"), tag(next, "etcd"))] {
            require(distance(from, to) <= 1, || {
                format!(
                    "{what} goes one minor version at a time, and tenant {} has {from}; upgrade to the one after that before {to}",
                    self.name
                )
            })?;
        }
        let is_new = |container| tag(now, container) != tag(next, container);
        let is_back = numbers(from) == numbers(to) && is_new("kube-apiserver");
        Ok((!set.is_null() && !is_back && (is_new("kube-apiserver") || is_new("etcd"))).then(|| to.into()))
    }
}
