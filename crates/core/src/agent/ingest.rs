//! Files what watches and replies say in one Node's views.

use std::sync::Arc;

use super::running::Running;
use crate::api::{Action, Id, Instant, Kind, Level, Measure, Meta, Outcome, Output, Patch, Side, WatchEvent};
use crate::backend::{Backend, Subject};
use crate::engine::{Answered, Change, Changes, Filed, Transition, Update, Via};
use crate::model::{
    Addresses, Carrier, Grant, Home, HomePod, PoolNode, SnapshotContent, Volume, how_to_resume,
};
use crate::naming::{installed, pools};

/// What a reply means for the view of home.
pub enum Heard {
    Rewound,
    Home(Answered),
}

pub trait Ingesting {
    /// It ignores a watch that is not of its own remote.
    fn watched(&mut self, home: &Home, now: Instant, id: Id, event: &WatchEvent);
    fn reply(&mut self, home: &Home, now: Instant, id: Id, outcome: &Outcome) -> Option<Heard>;
    /// Files news of its own objects at home.
    fn file_own(&mut self, home: &Home, now: Instant, kind: Kind, update: Update) -> Vec<Filed>;
    /// Is told of objects that have been filed at home.
    fn hear_of(&mut self, home: &Home, now: Instant, kind: Kind, filed: &[Filed]);
    fn home_changed(&mut self, transition: Transition);
    /// Wakes whoever has read what has changed, at home or in its own views.
    fn take(&mut self, home: &Home, now: Instant, changes: &Changes);
}

impl<B: Backend> Ingesting for Running<B> {
    fn watched(&mut self, home: &Home, now: Instant, id: Id, event: &WatchEvent) {
        if let Some((kind, namespace)) =
            self.remote.watcher.watch_event(now, id, event, &mut self.engine.wire)
        {
            Update::of(event, &namespace).inspect(|update| self.file_remote(home, now, kind, *update));
        }
    }

    fn reply(&mut self, home: &Home, now: Instant, id: Id, outcome: &Outcome) -> Option<Heard> {
        let wire = &mut self.engine.wire;
        if let Some((_, transition)) = self.remote.watcher.probe_reply(now, id, outcome, wire) {
            self.remote_changed(home, now, transition);
            return None;
        }
        if let Some(rewound) = self.lease.reply(now, id, outcome, wire) {
            return rewound.then_some(Heard::Rewound);
        }
        (!wire.event_answered(id) && !self.heartbeats.reply(id, outcome)).then_some(())?;
        let answered = self.engine.reply(now, id, outcome);
        self.at_desk(home, now, |backend, desk| backend.replied(desk, id, answered.as_ref(), outcome));
        let answered = answered?;
        if answered.side == Side::Home {
            let is_status = outcome.is_ok()
                && (answered.kind, answered.action) == (Kind::Pod, Action::Patch(Patch::Status));
            self.engine
                .wire
                .outputs
                .extend(is_status.then_some(Output::Measure(Measure::StatusLag, answered.waited)));
            return Some(Heard::Home(answered));
        }
        if outcome.is_ok() && answered.kind != Kind::Guest {
            self.remote.watcher.link.heard();
        }
        let update = self.remote.watcher.learn(id, &answered, outcome)?;
        self.file_remote(home, now, answered.kind, update);
        None
    }

    fn file_own(&mut self, home: &Home, now: Instant, kind: Kind, update: Update) -> Vec<Filed> {
        let changes = &mut self.changes;
        let filed = match (kind, update) {
            (Kind::Lease, Update::Present(_, lease)) => {
                self.lease.observe(now, lease, &mut self.engine.wire);
                Vec::new()
            }
            (Kind::Lease, Update::Gone(_)) => {
                self.lease.abandon();
                Vec::new()
            }
            (Kind::Node, _) => self.file_node(update),
            (Kind::PoolNode, _) => self.file_pool(home, now, update),
            (Kind::Pod, _) => self.file_pods(home, now, update),
            (Kind::Volume, _) => self.node.volumes.file(update, changes, |volume| Volume::read(volume)),
            (Kind::SnapshotContent, _) => {
                self.node.snapshots.file(update, changes, |it| SnapshotContent::read(it))
            }
            (Kind::Secret, _) => {
                self.node.grants.file_secret(update, changes);
                Vec::new()
            }
            (Kind::RoleBinding, _) => self.node.grants.bindings.file(update, changes, |binding| {
                let meta = Meta::read(binding);
                let (own, _) = installed::grant(&self.config, &meta.key.namespace)?;
                (own == meta.key).then_some(Grant { meta })
            }),
            (Kind::Gateway, _) => {
                self.node.path.gateways.file(update, changes, |pod| Some(Carrier::read(pod)))
            }
            _ => Vec::new(),
        };
        self.hear_of(home, now, kind, &filed);
        filed
    }

    fn hear_of(&mut self, home: &Home, now: Instant, kind: Kind, filed: &[Filed]) {
        for filed in filed {
            let subject = match kind {
                Kind::Pod => Some(Subject::Pod(filed.key.clone())),
                Kind::PoolNode => Some(Subject::Pool(filed.key.name.clone())),
                Kind::Unbound => Some(Subject::Unbound(filed.key.clone())),
                Kind::Namespace if self.config.policies => Some(Subject::Steering(filed.key.name.clone())),
                _ => None,
            };
            subject.zip(filed.came).into_iter().for_each(|(subject, came)| self.engine.hold(subject, came));
            self.at_desk(home, now, |backend, desk| backend.hear_of(desk, kind, filed));
        }
    }

    fn home_changed(&mut self, transition: Transition) {
        self.lease.abandon();
        self.heartbeats = Default::default();
        if transition == Transition::Rewound {
            self.remote.orphans.set_rewound(true, &mut self.changes);
        }
        self.start_over(Side::Home, transition);
    }

    fn take(&mut self, home: &Home, now: Instant, changes: &Changes) {
        self.collect_notices(home, now);
        self.changes.extend(changes);
        self.engine.take(now, &mut self.changes);
    }
}

impl<B: Backend> Running<B> {
    pub(super) fn remote_changed(&mut self, home: &Home, now: Instant, transition: Option<Transition>) {
        if transition.is_some_and(|transition| transition != Transition::Blip) {
            self.at_desk(home, now, B::doubt);
        }
        self.collect_notices(home, now);
        transition.inspect(|transition| self.start_over(Side::Remote, *transition));
    }

    fn start_over(&mut self, side: Side, transition: Transition) {
        self.engine.abandon(Some(side));
        if transition != Transition::Blip {
            self.engine.wake_all();
        }
    }

    fn collect_notices(&mut self, home: &Home, now: Instant) {
        while let Some(notice) = self.remote.watcher.notices.pop_front() {
            self.file_remote(home, now, notice.kind, notice.update());
        }
    }

    fn file_remote(&mut self, home: &Home, now: Instant, kind: Kind, update: Update) {
        self.at_desk(home, now, |backend, desk| backend.file(desk, kind, update));
    }

    fn file_node(&mut self, update: Update) -> Vec<Filed> {
        let filed = self.node.file_node(update, &mut self.changes);
        if let Some(node) = self.node.last_known().filter(|_| !filed.is_empty()) {
            self.remote.watcher.link.expected.clone_from(&node.standing.remote_id);
            self.lease.set_idle(node.disconnected);
            let is_news = !std::mem::replace(&mut self.disconnected, node.disconnected) && node.disconnected;
            if is_news && !self.config.stand_in {
                let remedy = how_to_resume(&self.config.node);
                let message = format!("`holdfast unpeer` has disconnected this node; {remedy}");
                self.engine.wire.log(Level::Warning, message);
            }
        }
        filed
    }

    fn file_pool(&mut self, home: &Home, now: Instant, update: Update) -> Vec<Filed> {
        let own = &self.config.node;
        let pool = if let Update::Present(_, object) = update { pools::own(own, object) } else { None };
        self.node.pods.follow_pools(update, pool.as_ref(), &mut self.changes);
        let filed = self.node.pools.file(update, &mut self.changes, |object| PoolNode::read(own, object));
        self.at_desk(home, now, |_, desk| desk.refile_pods(update, &[]));
        filed
    }

    /// A pod that a list has brought may have waited for any time, so it is not timed.
    fn time_start(&mut self, now: Instant, update: Update, Change { old, new }: &Change<HomePod>) {
        let is_waiting = |pod: &&Arc<HomePod>| !pod.started;
        match (old.as_ref().filter(is_waiting), new.as_ref().filter(is_waiting)) {
            (None, Some(pod)) if matches!(update, Update::Present(Via::Watch, _)) => {
                self.arrivals.insert(pod.meta.key.clone(), now);
            }
            (Some(pod), None) => {
                let since = self.arrivals.remove(&pod.meta.key).filter(|_| self.engine.is_running());
                let since = since.filter(|_| new.as_ref().is_some_and(|pod| !pod.meta.terminating));
                let measure = since.map(|since| Output::Measure(Measure::PodStart, now - since));
                self.engine.wire.outputs.extend(measure);
            }
            _ => {}
        }
    }

    fn file_pods(&mut self, home: &Home, now: Instant, update: Update) -> Vec<Filed> {
        if let Update::Gone(pod) = update {
            self.remote.orphans.witness(&Meta::read(pod), now);
        }
        let changed = self.node.pods.take(update, &mut self.changes, |object| {
            let mut pod = HomePod::adapted(home.liqo, object);
            pod.pool =
                object["spec"]["nodeName"].as_str().filter(|it| **it != *self.config.node).map(Into::into);
            self.backend.judge(&self.config, &mut pod, &object["spec"]);
            Some(pod)
        });
        changed.iter().for_each(|change| self.time_start(now, update, change));
        if let Some(relayed) = &self.config.network.relayed {
            for Change { old, new } in &changed {
                self.node.addresses.observe(relayed.range, old.as_deref(), new.as_deref(), now);
                if new.as_ref().is_none_or(|pod| pod.phase.is_final()) {
                    self.changes.touch(Addresses::freed());
                }
            }
        }
        let filed: Vec<Filed> = changed.iter().filter_map(Change::filed).collect();
        self.at_desk(home, now, |_, desk| desk.refile_pods(update, &filed));
        filed
    }
}
