//! A remote that is a cluster: a twin is a pod, among copies of what it needs.

mod capacity;
mod edits;
mod ingest;
mod placeholders;
mod pools;
mod preemption;
mod remainders;
mod start;
mod subjects;
mod takeover;
mod twins;
mod victims;
mod watches;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;
pub use subjects::Own;

use super::{Backend, Desk, Subject};
use crate::admission::Reserver;
use crate::api::{Action, Failure, Id, Key, Kind, Outcome, Side, Timestamp};
use crate::config::Config;
use crate::engine::{Answered, Changes, Filed, Flow, Reach, Turn, Update, Watcher};
use crate::model::report::PoolUse;
use crate::model::{Cluster, Dependency, HomePod, Remote, Supply, World};
use crate::node::Offering;
use crate::node::pool::PoolOffering;
use crate::translate::{fields, links};

impl Backend for Cluster {
    type Subject = Own;

    fn remote(&self, config: &Config) -> Remote {
        let (twins, places) =
            (Reach::confined_if(config.confined.is_some()), Reach::everywhere_if(!config.is_single()));
        Remote::new(watches::on_remote(config), twins, places)
    }

    fn watch_home(&self, config: &Config, home: Watcher) -> Watcher {
        watches::at_home(config, home)
    }

    fn judge(&self, config: &Config, pod: &mut HomePod, spec: &Value) {
        pod.refused = fields::refusal(config, pod, spec).map(Into::into);
        pod.needs = links::with_needs(config, pod, spec);
    }

    fn file(&mut self, desk: &mut Desk<Own>, kind: Kind, update: Update) {
        ingest::file(self, desk, kind, update);
    }

    fn hear_of(&mut self, desk: &mut Desk<Own>, kind: Kind, Filed { key, came }: &Filed) {
        let subject = match kind {
            Kind::Pod | Kind::Unbound => return watches::expect_twin(desk, key),
            Kind::Namespace => Own::Mapping(key.name.clone()),
            Kind::Claim => Own::Claim(key.clone()),
            Kind::SnapshotContent => Own::Snapshot(key.name.clone()),
            Kind::RoleBinding => Own::Supply(Dependency::Grant(key.namespace.clone())),
            Kind::Volume => Own::Supply(Dependency::Volume(key.name.clone())),
            _ => return,
        };
        if let Some(came) = *came {
            desk.engine.hold(Subject::Backend(subject), came);
        }
    }

    fn poll(&mut self, desk: &mut Desk<Own>) {
        watches::renew(self, desk);
    }

    fn replied(&mut self, desk: &mut Desk<Own>, id: Id, answered: Option<&Answered>, outcome: &Outcome) {
        let Some(answered) = answered.filter(|answered| answered.side == Side::Remote) else { return };
        desk.remote.watcher.replied(desk.now, id, answered, outcome);
        // The namespace may have been given its first quota.
        if answered.action == Action::Create && matches!(outcome, Err(Failure::Refused(_))) {
            desk.remote.watcher.suspect(desk.now, Kind::Quota, &answered.namespace);
        }
    }

    fn doubt(&mut self, desk: &mut Desk<Own>) {
        desk.remote.watcher.sweep();
    }

    fn reserver(&self) -> Option<&dyn Reserver> {
        Some(self)
    }

    fn offering(&self, world: &World) -> Offering {
        capacity::offering(&self.on(world))
    }

    fn pool_nodes(&self, _: &World) -> BTreeSet<Arc<str>> {
        self.nodes.values().filter_map(|node| Some(node.membership.as_ref()?.node.clone())).collect()
    }

    fn pool_offering(&self, world: &World, node: &Arc<str>) -> Option<PoolOffering> {
        pools::offering(&self.on(world), node)
    }

    fn pool_use(&self, world: &World) -> Vec<PoolUse> {
        pools::usage(&self.on(world))
    }

    fn needs(&self, world: &World, subject: &Subject<Own>) -> Vec<Own> {
        subjects::needs(&self.on(world), subject)
    }

    fn decide(&mut self, world: &World, turn: &mut Turn, subject: &Own, changes: &mut Changes) -> Flow {
        subjects::decide(self, world, turn, subject, changes)
    }

    fn explain(&self, world: &World, pod: &HomePod) -> Vec<(String, String)> {
        let world = self.on(world);
        let all = subjects::dependencies(pod).chain(subjects::volumes(&world, pod));
        let named = all.filter_map(|dependency| {
            let name = match &dependency {
                Dependency::Place(name) => format!("namespace {name}"),
                Dependency::Copy(id) => {
                    format!("{} {}", id.source.kind().name(), id.source.remote_name(&id.home.name))
                }
                Dependency::Volume(name) => format!("volume {name}"),
                Dependency::Reflection(_) | Dependency::Grant(_) => return None,
            };
            Some((name, Supply::describe(world.supply(&dependency))))
        });
        named.collect()
    }

    fn token_expiry(&self, world: &World) -> Option<Timestamp> {
        let in_use = |home: &Key| world.node.pods.last_known(home).is_some_and(|pod| !pod.phase.is_final());
        let secrets = self.secrets.values().filter(|copy| in_use(&copy.owner.home));
        secrets.filter_map(|copy| Some(copy.minted.as_ref()?.expires)).min()
    }
}
