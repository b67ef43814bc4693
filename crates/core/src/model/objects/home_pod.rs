//! A pod bound to the virtual Node.

use std::sync::Arc;

use serde_json::{Value, json};

use super::liqo::{Adaptation, Liqo};
use super::{CopyId, Gang};
use crate::api::{
    Grace, Json, Meta, Packed, Phase, Record, Recorded, Resources, Timestamp, controller, holds, marks,
};
use crate::config::{Config, Overrides};
use crate::engine::cached;
use crate::spec::{
    Need, Source, claim_of, lead_to_remote, metadata, needs, outline, shows_start, token_projections,
    tolerations,
};

/// What may be done about a lost twin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Class {
    /// Made again, even while the old one is stuck.
    Movable,
    /// Made again once the old one is gone.
    Stateful,
    /// Never made again.
    RunOnce,
}

impl Class {
    pub fn name(self) -> &'static str {
        self.into()
    }

    fn read(pod: &Value) -> Self {
        let metadata = &pod["metadata"];
        if can_end(&pod["spec"]) {
            Self::RunOnce
        } else if !metadata["ownerReferences"].item("kind", "StatefulSet").is_null()
            || !metadata["labels"]["statefulset.kubernetes.io/pod-name"].is_null()
        {
            Self::Stateful
        } else {
            Self::Movable
        }
    }
}

/// Whether the restart policies let a part of the pod finish, or fail, for good. A container's
/// `restartPolicyRules` only add restarts, and need a policy beside them.
fn can_end(spec: &Value) -> bool {
    let has = |policies: &[&str], one: &Value| policies.contains(&one["restartPolicy"].text());
    let final_policies = ["Never", "OnFailure"];
    has(&final_policies, spec)
        || spec["containers"].items().iter().any(|container| has(&final_policies, container))
        // One that is retried until it succeeds is an init container like any other.
        || spec["initContainers"].items().iter().any(|container| has(&["Never"], container))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum ApiServer {
    Home,
    Remote,
    /// The pod is refused for it.
    Misspelt,
}

#[derive(Clone, Debug, Hash)]
pub struct HomePod {
    pub meta: Meta,
    pub created: Timestamp,
    pub grace: Option<Grace>,
    pub has_finalizers: bool,
    /// The pool Node that it is bound to. Only an agent can tell.
    pub pool: Option<Arc<str>>,
    pub class: Class,
    pub recorded: Recorded,
    pub phase: Phase,
    /// Whether home has shown that a container started.
    pub started: bool,
    /// Its tolerations, while they would let Kubernetes evict it from a silent node.
    pub evictable: Option<Packed>,
    pub overrides: Overrides,
    pub adopts: Option<Arc<str>>,
    /// Whether its twin is, or is about to be, the remote's own.
    pub handed_over: bool,
    /// Why its spec cannot be offloaded. Only a backend can tell.
    pub refused: Option<Arc<str>>,
    pub needs: Vec<Need>,
    pub claims: Vec<Arc<str>>,
    pub ready: bool,
    pub address: Option<std::net::Ipv4Addr>,
    requests: Packed,
    pub priority: i32,
    /// Whether it has `resourceClaims`.
    pub has_devices: bool,
    /// The kind of its controller.
    pub controller: Option<Arc<str>>,
    /// Whose API server its in-cluster clients are to reach, if it says.
    pub api_server: Option<ApiServer>,
    /// That of the machine which it asks for.
    pub architecture: Option<Arc<str>>,
    /// It is 0 before Kubernetes 1.33, which also stores no container's resources in its status.
    pub generation: u64,
    pub adaptation: Option<Box<Adaptation>>,
    /// The labels and annotations that the twin gets.
    pub passed_on: Packed,
    pub spec: Packed,
    /// The part of the spec that every turn of a running pod reads; see [`outline`].
    pub outline: Packed,
    pub status: Packed,
}

impl HomePod {
    pub fn read(pod: &Value) -> Self {
        let (meta, metadata) = (Meta::read(pod), &pod["metadata"]);
        let (annotations, spec, status) = (&metadata["annotations"], &pod["spec"], &pod["status"]);
        let api_server = annotations[marks::API_SERVER].as_str();
        Self {
            created: Timestamp::parse(&metadata["creationTimestamp"]).unwrap_or_default(),
            grace: Grace::read(metadata),
            has_finalizers: !metadata["finalizers"].items().is_empty(),
            pool: None,
            class: Class::read(pod),
            recorded: annotations[marks::RECORD]
                .as_str()
                .map_or(Recorded::No, |text| Recorded::read(text, &meta.uid)),
            phase: Phase::read(status),
            started: shows_start(status),
            evictable: Some(&spec["tolerations"]).filter(|it| tolerations::evictable(it)).map(Packed::new),
            overrides: Overrides::read(annotations),
            adopts: annotations[marks::ADOPTS].as_str().map(Into::into),
            handed_over: annotations[marks::HANDED_OVER] == *meta.uid,
            refused: None,
            adaptation: None,
            needs: needs(&meta.key.name, spec),
            claims: spec["volumes"].items().iter().filter_map(|it| claim_of(&meta.key.name, it)).collect(),
            ready: holds(pod, "Ready"),
            address: status["podIP"].text().parse().ok(),
            requests: Packed::new(&Resources::requested_by(spec).json()),
            priority: spec["priority"].as_i64().and_then(|it| it.try_into().ok()).unwrap_or(0),
            has_devices: !spec["resourceClaims"].items().is_empty(),
            controller: controller(pod).map(|owner| owner["kind"].text().into()),
            architecture: annotations[marks::ARCHITECTURE].as_str().map(Into::into),
            api_server: api_server.map(|text| text.parse().unwrap_or(ApiServer::Misspelt)),
            generation: metadata["generation"].as_u64().unwrap_or(0),
            passed_on: Packed::new(&metadata::passed_on(pod)),
            spec: Packed::new(spec),
            outline: Packed::new(&outline(spec)),
            status: Packed::new(status),
            meta,
        }
    }

    /// As an agent sees it, which may heed another project's annotations.
    pub fn adapted(liqo: Liqo, object: &Value) -> Self {
        let mut pod = Self::read(object);
        let Some(adaptation) = liqo.adaptation(object) else { return pod };
        pod.api_server = pod.api_server.or(adaptation.wants_remote_api.then_some(ApiServer::Remote));
        if adaptation.wants_no_token {
            let mut spec = object["spec"].clone();
            lead_to_remote(&mut spec);
            pod.needs.retain(|need| need.source != Source::Tokens || !token_projections(&spec).is_empty());
        }
        Self { adaptation: Some(adaptation.into()), ..pod }
    }

    /// Whether it is the pod of a DaemonSet that has not asked for this node by the key of its taint. One on
    /// a pool Node would only repeat the one on the peering's own, and keep the pool from scaling to zero.
    /// A tenant's DaemonSets run on the Nodes that stand for its host's or, with none, on its one Node.
    pub fn is_needless(&self, config: &Config) -> bool {
        self.controller.as_deref() == Some("DaemonSet")
            && !(self.started || self.record().is_some())
            && (!config.tenant || (config.from_host.nodes && self.pool.is_none()))
            && (self.pool.is_some() || self.spec.unpack()["tolerations"].item("key", marks::NODE).is_null())
    }

    /// The remote namespace that it is recorded in, until it has finished.
    pub fn place(&self) -> Option<&Arc<str>> {
        self.record().filter(|_| !self.phase.is_final()).map(|record| &record.namespace)
    }

    /// Whether it has yet to start, or has lost its twin.
    pub fn awaits_twin(&self) -> bool {
        !self.started || self.record().is_some_and(|record| record.uid.is_none())
    }

    pub fn reads_secrets(&self) -> bool {
        self.place().is_some()
            && !self.meta.terminating
            && self.needs.iter().any(|it| it.source == Source::Secret)
    }

    /// The copy that each of its needs calls for there.
    pub fn copies(&self) -> impl Iterator<Item = (CopyId, &Need)> {
        self.needs.iter().filter_map(|need| {
            let (home, place) = (self.meta.key.sibling(need.name.clone()), self.place()?.clone());
            Some((CopyId { source: need.source, home, place }, need))
        })
    }

    pub fn requests(&self) -> Resources {
        Resources::read(&self.requests.unpack())
    }

    /// Its labels or its annotations, as home has them.
    pub fn own(&self, map: &str) -> Value {
        metadata::at_home(&self.passed_on.unpack(), map)
    }

    pub fn lacks_grace(&self) -> bool {
        self.spec.unpack()["terminationGracePeriodSeconds"] == 0
    }

    pub fn may_preempt(&self, other: &Self) -> bool {
        self.priority > other.priority
            && other.controller.as_deref() != Some("DaemonSet")
            && other.is_placed()
            && self.spec.unpack()["preemptionPolicy"] != "Never"
    }

    /// Whether another pod can take its place anywhere, and nothing is lost.
    pub fn is_replica(&self) -> bool {
        matches!(self.controller.as_deref(), Some("ReplicaSet" | "StatefulSet"))
            && self.class != Class::RunOnce
            && self.claims.is_empty()
            && !self.has_devices
            && Gang::of(
                &self.meta.key.namespace,
                &json!({"metadata": {"labels": self.own("labels")}, "spec": self.spec.unpack()}),
            )
            .is_none()
    }

    pub fn is_placed(&self) -> bool {
        self.record().is_some() && !self.phase.is_final() && !self.handed_over
    }

    pub fn record(&self) -> Option<&Record> {
        self.recorded.record()
    }

    /// That of the twin which its record names.
    pub fn twin_uid(&self) -> Option<&Arc<str>> {
        self.record()?.uid.as_ref()
    }
}

cached!(HomePod);
