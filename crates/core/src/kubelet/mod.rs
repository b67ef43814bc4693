//! The kubelet API: what a request asks for, who may ask it, and which twin it reaches.

pub mod access;
pub mod meter;
mod route;
pub mod serving;
pub mod stats;

use std::sync::Arc;

pub use route::{Route, Stream};

use crate::api::{Json, Key, Meta};
use crate::engine::{LinkState, Lookup};
use crate::model::{HomePod, World};
use crate::pod::TwinBackend;
use crate::spec::all_containers;

/// An HTTP status, and words for the caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpError(pub u16, pub String);

impl HttpError {
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        Self(code, message.into())
    }
}

/// A home pod and its recorded twin.
#[derive(Clone, Debug)]
pub struct Pair {
    pub home: Meta,
    pub twin: Meta,
    /// The pool Node that the home pod is on.
    pub pool: Option<Arc<str>>,
    /// The remote node that the twin is on.
    pub node: Option<Arc<str>>,
    /// Or else its machine's guest.
    pub guest: Option<Key>,
    /// The home pod's containers. The remote may have added others, which are its own business.
    pub containers: Vec<String>,
}

/// The pods on this node, for the kubelet port.
pub struct Directory<'a> {
    world: World<'a>,
    backend: &'a dyn TwinBackend,
}

impl<'a> Directory<'a> {
    pub(crate) fn of(world: World<'a>, backend: &'a dyn TwinBackend) -> Self {
        Self { world, backend }
    }

    fn ready(&self) -> Result<(), HttpError> {
        let world = self.world;
        // A guest answers for itself, whether or not the driver does.
        if self.backend.has_contacts() && world.node.pods.loaded().is_ok() {
            return Ok(());
        }
        if let LinkState::Down { why, .. } = &world.link().state {
            return Err(HttpError(503, format!("the link to the remote is down: {why}")));
        }
        let loaded = world.remote_id().and(world.node.pods.loaded()).and(world.remote.twins.loaded_in(""));
        loaded.map_err(|_| HttpError::new(503, "the agent is still loading its pods; try again"))
    }

    fn pair(&self, pod: &HomePod) -> Option<Pair> {
        let (twin, spec) = (self.world.recorded_twin(pod)?, pod.outline.unpack());
        let containers = all_containers(&spec).map(|container| container["name"].text().into()).collect();
        let guest = self.backend.contact(twin).and_then(|contact| contact.address);
        let (home, node) = (pod.meta.clone(), twin.node.clone());
        Some(Pair { home, twin: twin.meta.clone(), pool: pod.pool.clone(), node, guest, containers })
    }

    pub fn has(&self, pod: &Key) -> bool {
        self.world.node.pods.last_known(pod).is_some()
    }

    /// The only twin that a stream may reach.
    pub fn target(&self, stream: &Stream) -> Result<Pair, HttpError> {
        self.ready()?;
        let key: &Key = &stream.pod;
        let Lookup::Present(pod) = self.world.node.pods.get(key) else {
            return Err(HttpError(404, format!("pod {key} is not on this node")));
        };
        let Some(pair) = self.pair(pod) else {
            let status = pod.status.unpack();
            let why = status["message"].as_str().unwrap_or("it is yet to be made, or is gone");
            return Err(HttpError(400, format!("pod {key} has no twin on the remote: {why}")));
        };
        match stream.container.as_ref().filter(|name| !pair.containers.contains(name)) {
            Some(name) => Err(HttpError(404, format!("pod {key} has no container {name:?}"))),
            None => Ok(pair),
        }
    }

    /// Every pod whose twin may be using resources.
    pub fn running(&self) -> Result<Vec<Pair>, HttpError> {
        self.ready()?;
        let pods = self.world.node.pods.values().filter(|pod| !pod.phase.is_final());
        Ok(pods.filter_map(|pod| self.pair(pod)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{Instant, Side};
    use crate::config::Config;
    use crate::engine::{Changes, Reach, Watcher};
    use crate::model::{Cluster, Home, Remote, VirtualNode};

    #[test]
    fn a_caller_is_told_that_the_link_to_a_cluster_is_down() {
        let (config, mut node) = (Config::new("v", "h"), VirtualNode::default());
        node.pods.trust(true, &mut Changes::default());
        let home = Home::new(&config, Watcher::new(Side::Home, None));
        let mut remote =
            Remote::new(Watcher::new(Side::Remote, None), Reach::confined_if(false), Reach::Nothing);
        remote.watcher.link.state = LinkState::Down { since: Instant(0), why: "cut".into() };
        let world = World { config: &config, home: &home, node: &node, remote: &remote };
        let error = Directory::of(world, &Cluster::new(&config)).running().err();
        assert_eq!(error, Some(HttpError::new(503, "the link to the remote is down: cut")));
    }
}
