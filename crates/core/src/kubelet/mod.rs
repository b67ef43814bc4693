//! The kubelet API: what a request asks for, who may ask it, and which twin it reaches.

pub mod access;
mod route;
pub mod serving;
pub mod stats;

use std::sync::Arc;

pub use route::{Route, Stream};

use crate::cache::Lookup;
use crate::json::Json;
use crate::object::{HomePod, Key, Meta};
use crate::translate::EPHEMERAL;
use crate::world::World;

/// An HTTP status, and words for the caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal(pub u16, pub String);

impl Refusal {
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        Self(code, message.into())
    }
}

/// A home pod and its recorded twin.
#[derive(Clone, Debug)]
pub struct Pair {
    pub home: Meta,
    pub twin: Meta,
    /// The remote node that the twin is on.
    pub node: Option<Arc<str>>,
    /// Or else its machine's guest.
    pub guest: Option<Key>,
    /// The home pod's containers. The remote may have added others, which are its own business.
    pub containers: Vec<String>,
}

/// The pods on this node, for the kubelet port.
pub struct Directory<'a>(&'a World);

impl<'a> Directory<'a> {
    pub(crate) fn of(world: &'a World) -> Self {
        Self(world)
    }

    fn ready(&self) -> Result<(), Refusal> {
        let world = self.0;
        // A guest answers for itself, whether or not the driver does.
        if world.fleet.entries().next().is_some() && world.pods.loaded().is_ok() {
            return Ok(());
        }
        if let crate::link::State::Down { why, .. } = &world.remote.link.state {
            return Err(Refusal(503, format!("the link to the remote is down: {why}")));
        }
        let loaded = world.remote_id().and(world.pods.loaded()).and(world.twins.loaded_in(""));
        loaded.map_err(|_| Refusal::new(503, "the agent is still loading its pods; try again"))
    }

    fn pair(&self, pod: &HomePod) -> Option<Pair> {
        let (twin, spec) = (self.0.recorded_twin(pod)?, pod.outline.unpack());
        let containers =
            ["initContainers", "containers", EPHEMERAL].into_iter().flat_map(|list| spec[list].items());
        let containers = containers.map(|container| container["name"].text().into()).collect();
        let guest = self.0.fleet.get(&twin.meta.uid).and_then(|entry| entry.machine.guest());
        Some(Pair {
            home: pod.meta.clone(),
            twin: twin.meta.clone(),
            node: twin.node.clone(),
            guest,
            containers,
        })
    }

    /// The only twin that a stream may reach.
    pub fn target(&self, stream: &Stream) -> Result<Pair, Refusal> {
        self.ready()?;
        let key: &Key = &stream.pod;
        let Lookup::Present(pod) = self.0.pods.get(key) else {
            return Err(Refusal(404, format!("pod {key} is not on this node")));
        };
        let Some(pair) = self.pair(pod) else {
            let status = pod.status.unpack();
            let why = status["message"].as_str().unwrap_or("it is yet to be made, or is gone");
            return Err(Refusal(400, format!("pod {key} has no twin on the remote: {why}")));
        };
        match stream.container.as_ref().filter(|name| !pair.containers.contains(name)) {
            Some(name) => Err(Refusal(404, format!("pod {key} has no container {name:?}"))),
            None => Ok(pair),
        }
    }

    /// Every pod whose twin may be using resources.
    pub fn running(&self) -> Result<Vec<Pair>, Refusal> {
        self.ready()?;
        Ok(self
            .0
            .pods
            .values()
            .filter(|pod| !pod.phase.is_final())
            .filter_map(|pod| self.pair(pod))
            .collect())
    }
}
