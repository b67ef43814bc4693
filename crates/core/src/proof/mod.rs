//! Proof is a type: a delete can be built only from a [`Proof`], whose constructors, here and in
//! the modules below, check the evidence for each [`Reason`]. Absence is never taken from a cache.

mod census;
mod copies;
mod drift;
mod machines;
mod moves;
mod network;
mod peering;
mod placeholders;
mod preemption;
mod storage;
mod succession;
mod survey;
mod tenant;
#[cfg(test)]
mod tests;
mod word;

use std::time::Duration;

pub use census::*;
pub use network::*;
pub use preemption::*;
use serde_json::{Value, json};
pub use succession::*;
pub use survey::*;
pub use tenant::*;
pub use word::*;

use crate::api::{
    Deletion, Instant, Json, Kind, Meta, Query, Reason, Request, Side, Timestamp, Verb, cluster_id, marks,
    version_of,
};
use crate::config::{Config, OnPartition};
use crate::engine::{Flow, Turn};
use crate::model::{Class, HomePod, Node, Template, Twin, Verdict, World, is_orphan};

/// How long a spent template stays, which is far longer than any request is in flight.
const TEMPLATE_AFTERLIFE: Duration = Duration::from_secs(600);

pub struct Proof {
    side: Side,
    kind: Kind,
    of: Meta,
    /// Whether it rests on the object's own state, and so holds only for this version.
    versioned: bool,
    /// For a delete that names none.
    grace: Option<u64>,
    pub reason: Reason,
}

impl Proof {
    fn new(side: Side, kind: Kind, of: &Meta, reason: Reason) -> Self {
        Self { side, kind, of: of.clone(), versioned: true, grace: None, reason }
    }

    /// For a pod whose twin may still run. With no grace, home would free its name at once.
    fn disrupted(pod: &HomePod, reason: Reason) -> Self {
        Self { grace: pod.lacks_grace().then_some(1), ..Self::new(Side::Home, Kind::Pod, &pod.meta, reason) }
    }

    fn twin(twin: &Twin, reason: Reason) -> Self {
        Self::new(Side::Remote, Kind::Pod, &twin.meta, reason)
    }

    #[expect(clippy::disallowed_methods, reason = "this is the one place")]
    fn deletion(&self, options: Value) -> Deletion {
        Deletion::proven(options, self.reason)
    }

    /// For a backend whose twins are objects of another kind than pods.
    pub fn of_kind(&self, kind: Kind) -> Self {
        Self { kind, of: self.of.clone(), ..*self }
    }

    pub fn delete(&self, grace: Option<u64>) -> Request {
        let mut options =
            json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": self.of.uid}});
        if self.versioned {
            options.slot("preconditions").set("resourceVersion", self.of.version.to_string());
        }
        let grace = grace.or(self.grace);
        // With no grace, the remote would drop a twin while its containers still ran.
        options.set("gracePeriodSeconds", grace.map(|grace| grace.max(u64::from(self.side == Side::Remote))));
        let verb = Verb::Delete(self.deletion(options));
        Request { side: self.side, kind: self.kind, key: self.of.key.clone(), verb }
    }

    /// A delete that disruption budgets can refuse.
    pub fn evict(&self) -> Request {
        let options = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": self.of.key.name},
            "deleteOptions": {"preconditions": {"uid": self.of.uid}},
        });
        let verb = Verb::Evict(self.deletion(options));
        Request { side: self.side, kind: self.kind, key: self.of.key.clone(), verb }
    }

    // Twins. What is used of the home pod here never reverts, so a stale cache cannot mislead.

    pub fn home_pod_terminating(pod: &HomePod, twin: &Twin) -> Option<Self> {
        let proof = Self { versioned: false, ..Self::twin(twin, Reason::PodDeleted) };
        (twin.pod_uid == pod.meta.uid && pod.meta.terminating).then_some(proof)
    }

    pub fn home_pod_finished(pod: &HomePod, twin: &Twin) -> Option<Self> {
        (twin.pod_uid == pod.meta.uid && pod.phase.is_final() && twin.is_viable())
            .then(|| Self::twin(twin, Reason::PodFinished))
    }

    pub fn twin_ended(pod: &HomePod, twin: &Twin) -> Option<Self> {
        (twin.pod_uid == pod.meta.uid
            && pod.class != Class::RunOnce
            && twin.phase.is_final()
            && !twin.expired)
            .then(|| Self::twin(twin, Reason::TwinEnded))
    }

    pub fn superseded(pod: &HomePod, recorded: &Twin, twin: &Twin) -> Option<Self> {
        let is_recorded = pod.record().is_some_and(|record| record.uid.as_ref() == Some(&recorded.meta.uid));
        (is_recorded
            && recorded.is_viable()
            && twin.pod_uid == pod.meta.uid
            && twin.meta.uid != recorded.meta.uid)
            .then(|| Self::twin(twin, Reason::Superseded))
    }

    pub fn orphaned(
        world: &World,
        turn: &mut Turn,
        twin: &Twin,
        absence: &HomeAbsence,
    ) -> Flow<Option<Self>> {
        let reason = match () {
            () if twin.verdict == Some(Verdict::Adopt) => return Ok(None),
            () if twin.verdict == Some(Verdict::Delete) => Reason::OrphanCondemned,
            () if world.remote.orphans.witnessed(twin) => Reason::PodRemoved,
            () if absence.name_reused => Reason::NameReused,
            () if twin.released => Reason::OrphanReleased,
            () if absence.behind || world.remote.orphans.brake().is_some() => return Ok(None),
            () if world.remote.orphans.has_waited(world.config, turn, twin) => Reason::QuarantineOver,
            () => return Ok(None),
        };
        same_cluster(world, turn, Side::Home, &world.config.home_id)?;
        Ok(Some(Self::twin(twin, reason)))
    }

    // Home pods.

    pub fn twin_gone(pod: &HomePod, survey: &Survey) -> Option<Self> {
        (pod.meta.terminating && survey.is_empty())
            .then(|| Self::new(Side::Home, Kind::Pod, &pod.meta, Reason::TwinGone))
    }

    pub fn needless(config: &Config, pod: &HomePod) -> Option<Self> {
        (pod.meta.terminating && pod.is_needless(config))
            .then(|| Self::new(Side::Home, Kind::Pod, &pod.meta, Reason::NeverOffloaded))
    }

    /// The operator can take that word back, so the Node is read after the pod was seen terminating.
    pub fn out_of_service(world: &World, turn: &mut Turn, pod: &HomePod) -> Flow<Option<Self>> {
        let key = world.out_of_service(pod).unwrap_or_else(|| world.node_key());
        let node = turn.read(Request::get(Side::Home, Kind::Node, &key))?;
        let holds =
            pod.meta.terminating && node.is_some_and(|node| Node::read(&node).standing.out_of_service);
        Ok(holds.then(|| Self::new(Side::Home, Kind::Pod, &pod.meta, Reason::OutOfService)))
    }

    pub fn failover(world: &World, now: Instant, pod: &HomePod, policy: OnPartition) -> Option<Self> {
        let (down_for, _) = world.partition(now)?;
        (pod.class == Class::Movable && matches!(policy, OnPartition::Failover(after) if after <= down_for))
            .then(|| Self::disrupted(pod, Reason::Failover))
    }

    // Templates.

    /// A template that cannot revive anything guards nothing, once no twin is being released.
    pub fn spent(turn: &mut Turn, template: &Template) -> Option<Self> {
        ((template.released || !template.armed) && turn.held_for(&template.meta, TEMPLATE_AFTERLIFE))
            .then(|| Self::new(Side::Remote, Kind::PodTemplate, &template.meta, Reason::TemplateSpent))
    }
}

/// Makes sure that the reads before this one were answered by the cluster `id`.
fn same_cluster(world: &World, turn: &mut Turn, side: Side, id: &str) -> Flow {
    if cluster_id(&*turn.fetch(Request::identify(side, world.config.layout.within()))?) == Some(id) {
        Ok(())
    } else {
        turn.retry_soon()
    }
}

/// Home's consistent word that a twin's pod is not there.
pub struct HomeAbsence {
    name_reused: bool,
    /// Home's version shows that it has been restored since the twin was made.
    pub behind: bool,
}

impl HomeAbsence {
    pub fn confirm(world: &World, turn: &mut Turn, twin: &Twin) -> Flow<Option<Self>> {
        let home = &twin.owner.home;
        let list = turn.fetch(Request::list(
            Side::Home,
            Kind::Pod,
            &home.namespace,
            Query::named(&home.name).metadata(),
        ))?;
        let item = &list["items"][0];
        let (holder, created) = (Meta::read(item), Timestamp::parse(&item["metadata"]["creationTimestamp"]));
        let adopts = item["metadata"]["annotations"][marks::ADOPTS].as_str();
        let name_reused = created.is_some_and(|created| {
            world.remote.orphans.is_succeeded(world.config, twin, &holder, created, adopts)
        });
        let behind = world.remote.orphans.is_restored(world.config, twin, version_of(&list));
        Ok(is_orphan(twin, Some(&holder)).then_some(Self { name_reused, behind }))
    }
}
