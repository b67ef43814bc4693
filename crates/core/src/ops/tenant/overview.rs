//! What `tenant list` says of one tenant.

use serde::Serialize;
use serde_json::Value;

use super::life::{is_asleep, replicas};
use super::upgrade::tag;
use super::{Tenant, made_by, usage};
use crate::api::{Json, Kind, Phase, Request, Resources, Side, annotation};
use crate::naming::tenants::LAST_SNAPSHOT;
use crate::ops::plan::{Go, Seen};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub namespace: String,
    pub name: String,
    pub status: &'static str,
    pub replicas: u8,
    pub ready_replicas: u64,
    pub pods: usize,
    pub version: String,
    /// By its pods, not counting the control plane. What they use is null if the host does not say.
    pub requested: Value,
    pub used: Value,
    pub last_snapshot: Option<String>,
    pub created: String,
}

impl Tenant {
    pub fn overview(&self, seen: &Seen) -> Go<Overview> {
        // The ConfigMap outlives `helm uninstall`, as the pods do.
        let (set, notes) = (self.get(seen, Kind::StatefulSet, "")?, self.get(seen, Kind::ConfigMap, "")?);
        let (pods, ready) = (
            self.list(seen, Kind::Pod, made_by(&self.name))?,
            set["status"]["readyReplicas"].as_u64().unwrap_or(0),
        );
        let mut requested = Resources::zero();
        let live = pods.iter().filter(|pod| !Phase::read(&pod["status"]).is_final());
        live.for_each(|pod| requested.add(&Resources::requested_by(&pod["spec"])));
        let measured = seen.outcome(&Request::list(
            Side::Remote,
            Kind::PodMetrics,
            &self.namespace,
            made_by(&self.name),
        ))?;
        Ok(Overview {
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            status: match () {
                () if set.is_null() => "Uninstalled",
                () if is_asleep(set) => "Asleep",
                () if set["spec"]["replicas"] == 0 => "Paused",
                () if ready >= replicas(set).into() => "Ready",
                () if 2 * ready > replicas(set).into() => "Degraded",
                () => "NotReady",
            },
            replicas: replicas(set),
            ready_replicas: ready,
            pods: pods.len(),
            version: tag(&set["spec"]["template"], "kube-apiserver").into(),
            requested: requested.only(|name| ["cpu", "memory"].contains(&name)).json(),
            used: measured.as_ref().map_or(Value::Null, |list| usage::sum(list["items"].items())),
            last_snapshot: Some(annotation(notes, LAST_SNAPSHOT).into()).filter(|it: &String| !it.is_empty()),
            created: (if set.is_null() { notes } else { set })["metadata"]["creationTimestamp"].text().into(),
        })
    }
}
