//! Which twins have no home pod, since when, and whether the brake holds them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{HomePod, Standing, Twin, Verdict};
use crate::api::{Instant, Key, Meta, Timestamp};
use crate::config::Config;
use crate::engine::{Cache, Changes, Table, Turn, Var};
use crate::naming::tenants;

/// More found orphans than this, and than a fifth of the twins, look like a fault at home.
const BRAKE_COUNT: usize = 10;

/// How long a removal is remembered after its twins are gone, in case one is still being created.
const REMEMBER: Duration = Duration::from_secs(600);

/// The one definition. `holder` is the home pod that has the name which the twin stands for. No mark on the twin,
/// and nothing that is planned for it, changes the answer.
pub fn is_orphan(twin: &Twin, holder: Option<&Meta>) -> bool {
    holder.is_none_or(|pod| pod.uid != twin.pod_uid)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
pub enum Brake {
    HomeRestored,
    TooManyOrphans,
    /// The Node's condition keeps the brake on across restarts.
    AwaitingOperator,
}

#[derive(Clone, Default, Hash)]
pub struct Orphans {
    /// By the twin's key.
    pub all: Table<Key, ()>,
    /// The twins that are of the silence, or have no pod as last known, even while the caches are in doubt.
    unusual: BTreeSet<Key>,
    /// Those that nothing explains: the twin's UID, and since when.
    found: Table<Key, (Arc<str>, Instant)>,
    /// The pods whose removal we saw, by UID: their names, and when.
    removed: BTreeMap<Arc<str>, (Key, Instant)>,
    /// Whether home is known to have been restored.
    rewound: Var<bool>,
    /// When no agent led, by what home remembered at our start.
    silence: Var<Option<Range<Timestamp>>>,
    /// The pods of the silence that home has shown, whose twins we may have made ourselves.
    remembered: BTreeSet<Arc<str>>,
    brake: Var<Option<Brake>>,
}

impl Orphans {
    pub fn is_rewound(&self) -> bool {
        *self.rewound.get()
    }

    pub fn set_rewound(&mut self, rewound: bool, changes: &mut Changes) {
        self.rewound.set(rewound, changes);
    }

    /// Returns whether that is news, after which every twin must be filed again.
    pub fn set_silence(
        &mut self,
        silence: Option<Range<Timestamp>>,
        twins: &Cache<Twin>,
        changes: &mut Changes,
    ) -> bool {
        let is_news = self.silence.set(silence, changes);
        let of_silence = twins.values().take_while(|_| is_news).filter(|twin| self.is_of_silence(twin));
        let keys: Vec<Key> = of_silence.map(|twin| twin.meta.key.clone()).collect();
        self.unusual.extend(keys);
        is_news
    }

    fn is_of_silence(&self, twin: &Twin) -> bool {
        self.silence.get().as_ref().is_some_and(|silence| silence.contains(&twin.pod_created))
    }

    /// Whether home, now at `version`, has been restored since the twin was made.
    pub fn is_restored(&self, config: &Config, twin: &Twin, version: u64) -> bool {
        // An agent made this twin, so home has forgotten the renewals of that agent's Lease.
        if self.is_of_silence(twin) && !self.remembered.contains(&twin.pod_uid) {
            return true;
        }
        // Other homes may count their versions by the clock, so a leap says nothing there.
        version.checked_sub(twin.pod_version).is_none_or(|ahead| config.tenant && ahead >= tenants::LEAP)
    }

    /// Whether another pod has taken the name in the ordinary course of things. One that a restore brought back, or
    /// that was made because home forgot the twin's own, has not. Nor has one that is there to adopt the twin.
    pub fn is_succeeded(
        &self,
        config: &Config,
        twin: &Twin,
        holder: &Meta,
        created: Timestamp,
        adopts: Option<&str>,
    ) -> bool {
        twin.is_older_than(holder, created)
            && !(self.is_rewound() || self.is_restored(config, twin, holder.version))
            && adopts != Some(&twin.meta.uid)
    }

    pub fn succeeds(&self, config: &Config, twin: &Twin, pod: &HomePod) -> bool {
        self.is_succeeded(config, twin, &pod.meta, pod.created, pod.adopts.as_deref())
    }

    pub fn witness(&mut self, pod: &Meta, now: Instant) {
        self.removed.insert(pod.uid.clone(), (pod.key.clone(), now));
    }

    pub fn witnessed(&self, twin: &Twin) -> bool {
        self.removed.contains_key(&twin.pod_uid)
    }

    /// Whether there is any that the brake would hold: one that is not on its way out.
    pub fn any_found(&self) -> bool {
        self.found.keys().len() > 0
    }

    /// Why found orphans are held, if they are.
    pub fn brake(&self) -> Option<Brake> {
        *self.brake.get()
    }

    /// Call this after anything has been filed, and before any turn. `counted` says that all pods and twins are known.
    pub fn review_brake(
        &mut self,
        config: &Config,
        node: Option<&Standing>,
        twins: &Cache<Twin>,
        counted: bool,
        changes: &mut Changes,
    ) {
        if counted && !self.any_found() {
            self.set_rewound(false, changes);
        }
        // Home removes finished pods without asking the node, so their twins are no sign of a fault.
        let live = |key: &&Key| twins.last_known(key).is_some_and(|twin| !twin.phase.is_final());
        // A tenant's etcd is small and easily restored, and its versions soon catch up.
        let limit = if config.tenant { 0 } else { BRAKE_COUNT.max(twins.values().len() / 5) };
        let brake = match self.found.keys().len() {
            0 => None,
            _ if self.is_rewound() => Some(Brake::HomeRestored),
            count if count > limit && self.found.keys().filter(live).nth(limit).is_some() => {
                Some(Brake::TooManyOrphans)
            }
            _ => node.is_none_or(|node| node.braked).then_some(Brake::AwaitingOperator),
        };
        self.brake.set(brake, changes);
    }

    pub fn has_waited(&self, config: &Config, turn: &mut Turn, twin: &Twin) -> bool {
        self.found.get(&twin.meta.key).is_some_and(|(_, since)| turn.reached(*since + config.quarantine))
    }

    /// Brings the entry of one twin up to date, given the pod that has its name. Returns whether it is an orphan.
    pub fn refile(
        &mut self,
        config: &Config,
        twin: &Twin,
        holder: Option<&HomePod>,
        now: Instant,
        changes: &mut Changes,
    ) -> bool {
        let (key, orphan) = (&twin.meta.key, is_orphan(twin, holder.map(|pod| &pod.meta)));
        if !orphan && self.is_of_silence(twin) {
            self.remembered.insert(twin.pod_uid.clone());
        }
        // One that is to be adopted still counts, or an adoption that fails would have taken the brake off.
        let is_explained = !orphan
            || holder.is_some_and(|pod| self.succeeds(config, twin, pod))
            || self.witnessed(twin)
            || twin.released
            || twin.meta.terminating
            || twin.verdict == Some(Verdict::Delete);
        if is_explained || self.found.get(key).is_none_or(|(uid, _)| *uid != twin.meta.uid) {
            self.found.put(key.clone(), (!is_explained).then(|| (twin.meta.uid.clone(), now)), changes);
        }
        orphan
    }

    /// Takes note of the twin under this key, whether or not the caches can be trusted.
    pub fn note(&mut self, key: &Key, twin: Option<&Twin>, holder: Option<&Meta>) {
        if twin.is_some_and(|twin| is_orphan(twin, holder) || self.is_of_silence(twin)) {
            self.unusual.insert(key.clone())
        } else {
            self.unusual.remove(key)
        };
    }

    /// The twins of one namespace, or of all, that it could change anything to file anew. Nearly all twins have their
    /// pods, and always had.
    pub fn concerned(&self, namespace: &Arc<str>, pods_known: bool) -> BTreeSet<Key> {
        let is_there = |key: &&Key| namespace.is_empty() || key.namespace == *namespace;
        let first = Key::new(namespace.clone(), "");
        let unusual = self.unusual.range(&first..).take_while(|key| pods_known && is_there(key));
        self.all.keys_from(&first).take_while(is_there).chain(unusual).cloned().collect()
    }

    /// Ends a twin's quarantine, for good or so that it starts again.
    pub fn unfind(&mut self, key: &Key, changes: &mut Changes) {
        self.found.put(key.clone(), None, changes);
    }

    /// `has_twin` says whether a pod of this name and UID still has one.
    pub fn forget_old(&mut self, now: Instant, has_twin: impl Fn(&Key, &str) -> bool) {
        self.removed.retain(|uid, (key, at)| now - *at < REMEMBER || has_twin(key, uid));
    }
}
