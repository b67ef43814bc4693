//! The reasons to delete a copy.

use serde_json::Value;

use super::{Proof, same_cluster};
use crate::api::{Kind, Query, Request, Side};
use crate::engine::{Flow, Halt, Turn};
use crate::json::Json;
use crate::object::{Copy, Meta, Original, Owner, Reflected};
use crate::translate::Source;
use crate::world::{CopyId, ReflectionId, Subject, World};
use crate::{Config, copies, liqo, marks, reflection};

impl Proof {
    /// No pod on either side refers to it. Only a new ephemeral container adds to what a pod
    /// refers to, and that waits for the copy to be made again. So it is enough
    /// that consistent lists name no pod that the caches lack.
    pub fn unused(world: &World, turn: &mut Turn, id: &CopyId, copy: &Copy) -> Flow<Self> {
        if world.holding(id).next().is_some() || world.wanting(&Subject::Copy(id.clone())).next().is_some() {
            return Err(Halt::Wait);
        }
        let mut twins =
            Query::default().label(marks::HOME, &world.config.home_id).label(marks::NODE, &world.config.node);
        let mut pods = Query::on_node(&world.config.node);
        if let Some(scope) = world.config.scope(&id.home.namespace) {
            twins = twins.label(marks::SCOPE, &scope.into());
        }
        if id.source == Source::Tokens {
            let holder = copy.minted.as_ref().and_then(|minted| minted.holder.split('/').next());
            (twins, pods) =
                (twins.label(marks::POD_UID, &holder.unwrap_or("").into()), Query::named(&id.home.name));
        }
        let twins = turn.fetch(Request::list(Side::Remote, Kind::Pod, &id.place, twins.metadata()))?;
        let pods = turn.fetch(Request::list(Side::Home, Kind::Pod, &id.home.namespace, pods.metadata()))?;
        let known_twin =
            |meta: Meta| world.twins.last_known(&meta.key).is_some_and(|twin| twin.meta.uid == meta.uid);
        // A pod that we do not know, and that has no record, uses no copy yet.
        let known_pod = |item: &Value| {
            let meta = Meta::read(item);
            let recorded = item["metadata"]["annotations"][marks::RECORD].text().contains(&*id.place);
            !recorded
                || world
                    .pods
                    .last_known(&meta.key)
                    .is_some_and(|pod| pod.meta.uid == meta.uid && pod.record().is_some())
        };
        if !twins["items"].items().iter().map(Meta::read).all(known_twin)
            || !pods["items"].items().iter().all(known_pod)
        {
            return turn.retry_soon();
        }
        Ok(Self::new(Side::Remote, id.source.kind(), &copy.meta, "no pod uses it"))
    }

    /// Its source is gone.
    pub fn sourceless(world: &World, turn: &mut Turn, id: &CopyId, copy: &Copy) -> Flow<Self> {
        if turn.read(Request::get(Side::Home, id.source.kind(), &id.home))?.is_some() {
            return turn.retry_soon();
        }
        same_cluster(world, turn, Side::Home, &world.config.home_id)?;
        Ok(Self::new(Side::Remote, id.source.kind(), &copy.meta, "its source was deleted"))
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
        Ok(Some(Self::new(
            Side::Remote,
            copy.source.kind(),
            &copy.meta,
            "it cannot be changed to match its source",
        )))
    }

    /// A consistent read shows that the owner of its source keeps that at home.
    pub fn withheld(world: &World, turn: &mut Turn, id: &CopyId, copy: &Copy) -> Flow<Self> {
        let source = turn.read(Request::get(Side::Home, id.source.kind(), &id.home))?;
        if !source.is_some_and(|source| copies::is_withheld(&source) || liqo::skips(&world.config, &source)) {
            return turn.retry_soon();
        }
        same_cluster(world, turn, Side::Home, &world.config.home_id)?;
        Ok(Self::new(Side::Remote, id.source.kind(), &copy.meta, "its source may not leave home"))
    }

    /// It bears our marks, and is of a kind that only `--reflect` copies and that is no longer listed there.
    pub fn unlisted(config: &Config, kind: Kind, copy: &Value) -> Option<Self> {
        let (meta, owner) = (Meta::read(copy), Owner::read(copy)?);
        // A remote controller may hand a copy's marks on to what it makes for that.
        let is_copy = owner.is(config) && config.remote_name(&owner.home) == meta.key.name;
        let is_dropped = matches!(kind, Kind::Listed(_)) && !reflection::dropped::is_listed(config, kind);
        (is_copy && is_dropped && !meta.terminating)
            .then(|| Self::new(Side::Remote, kind, &meta, "its kind is no longer reflected"))
    }

    /// Its original is gone, or is no longer to have a copy.
    pub fn withdrawn(world: &World, turn: &mut Turn, id: &ReflectionId, copy: &Reflected) -> Flow<Self> {
        let request = reflection::source(id);
        let stays_home = |source: &Value| {
            !reflection::crosses(&world.config, id.kind, &Original::read(&world.config, id.kind, source))
        };
        let reason = match turn.read(request.clone())? {
            None => "its source was deleted",
            Some(source) if request.kind == id.kind && stays_home(&source) => {
                "its source is no longer reflected"
            }
            Some(_) => return turn.retry_soon(),
        };
        same_cluster(world, turn, Side::Home, &world.config.home_id)?;
        Ok(Self::new(Side::Remote, id.kind, &copy.meta, reason))
    }

    /// The object that it was made from has been replaced by one that it cannot be changed to match.
    pub fn remade_at_home(world: &World, turn: &mut Turn, id: &ReflectionId, copy: &Reflected) -> Flow<Self> {
        if turn
            .read(reflection::source(id))?
            .is_none_or(|source| copy.synced.contains(&*Meta::read(&source).uid))
        {
            return turn.retry_soon();
        }
        same_cluster(world, turn, Side::Home, &world.config.home_id)?;
        Ok(Self::new(Side::Remote, id.kind, &copy.meta, "it cannot be changed to match its new source"))
    }
}
