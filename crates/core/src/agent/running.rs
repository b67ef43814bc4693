//! What an agent holds for one virtual Node.

use std::collections::BTreeMap;

use crate::api::{Instant, Key, Kind, Query, Side, Start, marks};
use crate::backend::{Backend, Desk, Subject};
use crate::config::Config;
use crate::engine::{Changes, Engine, Watcher};
use crate::model::{Home, Remote, Unbound, VirtualNode, World};
use crate::node::heartbeats::Heartbeats;
use crate::node::lease::{self, Lease};

/// What a Node needs to have watched at home.
pub fn watches(backend: &impl Backend, config: &Config) -> Watcher {
    let (all, node) = (Query::default, &config.node);
    let home = Watcher::new(Side::Home, Some(config.home_id.clone()))
        .watching_for(node, Kind::Lease, lease::NAMESPACE, Query::named(node))
        .watching_for(node, Kind::Node, "", Query::named(node))
        .watching_for(node, Kind::PoolNode, "", Query::pools_of(node))
        .watching_for(node, Kind::Pod, "", Query::on_node(node));
    if config.stand_in {
        return home;
    }
    let home = match config.secret_reader {
        Some(_) => home.watching_for(node, Kind::RoleBinding, "", all().label(marks::NODE, node).metadata()),
        None => home.watching(Kind::Secret, "", all().metadata(), Start::Now),
    };
    let home = home
        .watching(Kind::Namespace, "", all().metadata(), Start::List)
        .watching(Kind::ConfigMap, "", all().metadata(), Start::Now)
        .watching(Kind::Sibling, "", all().with_label(marks::NODE).metadata(), Start::List)
        .watching(Kind::Unbound, "", Unbound::query(), Start::List);
    let policies =
        Home::policy_kinds(config).into_iter().flatten().chain(config.policies.then_some(Kind::Job));
    backend.watch_home(config, policies.fold(home, |home, kind| home.watching(kind, "", all(), Start::List)))
}

#[derive(Clone, Hash)]
pub struct Running<B: Backend> {
    pub config: Config,
    pub node: VirtualNode,
    pub remote: Remote,
    pub backend: B,
    pub engine: Engine<Subject<B::Subject>>,
    pub changes: Changes,
    pub lease: Lease,
    pub heartbeats: Heartbeats,
    /// When each pod came that has not started.
    pub arrivals: BTreeMap<Key, Instant>,
    pub next_tidy: Instant,
    /// Whether the Node was last seen disconnected, so that it is not made again once it has gone.
    pub disconnected: bool,
}

impl<B: Backend> Running<B> {
    pub fn new(backend: B, config: Config) -> Self {
        let mut engine = Engine::default();
        engine.hold(Subject::Node, true);
        Self {
            node: VirtualNode::default(),
            remote: backend.remote(&config),
            changes: Changes::default(),
            lease: Lease::new(&config),
            heartbeats: Heartbeats::default(),
            arrivals: BTreeMap::new(),
            next_tidy: Instant::default(),
            disconnected: false,
            config,
            backend,
            engine,
        }
    }

    pub fn world<'a>(&'a self, home: &'a Home) -> World<'a> {
        World { config: &self.config, home, node: &self.node, remote: &self.remote }
    }

    pub fn at_desk(&mut self, home: &Home, now: Instant, work: impl FnOnce(&mut B, &mut Desk<B::Subject>)) {
        let Self { config, node, remote, backend, engine, changes, .. } = self;
        work(backend, &mut Desk { now, config, home, node, remote, engine, changes });
    }

    pub fn leads(&self, home: &Home, now: Instant) -> bool {
        home.watcher.link.is_up() && self.lease.leads(now)
    }

    /// Whether `holdfast unpeer` has removed the Node.
    pub fn is_unpeered(&self) -> bool {
        self.disconnected && matches!(self.node.get(), Ok(None))
    }
}
