//! What is decided about for a cluster besides the pods, and which of it needs which.

use std::sync::Arc;

use super::{placeholders, takeover};
use crate::api::{Action, Key, Kind};
use crate::backend::Subject;
use crate::engine;
use crate::engine::{Changes, Flow, Halt, Turn, Urgency};
use crate::model::{
    Cluster, CopyId, Dependency, Gang, HomePod, OnCluster, Reflection, ReflectionId, Supply, World,
};
use crate::supply::reflection::dropped;
use crate::supply::{copies, grants, mapping, namespaces, reflection, storage, tokens};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Own {
    /// The use that a home namespace has for remote ones.
    Mapping(Arc<str>),
    Supply(Dependency),
    /// Keeps a subject for each object of a home namespace that may be reflected.
    Surroundings(Arc<str>),
    Placeholder(Key),
    /// A node of the remote that has placeholders.
    Takeover(Arc<str>),
    /// A home claim.
    Claim(Key),
    /// A VolumeSnapshotContent at home.
    Snapshot(Arc<str>),
    /// A kind that is in `--reflect`, or was.
    Listed(Kind),
}

impl engine::Subject for Own {
    fn share(&self) -> Option<&Arc<str>> {
        match self {
            Self::Mapping(_) | Self::Listed(_) => None,
            Self::Supply(Dependency::Place(name) | Dependency::Grant(name) | Dependency::Volume(name))
            | Self::Takeover(name)
            | Self::Snapshot(name)
            | Self::Surroundings(name) => Some(name),
            Self::Supply(
                Dependency::Copy(CopyId { home, .. }) | Dependency::Reflection(ReflectionId { home, .. }),
            )
            | Self::Placeholder(home)
            | Self::Claim(home) => Some(&home.namespace),
        }
    }

    fn urgency(&self) -> Urgency {
        match self {
            Self::Supply(Dependency::Place(_) | Dependency::Copy(_)) => Urgency::Background,
            _ => Urgency::Normal,
        }
    }
}

/// The pod's namespace on the remote, and the copies of what it refers to.
pub fn dependencies(pod: &HomePod) -> impl Iterator<Item = Dependency> {
    let place = pod.place().cloned().map(Dependency::Place);
    place.into_iter().chain(pod.copies().map(|(id, _)| Dependency::Copy(id)))
}

pub fn volumes(world: &OnCluster, pod: &HomePod) -> impl Iterator<Item = Dependency> {
    world.home.claims_of(pod).map(|claim| Dependency::Volume(claim.volume_name().name))
}

fn grant(world: &OnCluster, namespace: &Arc<str>) -> Option<Dependency> {
    world.config.secret_reader.as_ref().map(|_| Dependency::Grant(namespace.clone()))
}

fn needs_of_pod(world: &OnCluster, pod: &HomePod) -> Vec<Dependency> {
    let mut needs: Vec<Dependency> = dependencies(pod).collect();
    if let Some(record) =
        pod.record().filter(|record| record.uid.is_none() && !pod.meta.terminating && pod.is_placed())
    {
        let reflections = reflection::prerequisites(world, &pod.meta.key.namespace, &record.namespace);
        needs.extend(reflections.into_iter().map(Dependency::Reflection).chain(volumes(world, pod)));
    }
    needs.extend(grant(world, &pod.meta.key.namespace).filter(|_| pod.reads_secrets()));
    needs.extend(tokens::foreseen(world, &pod.meta.key).map(|(id, _)| Dependency::Copy(id)));
    needs
}

pub fn needs(world: &OnCluster, subject: &Subject<Own>) -> Vec<Own> {
    let places = |namespace| {
        let mapping = world.mapping(namespace).into_iter();
        mapping.flat_map(|mapping| mapping.occupied.iter().chain(&mapping.signpost))
    };
    match subject {
        Subject::Node => dropped::kinds(world).map(Own::Listed).collect(),
        Subject::Pod(key) => world.node.pods.last_known(key).map_or(Vec::new(), |pod| {
            let needs = needs_of_pod(world, pod).into_iter().map(Own::Supply);
            needs.chain([Own::Mapping(key.namespace.clone())]).collect()
        }),
        Subject::Unbound(Key { namespace, .. }) | Subject::Gang(Gang { namespace, .. }) => {
            let place =
                world.node.bids.asks_for(namespace).then(|| Dependency::Place(world.place(namespace)));
            place.map(Own::Supply).into_iter().collect()
        }
        Subject::Backend(Own::Mapping(namespace)) => {
            let surroundings = places(namespace).take(1).map(|_| Own::Surroundings(namespace.clone()));
            places(namespace).cloned().map(Dependency::Place).map(Own::Supply).chain(surroundings).collect()
        }
        Subject::Backend(Own::Surroundings(namespace)) => {
            let pairs = places(namespace)
                .flat_map(|place| Reflection::all(world.config).map(move |kind| (kind, place)));
            let all = pairs.flat_map(|(kind, place)| reflection::of_kind(world, kind, namespace, place));
            all.map(Dependency::Reflection).map(Own::Supply).collect()
        }
        Subject::Backend(Own::Supply(Dependency::Reflection(id))) if id.kind == Kind::Ingress => {
            let ingress = world.home.original(id.kind, &id.home).into_iter();
            let copies = ingress.flat_map(|it| reflection::certificates(world.config, it, &id.place));
            let needs = copies.flat_map(|copy| {
                grant(world, &id.home.namespace).into_iter().chain([Dependency::Copy(copy)])
            });
            needs.map(Own::Supply).collect()
        }
        _ => Vec::new(),
    }
}

pub fn decide(
    cluster: &mut Cluster,
    world: &World,
    turn: &mut Turn,
    subject: &Own,
    changes: &mut Changes,
) -> Flow {
    let on = &cluster.on(world);
    let dependency = match subject {
        Own::Supply(dependency) => dependency,
        Own::Mapping(namespace) => {
            cluster.mappings.set(namespace, turn.supply(mapping::of(world, namespace)), changes);
            return Ok(());
        }
        Own::Surroundings(_) => return Ok(()),
        Own::Placeholder(key) => {
            let flow = placeholders::tend(on, turn, key);
            if matches!(&flow, Err(Halt::Send(request, _)) if request.verb.action() == Action::Delete) {
                cluster.write_off(key, changes);
            }
            return flow;
        }
        Own::Takeover(node) => {
            let mut is_doubling = cluster.doubling.get(node).is_some();
            let flow = takeover::decide(on, turn, node, &mut is_doubling);
            cluster.doubling.set(node, turn.supply(is_doubling.then_some(())), changes);
            return flow;
        }
        Own::Claim(key) => return storage::tend(on, turn, key),
        Own::Snapshot(name) => return storage::snapshots::tend(on, turn, name),
        Own::Listed(kind) => return dropped::decide(on, turn, *kind),
    };
    let flow = match dependency {
        Dependency::Place(name) => namespaces::decide(on, turn, name),
        Dependency::Grant(namespace) => grants::decide(on, turn, namespace),
        Dependency::Volume(name) => storage::decide(on, turn, name),
        Dependency::Reflection(id) => reflection::decide(on, turn, id),
        Dependency::Copy(id) => copies::decide(on, turn, id),
    };
    if !matches!(dependency, Dependency::Reflection(id) if !Reflection::of(id.kind).precedes_twins) {
        cluster.supplies.set(dependency, Supply::after(&flow, turn), changes);
    }
    flow.map(drop)
}
