//! The agent: one view of home, and the virtual Nodes that share it.
//!
//! Each Node has its own remote, Lease, queue and slots, so one that is slow or cut off holds up no other.

mod account;
mod ingest;
mod member;
mod running;
mod turns;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use account::Account;
use ingest::Heard;
use member::Member;
use running::{Running, watches};

use crate::api::{
    Core, Id, Input, Instant, Kind, Level, Outcome, Output, Timestamp, WatchEvent, fingerprint,
};
use crate::backend::Backend;
use crate::backend::machines::Machines;
use crate::config::Config;
use crate::engine::{Changes, Filed, Transition, Update, Watcher, Wire};
use crate::model::{Cluster, Home};
use crate::naming::pools;

#[derive(Clone, Hash)]
pub struct Agent {
    home: Home,
    /// A digest of what the view of home holds, and how it is read.
    outlook: u64,
    /// For home's probes and watches.
    wire: Wire,
    /// Of home's view, for every Node.
    changes: Changes,
    members: BTreeMap<Arc<str>, Box<dyn Member>>,
    /// Whose each request is that awaits its reply.
    asked: BTreeMap<Id, Arc<str>>,
}

fn outlook(config: &Config, watcher: &Watcher) -> u64 {
    fingerprint(&(&config.home_id, config.liqo, watcher.common()))
}

fn member(config: Config) -> (Watcher, Box<dyn Member>) {
    fn of<B: Backend>(backend: B, config: Config) -> (Watcher, Box<dyn Member>) {
        (watches(&backend, &config), Box::new(Running::new(backend, config)))
    }
    match config.machines.clone() {
        Some(settings) => of(Machines::new(settings), config),
        None => of(Cluster::new(&config), config),
    }
}

impl Agent {
    pub fn new(config: Config) -> Self {
        Self::founded_by(member(config))
    }

    pub fn with<B: Backend>(backend: B, config: Config) -> Self {
        Self::founded_by((watches(&backend, &config), Box::new(Running::new(backend, config))))
    }

    fn founded_by((watcher, member): (Watcher, Box<dyn Member>)) -> Self {
        let config = member.config();
        let (outlook, home, node) =
            (outlook(config, &watcher), Home::new(config, watcher), config.node.clone());
        let (wire, changes, asked) = Default::default();
        Self { home, outlook, wire, changes, members: [(node, member)].into(), asked }
    }

    /// Serves one more Node, in place of any of that name. It gives false for one that needs another view of home.
    pub fn join(&mut self, now: Instant, config: Config) -> bool {
        let (watcher, member) = member(config);
        let node = member.config().node.clone();
        if outlook(member.config(), &watcher) != self.outlook {
            return false;
        }
        self.leave(&node);
        self.home.watcher.watch_for(&node, Some(&watcher));
        self.members.insert(node.clone(), member);
        self.with_member(&node, |member, home| {
            home.present().iter().for_each(|(kind, filed)| member.hear_of(home, now, *kind, filed));
        });
        true
    }

    /// Forgets a Node, as a crash would.
    pub fn leave(&mut self, node: &Arc<str>) {
        self.members.remove(node);
        self.asked.retain(|_, asker| asker != node);
        self.home.watcher.watch_for(node, None);
    }

    pub fn nodes(&self) -> impl Iterator<Item = Account<'_>> {
        self.members.values().map(|member| Account { home: &self.home, member: &**member })
    }

    pub fn node(&self, name: &str) -> Option<Account<'_>> {
        self.members.get(name).map(|member| Account { home: &self.home, member: &**member })
    }

    /// Whether it could take over, and steer pods. That needs no link to a remote, whose outage must not hold up an upgrade.
    pub fn is_ready(&self) -> bool {
        self.nodes().all(|node| node.is_ready())
    }

    fn with_member<T>(&mut self, node: &str, work: impl FnOnce(&mut dyn Member, &Home) -> T) -> Option<T> {
        let member = self.members.get_mut(node)?;
        Some(lend(&mut self.wire, &mut **member, |member| work(member, &self.home)))
    }

    fn with_each(&mut self, mut work: impl FnMut(&mut dyn Member, &Home)) {
        for member in self.members.values_mut() {
            lend(&mut self.wire, &mut **member, |member| work(member, &self.home));
        }
    }

    fn watched(&mut self, now: Instant, id: Id, event: &WatchEvent) {
        let node = self.home.watcher.node_of(id);
        match self.home.watcher.watch_event(now, id, event, &mut self.wire) {
            Some((kind, namespace)) => drop(
                Update::of(event, &namespace).map(|update| self.file(now, node.as_deref(), kind, update)),
            ),
            None => self.with_each(|member, home| member.watched(home, now, id, event)),
        }
    }

    fn reply(&mut self, now: Instant, id: Id, outcome: &Outcome, date: Option<Timestamp>) {
        if let Some((sent, transition)) = self.home.watcher.probe_reply(now, id, outcome, &mut self.wire) {
            // Only the API server's own date counts, not that of a proxy's error page.
            if date.filter(|_| outcome.is_ok()).is_some_and(|date| self.home.clock.observe(date, sent, now)) {
                self.with_each(|member, _| member.wake_all());
            }
            return self.link_changed(now, transition);
        }
        let Some(node) = self.asked.remove(&id) else { return };
        match self.with_member(&node, |member, home| member.reply(home, now, id, outcome)).flatten() {
            Some(Heard::Rewound) => {
                self.home.watcher.react(Transition::Rewound, &mut self.wire);
                self.link_changed(now, Some(Transition::Rewound));
            }
            // What a reply shows is filed, so that the next decision does not act on the state before it.
            Some(Heard::Home(answered)) => {
                outcome.iter().for_each(|_| self.home.watcher.link.heard());
                let learnt = self.home.watcher.learn_for(Some(&node), id, &answered, outcome);
                if let Some((is_own, update)) =
                    learnt.filter(|_| !matches!(answered.kind, Kind::Secret | Kind::ConfigMap))
                {
                    self.file(now, is_own.then_some(&node), answered.kind, update);
                }
            }
            None => {}
        }
    }

    fn link_changed(&mut self, now: Instant, transition: Option<Transition>) {
        self.collect_notices(now);
        transition.inspect(|transition| self.with_each(|member, _| member.home_changed(*transition)));
    }

    fn collect_notices(&mut self, now: Instant) {
        while let Some(notice) = self.home.watcher.notices.pop_front() {
            self.file(now, notice.node.as_deref(), notice.kind, notice.update());
        }
    }

    fn file(&mut self, now: Instant, node: Option<&str>, kind: Kind, update: Update) {
        if let Some(node) = node {
            if let (Kind::PoolNode, Update::Present(_, object)) = (kind, update) {
                pools::own(node, object).inspect(|pool| self.home.watcher.watch_pool(Some(node), pool));
            }
            let filed = self.with_member(node, |member, home| member.file_own(home, now, kind, update));
            for Filed { key, came } in filed.into_iter().flatten().filter(|_| kind == Kind::RoleBinding) {
                came.inspect(|came| self.home.watcher.watch_secrets(&node.into(), &key.namespace, *came));
            }
        } else {
            let filed = self.home.file(kind, update, &mut self.changes);
            self.with_each(|member, home| member.hear_of(home, now, kind, &filed));
        }
    }

    fn spread_changes(&mut self, now: Instant) {
        self.collect_notices(now);
        let changes = std::mem::take(&mut self.changes);
        self.with_each(|member, home| member.take(home, now, &changes));
    }
}

/// A cache tells a reply that is older than its list by their numbers, so all come from one sequence.
fn lend<T>(wire: &mut Wire, member: &mut dyn Member, work: impl FnOnce(&mut dyn Member) -> T) -> T {
    member.wire().follow(wire);
    let result = work(member);
    wire.follow(member.wire());
    result
}

impl Core for Agent {
    fn handle(&mut self, now: Instant, input: Input) {
        match input {
            Input::Reply { id, outcome, date } => self.reply(now, id, &outcome, date),
            Input::Watch { id, event } => self.watched(now, id, &event),
            Input::Stop => self.with_each(|member, _| member.stop()),
        }
        self.spread_changes(now);
    }

    fn poll(&mut self, now: Instant) -> Vec<Output> {
        let transition = self.home.watcher.poll(now, &mut self.wire);
        self.link_changed(now, transition);
        self.spread_changes(now);
        let mut needs_room = false;
        self.with_each(|member, home| needs_room |= member.poll(home, now));
        self.home.watch_room(needs_room, now, &mut self.wire);
        let mut outputs = std::mem::take(&mut self.wire.outputs);
        for (node, member) in &mut self.members {
            let own = std::mem::take(&mut member.wire().outputs);
            let sent = own
                .iter()
                .filter_map(|output| if let Output::Send { id, .. } = output { Some(*id) } else { None });
            self.asked.extend(sent.map(|id| (id, node.clone())));
            outputs.extend(own.first().map(|_| Output::For(node.clone())));
            outputs.extend(own);
        }
        // The operator is following the unpeering's own progress.
        for output in
            outputs.iter_mut().filter(|_| self.members.values().any(|member| member.config().stand_in))
        {
            if let Output::Log(level @ Level::Info, _) = output {
                *level = Level::Debug;
            }
        }
        outputs
    }

    fn deadline(&self) -> Instant {
        self.members
            .values()
            .map(|member| member.deadline(&self.home))
            .fold(self.home.watcher.deadline(), Instant::min)
    }

    fn stopped(&self) -> bool {
        self.members.values().all(|member| member.stopped())
    }
}
