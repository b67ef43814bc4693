//! The agent: files what happens in the views, and gives each decision its turns.

mod account;
mod ingest;
mod turns;

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

pub use account::Account;

use crate::api::{Core, Input, Instant, Key, Output};
use crate::backend::machines::Machines;
use crate::backend::{Backend, Desk, Subject};
use crate::config::Config;
use crate::engine::{Changes, Engine};
use crate::model::{Cluster, Home, Remote, VirtualNode, World};
use crate::node::lease::Lease;

/// The core behind one virtual Node.
pub struct Agent(Box<dyn Account>);

impl Agent {
    pub fn new(config: Config) -> Self {
        match config.machines.clone() {
            Some(settings) => Self::with(Machines::new(settings), config),
            None => Self::with(Cluster::new(&config), config),
        }
    }

    pub fn with<B: Backend>(backend: B, config: Config) -> Self {
        Self(Box::new(Running::new(backend, config)))
    }
}

impl Deref for Agent {
    type Target = dyn Account;
    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Clone for Agent {
    fn clone(&self) -> Self {
        Self(self.0.boxed())
    }
}

impl Hash for Agent {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.digest(state);
    }
}

impl Core for Agent {
    fn handle(&mut self, now: Instant, input: Input) {
        self.0.handle(now, input);
    }

    fn poll(&mut self, now: Instant) -> Vec<Output> {
        self.0.poll(now)
    }

    fn deadline(&self) -> Instant {
        self.0.deadline()
    }

    fn stopped(&self) -> bool {
        self.0.stopped()
    }
}

#[derive(Clone, Hash)]
struct Running<B: Backend> {
    config: Config,
    home: Home,
    node: VirtualNode,
    remote: Remote,
    backend: B,
    engine: Engine<Subject<B::Subject>>,
    changes: Changes,
    lease: Lease,
    /// When each pod came that has not started.
    arrivals: BTreeMap<Key, Instant>,
    next_tidy: Instant,
    /// Whether the Node was last seen disconnected, so that it is not made again once it has gone.
    disconnected: bool,
}

impl<B: Backend> Running<B> {
    fn new(backend: B, config: Config) -> Self {
        let mut engine = Engine::default();
        engine.hold(Subject::Node, true);
        Self {
            home: Home::new(&config, ingest::watches(&backend, &config)),
            node: VirtualNode::default(),
            remote: backend.remote(&config),
            changes: Changes::default(),
            lease: Lease::new(&config),
            arrivals: BTreeMap::new(),
            next_tidy: Instant::default(),
            disconnected: false,
            config,
            backend,
            engine,
        }
    }

    fn world(&self) -> World<'_> {
        World { config: &self.config, home: &self.home, node: &self.node, remote: &self.remote }
    }

    fn at_desk(&mut self, now: Instant, work: impl FnOnce(&mut B, &mut Desk<B::Subject>)) {
        let Self { config, home, node, remote, backend, engine, changes, .. } = self;
        work(backend, &mut Desk { now, config, home, node, remote, engine, changes });
    }
}
