//! Files what watches and replies say in the views.

use std::sync::Arc;

use super::Running;
use crate::api::{
    Action, Id, Instant, Kind, Level, Measure, Meta, Outcome, Output, Patch, Query, Side, Start, Timestamp,
    WatchEvent, marks,
};
use crate::backend::{Backend, Subject};
use crate::config::Config;
use crate::engine::{Answered, Change, Filed, Transition, Update, Via, Watcher};
use crate::model::{Addresses, Carrier, Home, HomePod, Unbound, Volume, how_to_resume};
use crate::node::lease;

/// What an agent watches at home.
pub fn watches(backend: &impl Backend, config: &Config) -> Watcher {
    let all = Query::default;
    let home = Watcher::new(Side::Home, Some(config.home_id.clone()))
        .watching(Kind::Lease, lease::NAMESPACE, Query::named(&config.node), Start::List)
        .watching(Kind::Node, "", Query::named(&config.node), Start::List)
        .watching(Kind::Pod, "", Query::on_node(&config.node), Start::List);
    if config.stand_in {
        return home;
    }
    let home = home
        .watching(Kind::Namespace, "", all().metadata(), Start::List)
        .watching(Kind::Secret, "", all().metadata(), Start::Now)
        .watching(Kind::ConfigMap, "", all().metadata(), Start::Now)
        .watching(Kind::Sibling, "", all().with_label(marks::NODE).metadata(), Start::List)
        .watching(Kind::Unbound, "", Unbound::query(), Start::List);
    let policies =
        Home::policy_kinds(config).into_iter().flatten().chain(config.policies.then_some(Kind::Job));
    backend.watch_home(config, policies.fold(home, |home, kind| home.watching(kind, "", all(), Start::List)))
}

impl<B: Backend> Running<B> {
    fn watcher(&mut self, side: Side) -> &mut Watcher {
        if side == Side::Home { &mut self.home.watcher } else { &mut self.remote.watcher }
    }

    pub(super) fn watched(&mut self, now: Instant, id: Id, event: &WatchEvent) {
        let wire = &mut self.engine.wire;
        let at_home = self.home.watcher.watch_event(now, id, event, wire).map(|watch| (Side::Home, watch));
        let watch =
            at_home.or_else(|| Some((Side::Remote, self.remote.watcher.watch_event(now, id, event, wire)?)));
        if let Some((side, (kind, namespace))) = watch {
            Update::of(event, &namespace).inspect(|update| self.file(now, side, kind, *update));
        }
    }

    pub(super) fn reply(&mut self, now: Instant, id: Id, outcome: &Outcome, date: Option<Timestamp>) {
        let wire = &mut self.engine.wire;
        if let Some((sent, transition)) = self.home.watcher.probe_reply(now, id, outcome, wire) {
            // Only the API server's own date counts, not that of a proxy's error page.
            if date.filter(|_| outcome.is_ok()).is_some_and(|date| self.home.clock.observe(date, sent, now)) {
                self.engine.wake_all();
            }
            self.link_changed(now, Side::Home, transition);
        } else if let Some((_, transition)) = self.remote.watcher.probe_reply(now, id, outcome, wire) {
            self.link_changed(now, Side::Remote, transition);
        } else if let Some(rewound) = self.lease.reply(now, id, outcome, wire) {
            if rewound {
                self.home.watcher.react(Transition::Rewound, wire);
                self.link_changed(now, Side::Home, Some(Transition::Rewound));
            }
        } else if !wire.event_answered(id) {
            let answered = self.engine.reply(now, id, outcome);
            self.at_desk(now, |backend, desk| backend.replied(desk, id, answered.as_ref(), outcome));
            answered.inspect(|answered| self.learn(now, id, answered, outcome));
        }
    }

    /// Files what a reply showed, so that the next decision does not act on the state before it.
    fn learn(&mut self, now: Instant, id: Id, answered: &Answered, outcome: &Outcome) {
        let (side, kind) = (answered.side, answered.kind);
        if outcome.is_ok() && kind != Kind::Guest {
            self.watcher(side).link.heard();
        }
        if outcome.is_ok()
            && (side, kind, answered.action) == (Side::Home, Kind::Pod, Action::Patch(Patch::Status))
        {
            self.engine.wire.outputs.push(Output::Measure(Measure::StatusLag, answered.waited));
        }
        let is_source = side == Side::Home && matches!(kind, Kind::Secret | Kind::ConfigMap);
        if let Some(update) = self.watcher(side).learn(id, answered, outcome).filter(|_| !is_source) {
            self.file(now, side, kind, update);
        }
    }

    pub(super) fn link_changed(&mut self, now: Instant, side: Side, transition: Option<Transition>) {
        let Some(transition) = transition else { return };
        if side == Side::Home {
            self.lease.abandon();
        }
        match (side, transition) {
            (Side::Home, Transition::Rewound) => self.remote.orphans.set_rewound(true, &mut self.changes),
            (Side::Home, _) | (_, Transition::Blip) => {}
            (Side::Remote, _) => self.at_desk(now, B::doubt),
        }
        self.collect_notices(now);
        self.engine.abandon(Some(side));
        if transition != Transition::Blip {
            self.engine.wake_all();
        }
    }

    pub(super) fn collect_notices(&mut self, now: Instant) {
        for side in [Side::Home, Side::Remote] {
            while let Some(notice) = self.watcher(side).notices.pop_front() {
                self.file(now, side, notice.kind, notice.update());
            }
        }
    }

    fn file(&mut self, now: Instant, side: Side, kind: Kind, update: Update) {
        if side == Side::Remote {
            return self.at_desk(now, |backend, desk| backend.file(desk, kind, update));
        }
        let changes = &mut self.changes;
        let filed = match kind {
            Kind::Lease => {
                return match update {
                    Update::Present(_, lease) => self.lease.observe(now, lease, &mut self.engine.wire),
                    Update::Gone(_) => self.lease.abandon(),
                    _ => {}
                };
            }
            Kind::Node => self.file_node(update),
            Kind::Pod => self.file_pods(now, update),
            Kind::Unbound => self.file_unbound(update),
            Kind::Volume => self.node.volumes.file(update, changes, |volume| Volume::read(volume)),
            Kind::Gateway => self.node.path.gateways.file(update, changes, |pod| Some(Carrier::read(pod))),
            _ => self.home.file(kind, update, changes),
        };
        for filed in filed {
            let subject = match kind {
                Kind::Pod => Some(Subject::Pod(filed.key.clone())),
                Kind::Unbound => Some(Subject::Unbound(filed.key.clone())),
                Kind::Namespace if self.config.policies => Some(Subject::Steering(filed.key.name.clone())),
                _ => None,
            };
            subject.zip(filed.came).into_iter().for_each(|(subject, came)| self.engine.hold(subject, came));
            self.at_desk(now, |backend, desk| backend.hear_of(desk, kind, &filed));
        }
    }

    fn file_unbound(&mut self, update: Update) -> Vec<Filed> {
        let liqo = self.home.liqo;
        let changed = self.home.unbound.take(update, &mut self.changes, |pod| Unbound::read(liqo, pod));
        self.engine.follow(&changed, |pod| pod.gang.clone().map(|(gang, _)| Subject::Gang(gang)));
        changed.iter().filter_map(Change::filed).collect()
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

    fn file_pods(&mut self, now: Instant, update: Update) -> Vec<Filed> {
        if let Update::Gone(pod) = update {
            self.remote.orphans.witness(&Meta::read(pod), now);
        }
        let changed = self.node.pods.take(update, &mut self.changes, |object| {
            let mut pod = HomePod::adapted(self.home.liqo, object);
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
        self.at_desk(now, |_, desk| desk.refile_pods(update, &filed));
        filed
    }
}
