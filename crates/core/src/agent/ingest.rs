//! Files news of objects in the caches.

use std::sync::Arc;

use serde_json::Value;

use super::Agent;
use crate::api::{Kind, Outcome, Side};
use crate::binding::Unbound;
use crate::cache::{Report, Via};
use crate::engine::{Answered, Cluster, Urgency};
use crate::io::{Id, Level, WatchEvent};
use crate::machines::policies::NetworkPolicy;
use crate::network::path::{Carrier, ClusterIp};
use crate::object::{
    Claim, Copy, HomeNamespace, HomePod, Meta, Neighbour, Node, Offloading, Original, Quota, Reflected,
    RemoteClaim, RemoteNamespace, RemoteNode, Sibling, StorageClass, Twin, Volume,
};
use crate::orphans::Orphans;
use crate::time::Instant;
use crate::translate::Source;
use crate::world::Subject;
use crate::{events, liqo};

fn source_of(kind: Kind) -> Source {
    if kind == Kind::Secret { Source::Secret } else { Source::ConfigMap }
}

impl Agent {
    fn cluster(&mut self, side: Side) -> &mut Cluster {
        if side == Side::Home { &mut self.world.home } else { &mut self.world.remote }
    }

    pub(super) fn watched(&mut self, now: Instant, id: Id, event: WatchEvent) {
        let wire = &mut self.engine.wire;
        let home = self.world.home.watch_event(now, id, &event, wire).map(|watch| (Side::Home, watch));
        let Some((side, (kind, namespace))) =
            home.or_else(|| Some((Side::Remote, self.world.remote.watch_event(now, id, &event, wire)?)))
        else {
            return;
        };
        Report::of(&event, &namespace).inspect(|report| self.report(now, (side, kind), *report));
    }

    /// Files what a watch has to say, and wakes all that waited for its list.
    fn report(&mut self, now: Instant, feed: (Side, Kind), report: Report) {
        self.file(now, feed, report);
        let namespace = match report {
            Report::Synced(namespace, _) | Report::Closed(namespace) => namespace,
            Report::Barred(place) if feed.1 == Kind::Pod => {
                self.engine.wake(Subject::Place(place.clone()), Urgency::Normal);
                self.engine.wake(Subject::Node, Urgency::Normal);
                return self.wake_users(&Subject::Place(place.clone()));
            }
            _ => return,
        };
        if feed.1 == Kind::Pod {
            Orphans::refile_all(&mut self.world, namespace, now);
            // Whatever was said of the place while we were barred from it no longer holds.
            if feed.0 == Side::Remote && !namespace.is_empty() {
                self.unsettle(Subject::Place(namespace.clone()), Urgency::Normal);
            }
        }
        self.listed = true;
    }

    /// Files what a reply showed, so that the next decision does not act on the state before it.
    pub(super) fn learn(&mut self, now: Instant, id: Id, answered: &Answered, outcome: &Outcome) {
        let feed @ (side, kind) = (answered.side, answered.kind);
        if outcome.is_ok() && kind != Kind::Guest {
            self.cluster(side).link.heard();
        }
        if matches!(kind, Kind::Machine | Kind::Guest) {
            return self.world.fleet.learn(&self.world.config, now, answered, outcome);
        }
        if answered.cache_suspect {
            self.cluster(side).relist(kind, &answered.namespace);
        }
        let is_source = side == Side::Home && matches!(kind, Kind::Secret | Kind::ConfigMap);
        if let Ok(object) = outcome
            && !is_source
            && self.cluster(side).accepts(answered, id)
        {
            self.file(now, feed, Report::Present(Via::Reply, object));
        }
    }

    pub(super) fn collect_notices(&mut self, now: Instant) {
        for side in [Side::Home, Side::Remote] {
            // One about the remote's namespaces brings more.
            while !self.cluster(side).notices.is_empty() {
                for notice in std::mem::take(&mut self.cluster(side).notices) {
                    self.report(now, (side, notice.kind), notice.report());
                }
            }
        }
    }

    fn file(&mut self, now: Instant, feed: (Side, Kind), report: Report) {
        use Side::{Home, Remote};
        let world = &mut self.world;
        let config = &world.config;
        /// Tells a cache, and hands each change to its handler.
        macro_rules! tell {
            ($cache:expr, $read:expr, $handler:ident $(, $extra:expr)*) => {
                for change in $cache.take(report, $read) {
                    self.$handler($($extra,)* &change);
                }
            };
        }
        match feed {
            (Home, Kind::Lease) => match report {
                Report::Present(_, lease) => self.lease.observe(now, lease, &mut self.engine.wire),
                Report::Gone(_) => self.lease.abandon(),
                _ => {}
            },
            (Home, Kind::Node) => tell!(world.node, |node| Some(Node::read(node)), node_changed),
            (Home, Kind::Pod) => {
                if let Report::Gone(pod) = report {
                    world.orphans.witness(&Meta::read(pod), now);
                }
                tell!(world.pods, |pod| Some(HomePod::judged(config, pod)), pod_changed, now);
            }
            (Home, Kind::Namespace) => {
                tell!(world.namespaces, |object| Some(HomeNamespace::read(object)), namespace_changed)
            }
            (Home, kind @ (Kind::Secret | Kind::ConfigMap)) => match report {
                Report::Doubt(_) | Report::Barred(_) | Report::Closed(_) => {
                    world.followed.remove(&kind);
                }
                Report::Synced(..) => {
                    world.followed.insert(kind);
                    self.sources_changed(source_of(kind));
                }
                Report::Present(_, object) | Report::Gone(object) => {
                    self.source_changed(source_of(kind), &Meta::read(object).key)
                }
            },
            (Home, Kind::Sibling) => {
                tell!(world.siblings, |node| Some(Sibling::read(node)), room_changed, now)
            }
            (Home, Kind::Gateway) => drop(world.path.gateways.take(report, |pod| Some(Carrier::read(pod)))),
            (Remote, Kind::Resolver) => {
                self.listed |= !world.path.resolvers.take(report, |it| Some(ClusterIp::read(it))).is_empty();
            }
            (Home, Kind::Unbound) => tell!(world.unbound, |pod| Unbound::read(config, pod), unbound_changed),
            (Home, Kind::Offloading) => {
                tell!(world.policies, |policy| Offloading::read(policy), policy_changed)
            }
            (Home, Kind::LiqoOffloading) => {
                tell!(world.liqo_policies, |policy| liqo::read_policy(config, policy), policy_changed)
            }
            (Home, Kind::Claim) => {
                tell!(world.claims, |claim| Some(Claim::read(config, claim)), claim_changed)
            }
            (Home, Kind::NetworkPolicy) if config.machines.is_some() => {
                tell!(world.network_policies, |it| Some(NetworkPolicy::read(it)), network_policy_changed)
            }
            (Home, Kind::Volume) => tell!(world.volumes, |volume| Volume::read(volume), volume_changed),
            (Home, Kind::StorageClass) => {
                tell!(world.classes, |class| StorageClass::read(class), class_changed)
            }
            (Remote, Kind::Pod) => {
                let twin = match report {
                    Report::Present(_, object) => self.read_twin(object, false),
                    Report::Gone(object) => self.read_twin(object, true),
                    _ => None,
                };
                tell!(self.world.twins, |_| twin, twin_changed, now);
            }
            (Remote, kind @ (Kind::Secret | Kind::ConfigMap)) => {
                let cache = if kind == Kind::Secret { &mut world.secrets } else { &mut world.config_maps };
                let read = |object: &Arc<Value>| {
                    let mut copy =
                        Copy::read(source_of(kind), object).filter(|copy| copy.owner.is(config))?;
                    copy.owner.share_with(config);
                    Some(copy)
                };
                tell!(cache, read, copy_changed);
            }
            (Remote, Kind::Namespace) => {
                tell!(world.places, |place| Some(RemoteNamespace::read(place)), place_changed, now);
                if matches!(report, Report::Doubt(_) | Report::Synced(..)) {
                    self.world.remote.enumerated(self.world.places.loaded().is_ok());
                }
            }
            (Remote, Kind::Node) => {
                tell!(world.remote_nodes, |node| Some(RemoteNode::read(config, node)), offer_changed)
            }
            (Remote, Kind::Neighbour) => {
                tell!(world.neighbours, |pod| Neighbour::read(pod), neighbour_changed, now)
            }
            (Remote, Kind::Quota) => tell!(world.quotas, |quota| Quota::read(quota), room_changed, now),
            (Remote, Kind::Claim) => {
                tell!(
                    world.remote_claims,
                    |claim| RemoteClaim::read(claim).filter(|claim| claim.owner.is(config)),
                    remote_claim_changed
                );
            }
            (Remote, Kind::Event) => {
                if let Report::Present(_, event) = report
                    && self.leads(now)
                    && let Some(note) = events::relayed(&self.world, event)
                {
                    self.engine.wire.relay(note);
                }
            }
            (Home, kind) => {
                let Some(mirror) = world.mirrors.get_mut(&kind) else { return };
                tell!(
                    mirror.originals,
                    |object| Some(Original::read(config, kind, object)),
                    original_changed,
                    kind
                );
            }
            (Remote, kind) => {
                let Some(mirror) = world.mirrors.get_mut(&kind) else { return };
                tell!(
                    mirror.copies,
                    |object| Reflected::read(object).filter(|copy| copy.owner.is(config)),
                    reflected_changed,
                    kind
                );
            }
        }
    }

    fn read_twin(&mut self, object: &Value, gone: bool) -> Option<Twin> {
        let (world, mut twin) = (&mut self.world, Twin::read(object)?);
        if !twin.owner.is(&world.config) {
            if twin.owner.node == world.config.node && !std::mem::replace(&mut self.saw_strangers, true) {
                let (key, home) = (twin.meta.key, twin.owner.home_id);
                let message =
                    format!("{key} is a twin of another home cluster, {home}; such twins are left alone");
                self.engine.wire.log(Level::Warning, message);
            }
            return None;
        }
        twin.owner.share_with(&world.config);
        // The kubelet's last delete erases the sign that the twin was stopped early.
        twin.cut_short |= world
            .twins
            .last_known(&twin.meta.key)
            .is_some_and(|old| old.meta.uid == twin.meta.uid && old.cut_short);
        if gone && world.pod_of(&twin).is_some() {
            world.departed.insert(twin.owner.home.clone(), Arc::new(twin.clone()));
        }
        Some(twin)
    }
}
