//! What an agent asks of wherever twins run, besides what a pod's life cycle asks.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use serde_json::Value;

use super::{Desk, Subject};
use crate::admission::Reserver;
use crate::api::{Id, Instant, Kind, Outcome, Request, Timestamp};
use crate::config::Config;
use crate::engine;
use crate::engine::{Answered, Changes, Filed, Flow, Turn, Update, Watcher};
use crate::model::report::PoolUse;
use crate::model::{HomePod, Remote, World};
use crate::node::Offering;
use crate::node::pool::PoolOffering;
use crate::pod::TwinBackend;
use crate::translate::fields;

pub trait Backend: TwinBackend + Clone + Hash + Send + Sync + 'static {
    /// What it decides about by itself.
    type Subject: engine::Subject + Debug + Send + Sync;

    /// The remote, with its watches.
    fn remote(&self, config: &Config) -> Remote;

    /// Files what one of those watches says, or the reply to a request about one object.
    fn file(&mut self, desk: &mut Desk<Self::Subject>, kind: Kind, update: Update);

    fn offering(&self, world: &World) -> Offering;

    /// For a remote with node pools: the names of their Nodes.
    fn pool_nodes(&self, _world: &World) -> BTreeSet<Arc<str>> {
        BTreeSet::new()
    }

    /// Nothing while that is not known.
    fn pool_offering(&self, _world: &World, _node: &Arc<str>) -> Option<PoolOffering> {
        None
    }

    fn pool_use(&self, _world: &World) -> Vec<PoolUse> {
        Vec::new()
    }

    /// Adds the watches that it needs at home.
    fn watch_home(&self, _config: &Config, home: Watcher) -> Watcher {
        home
    }

    /// Says of a new pod why it cannot run here, and what it needs besides what it refers to.
    fn judge(&self, config: &Config, pod: &mut HomePod, spec: &Value) {
        pod.refused = fields::refusal(config, pod, spec).map(Into::into);
    }

    /// For a remote that can be asked for room. Otherwise the Node's own room and labels are all that count.
    fn reserver(&self) -> Option<&dyn Reserver> {
        None
    }

    /// Is told of each object that has been filed at home.
    fn hear_of(&mut self, _desk: &mut Desk<Self::Subject>, _kind: Kind, _filed: &Filed) {}

    /// Its own subjects that this one needs.
    fn needs(&self, _world: &World, _subject: &Subject<Self::Subject>) -> Vec<Self::Subject> {
        Vec::new()
    }

    /// One turn of one of its subjects. It changes nothing but what it has found for other decisions.
    fn decide(
        &mut self,
        _world: &World,
        _turn: &mut Turn,
        _subject: &Self::Subject,
        _changes: &mut Changes,
    ) -> Flow {
        Ok(())
    }

    /// For `holdfast explain`: how the things stand that a pod waits for.
    fn explain(&self, _world: &World, _pod: &HomePod) -> Vec<(String, String)> {
        Vec::new()
    }

    /// When the first token of a running pod expires.
    fn token_expiry(&self, _world: &World) -> Option<Timestamp> {
        None
    }

    // The rest is for what no watch covers.

    fn poll(&mut self, _desk: &mut Desk<Self::Subject>) {}

    fn deadline(&self) -> Option<Instant> {
        None
    }

    fn sent(&mut self, _now: Instant, _request: &Request) {}

    /// Sees every reply but those to probes. `answered` is there if a decision has asked.
    fn replied(
        &mut self,
        _desk: &mut Desk<Self::Subject>,
        _id: Id,
        _answered: Option<&Answered>,
        _outcome: &Outcome,
    ) {
    }

    /// What it knows may be out of date: the link was down, or another agent has led.
    fn doubt(&mut self, _desk: &mut Desk<Self::Subject>) {}
}
