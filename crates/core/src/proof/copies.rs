//! The reasons to delete a copy.

use serde_json::Value;

use super::{Proof, same_cluster};
use crate::api::{Json, Kind, Meta, Query, Reason, Request, Side, marks};
use crate::config::Config;
use crate::engine::{Flow, Halt, Turn};
use crate::model::{Copy, CopyId, Original, Owner, Reflected, ReflectionId, World, is_withheld};
use crate::naming::pools;
use crate::spec::Source;

/// Goes on once a consistent list names no twin that could use the copy and that the cache lacks.
fn confirm_twins(world: &World, turn: &mut Turn, id: &CopyId, copy: &Copy) -> Flow {
    let mut twins =
        Query::default().label(marks::HOME, &world.config.home_id).label(marks::NODE, &world.config.node);
    if let Some(scope) = world.config.scope(&id.home.namespace) {
        twins = twins.label(marks::SCOPE, &scope.into());
    }
    if id.source == Source::Tokens {
        let holder = copy.minted.as_ref().and_then(|minted| minted.holder.split('/').next());
        twins = twins.label(marks::POD_UID, &holder.unwrap_or("").into());
    }
    let twins = turn.fetch(Request::list(Side::Remote, Kind::Pod, &id.place, twins.metadata()))?;
    let is_known =
        |meta: Meta| world.remote.twins.last_known(&meta.key).is_some_and(|twin| twin.meta.uid == meta.uid);
    if twins["items"].items().iter().map(Meta::read).all(is_known) { Ok(()) } else { turn.retry_soon() }
}

impl Proof {
    /// No pod on either side refers to it. Only a new ephemeral container adds to what a pod
    /// refers to, and that waits for the copy to be made again. So it is enough
    /// that consistent lists name no pod that the caches lack.
    pub fn unused(world: &World, turn: &mut Turn, id: &CopyId, copy: &Copy) -> Flow<Self> {
        if world.remote.twins_using(world.config, id).next().is_some() || world.users_of(id).next().is_some()
        {
            return Err(Halt::Wait);
        }
        confirm_twins(world, turn, id, copy)?;
        let mut queries = vec![Query::named(&id.home.name)];
        if id.source != Source::Tokens {
            let node = &world.config.node;
            let found =
                turn.fetch(Request::list(Side::Home, Kind::PoolNode, "", Query::pools_of(node).metadata()))?;
            let pools = found["items"].items().iter().filter_map(|it| pools::own(node, it));
            queries = [node.clone()].into_iter().chain(pools).map(|node| Query::on_node(&node)).collect();
        }
        let list = |query: Query| {
            turn.fetch(Request::list(Side::Home, Kind::Pod, &id.home.namespace, query.metadata()))
        };
        let lists: Vec<_> = queries.into_iter().map(list).collect::<Flow<_>>()?;
        // A pod that we do not know, and that has no record, uses no copy yet.
        let known_pod = |item: &Value| {
            let meta = Meta::read(item);
            let recorded = item["metadata"]["annotations"][marks::RECORD].text().contains(&*id.place);
            !recorded
                || world
                    .node
                    .pods
                    .last_known(&meta.key)
                    .is_some_and(|pod| pod.meta.uid == meta.uid && pod.record().is_some())
        };
        if !lists.iter().flat_map(|pods| pods["items"].items()).all(known_pod) {
            return turn.retry_soon();
        }
        Ok(Self::new(Side::Remote, id.source.kind(), &copy.meta, Reason::Unused))
    }

    /// Its source is gone, and the caches, which show no twin that needs it, lack none.
    pub fn sourceless(world: &World, turn: &mut Turn, id: &CopyId, copy: &Copy) -> Flow<Self> {
        if turn.read(Request::get(Side::Home, id.source.kind(), &id.home))?.is_some() {
            return turn.retry_soon();
        }
        confirm_twins(world, turn, id, copy)?;
        same_cluster(world, turn, Side::Home, &world.config.home_id)?;
        Ok(Self::new(Side::Remote, id.source.kind(), &copy.meta, Reason::SourceDeleted))
    }

    /// No patch can make the copy, whose whole object is `held`, match `wanted`, which home has just given.
    pub fn outdated(
        world: &World,
        turn: &mut Turn,
        copy: &Copy,
        held: &Value,
        wanted: &Value,
    ) -> Flow<Option<Self>> {
        if Meta::read(held) != copy.meta || (held["type"] == wanted["type"] && held["immutable"] != true) {
            return Ok(None);
        }
        same_cluster(world, turn, Side::Home, &world.config.home_id)?;
        Ok(Some(Self::new(Side::Remote, copy.source.kind(), &copy.meta, Reason::Outdated)))
    }

    /// A consistent read shows that the owner of its source keeps that at home.
    pub fn withheld(world: &World, turn: &mut Turn, id: &CopyId, copy: &Copy) -> Flow<Self> {
        let source = turn.read(Request::get(Side::Home, id.source.kind(), &id.home))?;
        if !source.is_some_and(|source| is_withheld(&source) || world.home.liqo.skips(&source)) {
            return turn.retry_soon();
        }
        same_cluster(world, turn, Side::Home, &world.config.home_id)?;
        Ok(Self::new(Side::Remote, id.source.kind(), &copy.meta, Reason::SourceWithheld))
    }

    /// It bears our marks, and is of a kind that only `--reflect` copies and that is no longer listed there.
    pub fn unlisted(config: &Config, kind: Kind, copy: &Value) -> Option<Self> {
        let (meta, owner) = (Meta::read(copy), Owner::read(copy)?);
        // A remote controller may hand a copy's marks on to what it makes for that.
        let is_copy = owner.is(config) && config.remote_name(&owner.home) == meta.key.name;
        let is_dropped = matches!(kind, Kind::Listed(_)) && !config.lists(kind);
        (is_copy && is_dropped && !meta.terminating)
            .then(|| Self::new(Side::Remote, kind, &meta, Reason::KindUnlisted))
    }

    /// Its original is gone, or is no longer to have a copy.
    pub fn withdrawn(world: &World, turn: &mut Turn, id: &ReflectionId, copy: &Reflected) -> Flow<Self> {
        let request = id.source();
        let stays_home =
            |source: &Value| !Original::read(world.home.liqo, id.kind, source).crosses(world.config, id.kind);
        let reason = match turn.read(request.clone())? {
            None => Reason::SourceDeleted,
            Some(source) if request.kind == id.kind && stays_home(&source) => Reason::SourceUnreflected,
            Some(_) => return turn.retry_soon(),
        };
        same_cluster(world, turn, Side::Home, &world.config.home_id)?;
        Ok(Self::new(Side::Remote, id.kind, &copy.meta, reason))
    }

    /// The object that it was made from has been replaced by one that it cannot be changed to match.
    pub fn remade_at_home(world: &World, turn: &mut Turn, id: &ReflectionId, copy: &Reflected) -> Flow<Self> {
        if turn.read(id.source())?.is_none_or(|source| copy.synced.contains(&*Meta::read(&source).uid)) {
            return turn.retry_soon();
        }
        same_cluster(world, turn, Side::Home, &world.config.home_id)?;
        Ok(Self::new(Side::Remote, id.kind, &copy.meta, Reason::SourceReplaced))
    }
}
