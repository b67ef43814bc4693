//! Proof is a type: a delete can be built only from a [`Proof`], whose constructors, here and in
//! the modules below, check the evidence for each [`Reason`]. Absence is never taken from a cache.

mod copies;
mod machines;
mod network;
mod peering;
mod reason;
mod storage;
mod tenants;

use std::sync::Arc;
use std::time::Duration;

pub use reason::Reason;
use serde_json::{Value, json};

use crate::api::{Kind, Query, Request, Side, Verb, cluster_id};
use crate::engine::{Flow, Turn};
use crate::json::Json;
use crate::object::{Class, HomePod, Key, Meta, Node, Owner, Template, Twin, Verdict, version_of};
use crate::orphans::{is_orphan, is_restored, is_succeeded};
use crate::policy::OnPartition;
use crate::time::{Instant, Timestamp};
use crate::translate::fields::is_needless;
use crate::world::World;
use crate::{Config, marks};

/// How long a spent template stays, which is far longer than any request is in flight.
const TEMPLATE_AFTERLIFE: Duration = Duration::from_secs(600);

/// The body of a delete. Only a [`Proof`] makes one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Deletion {
    options: Value,
    reason: Reason,
}

impl Deletion {
    pub fn options(&self) -> &Value {
        &self.options
    }

    pub fn reason(&self) -> Reason {
        self.reason
    }
}

pub(crate) struct Proof {
    side: Side,
    kind: Kind,
    of: Meta,
    /// Whether it rests on the object's own state, and so holds only for this version.
    versioned: bool,
    pub reason: Reason,
}

impl Proof {
    fn new(side: Side, kind: Kind, of: &Meta, reason: Reason) -> Self {
        Self { side, kind, of: of.clone(), versioned: true, reason }
    }

    fn twin(twin: &Twin, reason: Reason) -> Self {
        Self::new(Side::Remote, Kind::Pod, &twin.meta, reason)
    }

    pub fn delete(&self, grace: Option<u64>) -> Request {
        let mut options =
            json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": self.of.uid}});
        if self.versioned {
            options.slot("preconditions").set("resourceVersion", self.of.version.to_string());
        }
        // With no grace, the remote would drop a twin while its containers still ran.
        options.set("gracePeriodSeconds", grace.map(|grace| grace.max(u64::from(self.side == Side::Remote))));
        let verb = Verb::Delete(Deletion { options, reason: self.reason });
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
        let verb = Verb::Evict(Deletion { options, reason: self.reason });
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
            () if world.orphans.witnessed(twin) => Reason::PodRemoved,
            () if absence.name_reused => Reason::NameReused,
            () if twin.released => Reason::OrphanReleased,
            () if absence.behind || world.orphans.brake(world).is_some() => return Ok(None),
            () if world.orphans.has_waited(world, turn, twin) => Reason::QuarantineOver,
            () => return Ok(None),
        };
        same_cluster(world, turn, Side::Home, &world.config.home_id)?;
        Ok(Some(Self::twin(twin, reason)))
    }

    // Home pods.

    pub fn twin_gone(pod: &HomePod, survey: &Survey) -> Option<Self> {
        (pod.meta.terminating && survey.twins.is_empty() && !survey.estranged)
            .then(|| Self::new(Side::Home, Kind::Pod, &pod.meta, Reason::TwinGone))
    }

    pub fn needless(config: &Config, pod: &HomePod) -> Option<Self> {
        (pod.meta.terminating && is_needless(config, pod))
            .then(|| Self::new(Side::Home, Kind::Pod, &pod.meta, Reason::NeverOffloaded))
    }

    /// The operator can take that word back, so the Node is read after the pod was seen terminating.
    pub fn out_of_service(world: &World, turn: &mut Turn, pod: &HomePod) -> Flow<Option<Self>> {
        let node = turn.read(Request::get(Side::Home, Kind::Node, &world.node_key()))?;
        let holds = pod.meta.terminating && node.is_some_and(|node| Node::read(&node).out_of_service);
        Ok(holds.then(|| Self::new(Side::Home, Kind::Pod, &pod.meta, Reason::OutOfService)))
    }

    pub fn failover(world: &World, now: Instant, pod: &HomePod, policy: OnPartition) -> Option<Self> {
        let (down_for, _) = world.partition(now)?;
        (pod.class == Class::Movable && matches!(policy, OnPartition::Failover(after) if after <= down_for))
            .then(|| Self::new(Side::Home, Kind::Pod, &pod.meta, Reason::Failover))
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

/// A confined agent may not look into a namespace that is not its own, even to find it missing. For
/// such a one, this says whether it exists.
fn closed_to_us(world: &World, turn: &mut Turn, place: &Arc<str>) -> Flow<Option<bool>> {
    // No twin is ever put anywhere else, whatever a record says.
    if world.config.is_single() && **place != *world.config.layout.within() {
        return Ok(Some(false));
    }
    if world.twins.covers(place) {
        return Ok(None);
    }
    let list =
        turn.fetch(Request::list(Side::Remote, Kind::Namespace, "", Query::named(place).metadata()))?;
    let found = list["items"].items().first();
    if found.and_then(Owner::read).is_some_and(|owner| owner.is(&world.config)) {
        return turn.retry_soon();
    }
    same_cluster(world, turn, Side::Remote, world.remote_id()?)?;
    Ok(Some(found.is_some()))
}

/// The twins of one home pod, by consistent reads.
pub(crate) struct Survey {
    pub twins: Vec<Arc<Twin>>,
    /// A pod that is not one of these has the recorded name.
    pub name_taken: bool,
    /// That pod is the recorded twin, stripped of its marks: not gone, and not ours to touch.
    pub estranged: bool,
    searched: Searched,
}

enum Searched {
    Name(Key),
    Namespace(Arc<str>),
    Fleet,
}

impl Survey {
    /// Whether it has looked where this twin would be.
    pub fn covers(&self, twin: &Twin) -> bool {
        match &self.searched {
            Searched::Name(place) => twin.meta.key == *place,
            Searched::Namespace(place) => twin.meta.key.namespace == *place,
            Searched::Fleet => true,
        }
    }
    pub fn take(world: &World, turn: &mut Turn, pod: &HomePod, place: &Key) -> Flow<Self> {
        if let Some(settings) = &world.config.machines {
            return Self::of_machines(world, turn, settings, pod);
        }
        let own = |object: &Value| {
            Twin::read(object)
                .filter(|twin| twin.owner.is(&world.config) && twin.pod_uid == pod.meta.uid)
                .map(Arc::new)
        };
        // Only a movable pod's twins can have other names.
        let searched = match pod.class {
            Class::Movable => Searched::Namespace(place.namespace.clone()),
            Class::Stateful | Class::RunOnce => Searched::Name(place.clone()),
        };
        if let Some(exists) = closed_to_us(world, turn, &place.namespace)? {
            let estranged = exists && pod.record().is_some_and(|record| record.uid.is_some());
            return Ok(Self { twins: Vec::new(), name_taken: false, estranged, searched });
        }
        let named = turn.read(Request::get(Side::Remote, Kind::Pod, place))?;
        let mut twins: Vec<_> = named.as_deref().and_then(own).into_iter().collect();
        let stranger = named.filter(|_| twins.is_empty()).map(|object| Meta::read(&object).uid);
        if let Searched::Namespace(namespace) = &searched {
            let query = Query::default().label(marks::POD_UID, &pod.meta.uid);
            let list = turn.fetch(Request::list(Side::Remote, Kind::Pod, namespace, query))?;
            twins = list["items"].items().iter().filter_map(own).collect();
        }
        same_cluster(world, turn, Side::Remote, world.remote_id()?)?;
        let estranged = stranger.is_some() && pod.record().is_some_and(|record| record.uid == stranger);
        Ok(Self { twins, name_taken: stranger.is_some(), estranged, searched })
    }
}

/// Home's consistent word that a twin's pod is not there.
pub(crate) struct HomeAbsence {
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
        let name_reused = created.is_some_and(|created| is_succeeded(world, twin, &holder, created, adopts));
        let behind = is_restored(world, twin, version_of(&list));
        Ok(is_orphan(twin, Some(&holder)).then_some(Self { name_reused, behind }))
    }
}
