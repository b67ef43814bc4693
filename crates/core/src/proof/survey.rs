//! What consistent reads of the remote show of one pod.

use std::sync::Arc;

use serde_json::Value;

use super::same_cluster;
use crate::api::{Json, Key, Kind, Meta, Query, Request, Side, marks};
use crate::engine::{Flow, Turn};
use crate::model::{Class, HomePod, Owner, Twin, World};

/// A confined agent may not look into a namespace that is not its own, even to find it missing. For
/// such a one, this says whether it exists.
pub(super) fn closed_to_us(world: &World, turn: &mut Turn, place: &Arc<str>) -> Flow<Option<bool>> {
    // No twin is ever put anywhere else, whatever a record says.
    if world.config.is_single() && **place != *world.config.layout.within() {
        return Ok(Some(false));
    }
    if world.remote.twins.covers(place) {
        return Ok(None);
    }
    let list =
        turn.fetch(Request::list(Side::Remote, Kind::Namespace, "", Query::named(place).metadata()))?;
    let found = list["items"].items().first();
    if found.and_then(Owner::read).is_some_and(|owner| owner.is(world.config)) {
        return turn.retry_soon();
    }
    same_cluster(world, turn, Side::Remote, world.remote_id()?)?;
    Ok(Some(found.is_some()))
}

/// The twins of one home pod, by consistent reads.
pub struct Survey {
    pub twins: Vec<Arc<Twin>>,
    /// A pod that is not one of these has the recorded name.
    pub name_taken: bool,
    /// That pod is the recorded twin, stripped of its marks: not gone, and not ours to touch.
    pub estranged: bool,
    searched: Searched,
}

pub(crate) enum Searched {
    Name(Key),
    Namespace(Arc<str>),
    Everywhere,
}

impl Survey {
    /// Whether it has looked where this twin would be.
    pub fn covers(&self, twin: &Twin) -> bool {
        match &self.searched {
            Searched::Name(place) => twin.meta.key == *place,
            Searched::Namespace(place) => twin.meta.key.namespace == *place,
            Searched::Everywhere => true,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.twins.is_empty() && !self.estranged
    }

    /// By one consistent `list` that shows every twin of the pod.
    pub fn of_list(
        world: &World,
        turn: &mut Turn,
        pod: &HomePod,
        list: Request,
        read: impl Fn(&Value) -> Option<Twin>,
    ) -> Flow<Self> {
        let listed = turn.fetch(list)?;
        same_cluster(world, turn, Side::Remote, world.remote_id()?)?;
        let twins = listed["items"].items().iter().filter_map(read);
        let own = twins.filter(|twin| twin.owner.is(world.config) && twin.pod_uid == pod.meta.uid);
        Ok(Self::everywhere(own.map(Arc::new).collect(), false))
    }

    pub(super) fn everywhere(twins: Vec<Arc<Twin>>, estranged: bool) -> Self {
        Self { twins, name_taken: false, estranged, searched: Searched::Everywhere }
    }

    pub fn of_pods(world: &World, turn: &mut Turn, pod: &HomePod, place: &Key) -> Flow<Self> {
        let own = |object: &Value| {
            Twin::read(object)
                .filter(|twin| twin.owner.is(world.config) && twin.pod_uid == pod.meta.uid)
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
