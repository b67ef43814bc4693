//! Twins whose home pod is not there.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{Kind, Patch, Request, Side};
use crate::engine::{Flow, Halt, Note, Turn};
use crate::json::Json;
use crate::lifecycle::teardown::{release_template, retire};
use crate::object::{HomePod, Key, Meta, Twin, Verdict};
use crate::proof::{HomeAbsence, Proof};
use crate::time::{Instant, Timestamp};
use crate::world::World;
use crate::{marks, tenant, translate};

/// More found orphans than this, and than a fifth of the twins, look like a fault at home.
const BRAKE_COUNT: usize = 10;
/// How long a removal is remembered after its twins are gone, in case one is still being created.
const REMEMBER: Duration = Duration::from_secs(600);

/// The one definition. `holder` is the home pod that has the name which the twin stands for. No mark on the twin,
/// and nothing that is planned for it, changes the answer.
pub fn is_orphan(twin: &Twin, holder: Option<&Meta>) -> bool {
    holder.is_none_or(|pod| pod.uid != twin.pod_uid)
}

/// Whether home, now at `version`, has been restored since the twin was made.
pub fn is_restored(world: &World, twin: &Twin, version: u64) -> bool {
    // An agent made this twin, so home has forgotten the renewals of that agent's Lease.
    if world.orphans.is_of_silence(twin) && !world.orphans.remembered.contains(&twin.pod_uid) {
        return true;
    }
    // Other homes may count their versions by the clock, so a leap says nothing there.
    version.checked_sub(twin.pod_version).is_none_or(|ahead| world.config.tenant && ahead >= tenant::LEAP)
}

/// Whether another pod has taken the name in the ordinary course of things. One that a restore brought back, or
/// that was made because home forgot the twin's own, has not. Nor has one that is there to adopt the twin.
pub fn is_succeeded(
    world: &World,
    twin: &Twin,
    holder: &Meta,
    created: Timestamp,
    adopts: Option<&str>,
) -> bool {
    twin.is_older_than(holder, created)
        && !(world.orphans.rewound || is_restored(world, twin, holder.version))
        && adopts != Some(&twin.meta.uid)
}

fn succeeds(world: &World, twin: &Twin, pod: &HomePod) -> bool {
    is_succeeded(world, twin, &pod.meta, pod.created, pod.adopts.as_deref())
}

/// All of them, as far as the caches tell.
pub fn all(world: &World) -> impl Iterator<Item = &Arc<Twin>> {
    world.twins.values().filter(|twin| world.pod_of(twin).is_none())
}

#[derive(Clone, Default, Hash)]
pub struct Orphans {
    /// The pods whose removal we saw, by UID: their names, and when.
    removed: BTreeMap<Arc<str>, (Key, Instant)>,
    /// The orphans that nothing explains, by the twin's key: its UID, and since when.
    found: BTreeMap<Key, (Arc<str>, Instant)>,
    /// Whether home is known to have been restored.
    pub rewound: bool,
    /// When no agent led, by what home remembered at our start.
    silence: Option<Range<Timestamp>>,
    /// The pods of that time that home has shown, whose twins we may have made ourselves.
    remembered: BTreeSet<Arc<str>>,
}

impl Orphans {
    fn is_of_silence(&self, twin: &Twin) -> bool {
        self.silence.as_ref().is_some_and(|silence| silence.contains(&twin.pod_created))
    }

    pub fn note_silence(world: &mut World, silence: Option<Range<Timestamp>>, now: Instant) {
        if std::mem::replace(&mut world.orphans.silence, silence) != world.orphans.silence {
            Self::refile_all(world, &Arc::default(), now);
        }
    }

    pub fn witness(&mut self, pod: &Meta, now: Instant) {
        self.removed.insert(pod.uid.clone(), (pod.key.clone(), now));
    }

    pub fn witnessed(&self, twin: &Twin) -> bool {
        self.removed.contains_key(&twin.pod_uid)
    }

    /// How many the brake would hold: those that are not on their way out.
    pub fn count(&self) -> usize {
        self.found.len()
    }

    /// Why found orphans are held, if they are. The Node's condition keeps the brake on across restarts.
    pub fn brake(&self, world: &World) -> Option<&'static str> {
        // Home removes finished pods without asking the node, so their twins are no sign of a fault.
        let live = |key: &&Key| world.twins.last_known(key).is_some_and(|twin| !twin.phase.is_final());
        // A tenant's etcd is small and easily restored, and its versions soon catch up.
        let limit = if world.config.tenant { 0 } else { BRAKE_COUNT.max(world.twins.values().len() / 5) };
        match self.found.len() {
            0 => None,
            _ if self.rewound => Some("HomeRestored"),
            count if count > limit && self.found.keys().filter(live).nth(limit).is_some() => {
                Some("TooManyOrphans")
            }
            _ => world.last_known_node().is_none_or(|node| node.braked).then_some("AwaitingOperator"),
        }
    }

    pub fn has_waited(&self, world: &World, turn: &mut Turn, twin: &Twin) -> bool {
        self.found
            .get(&twin.meta.key)
            .is_some_and(|(_, since)| turn.reached(*since + world.config.quarantine))
    }

    /// Brings the entry of one remote name up to date.
    pub fn refile(world: &mut World, key: &Key, now: Instant) {
        if world.pods.loaded().and(world.twins.loaded_in(&key.namespace)).is_err() {
            return;
        }
        let twin = world.twins.last_known(key).filter(|twin| world.orphans.is_of_silence(twin));
        let remembered = twin.and_then(|twin| world.pod_of(twin)).map(|pod| pod.meta.uid.clone());
        world.orphans.remembered.extend(remembered);
        let unexplained = world.twins.last_known(key).filter(|twin| {
            // One that is to be adopted still counts, or an adoption that fails would have taken the brake off.
            world.pod_of(twin).is_none()
                && !(world.pods.last_known(&twin.owner.home).is_some_and(|pod| succeeds(world, twin, pod))
                    || world.orphans.witnessed(twin)
                    || twin.released
                    || twin.meta.terminating
                    || twin.verdict == Some(Verdict::Delete))
        });
        let found = &mut world.orphans.found;
        match unexplained {
            Some(twin) if found.get(key).is_some_and(|(uid, _)| *uid == twin.meta.uid) => {}
            Some(twin) => drop(found.insert(key.clone(), (twin.meta.uid.clone(), now))),
            None => drop(found.remove(key)),
        }
    }

    /// Counts afresh after a list of one namespace, or of all. What happened unseen starts every quarantine again.
    pub fn refile_all(world: &mut World, namespace: &Arc<str>, now: Instant) {
        world.orphans.found.retain(|key, _| !namespace.is_empty() && key.namespace != *namespace);
        let key = |twin: &Arc<Twin>| twin.meta.key.clone();
        let keys: Vec<Key> = match &**namespace {
            "" => world.twins.values().map(key).collect(),
            _ => world.twins.in_namespace(namespace).map(key).collect(),
        };
        keys.iter().for_each(|key| Self::refile(world, key, now));
    }

    pub fn forget_old(world: &mut World, now: Instant) {
        if world.twins.loaded().is_ok() {
            let mut removed = std::mem::take(&mut world.orphans.removed);
            removed.retain(|uid, (key, at)| {
                now - *at < REMEMBER || world.twins_named(key).any(|twin| twin.pod_uid == *uid)
            });
            world.orphans.removed = removed;
        }
    }
}

/// Returns whether the orphan has shown that home was restored.
pub fn decide(world: &World, turn: &mut Turn, key: &Key) -> Flow<bool> {
    let Some(twin) = world.twins.get(key).known()? else { return Ok(false) };
    let holder = world.pods.get(&twin.owner.home).known()?;
    if world.pod_of(twin).is_some() {
        return Ok(false);
    }
    world.remote_id()?;
    let node = world.node.get(&world.node_key()).known()?.ok_or(Halt::Wait)?;
    let heir = holder.filter(|pod| pod.adopts.as_ref() == Some(&twin.meta.uid));
    if let Some(heir) = heir.filter(|_| twin.verdict == Some(Verdict::Adopt)) {
        return hand_to(turn, twin, heir);
    }
    // An answer from before the quarantine ended, or the name was reused, does not count.
    let waited = world.orphans.has_waited(world, turn, twin);
    let namesake = holder.map(|pod| (&pod.meta.uid, succeeds(world, twin, pod)));
    turn.based_on(&(&twin.meta.uid, namesake, waited, world.orphans.witnessed(twin)));
    let Some(absence) = HomeAbsence::confirm(world, turn, twin)? else {
        turn.wake_at(turn.now + Duration::from_secs(60));
        return Err(Halt::Wait);
    };
    let home = &twin.owner.home;
    let Some(proof) = Proof::orphaned(world, turn, twin, &absence)? else {
        if absence.behind && !world.orphans.rewound && world.orphans.count() > 0 {
            return Ok(true);
        }
        turn.tell(Note::warning(
            Kind::Node,
            &node.meta,
            "OrphanFound",
            format!("twin {key} has no home pod {home}"),
        ));
        return Err(Halt::Wait);
    };
    let note = Note::normal(
        Kind::Node,
        &node.meta,
        "TwinDeleted",
        format!("deleted twin {key} of pod {home}, because {}", proof.reason),
    );
    // A forced deletion asked for no grace. Otherwise the twin gets its own.
    let grace = world.orphans.witnessed(twin).then_some(1);
    retire(world, turn, twin, &proof, grace, note)?;
    Ok(false)
}

/// Makes an orphan the twin of the pod that `holdfast orphans --adopt` named.
fn hand_to(turn: &mut Turn, twin: &Twin, heir: &HomePod) -> Flow<bool> {
    release_template(turn, &twin.meta.key.sibling(twin.pod_uid.clone()))?;
    let mut patch =
        json!({"metadata": {"annotations": {marks::VERDICT: Value::Null, marks::RELEASED: Value::Null}}});
    translate::identify(patch.slot("metadata"), heir);
    let note =
        Note::normal(Kind::Pod, &heir.meta, "TwinAdopted", format!("adopted the orphan {}", twin.meta.key));
    turn.write(Request::patch(Side::Remote, Kind::Pod, &twin.meta, Patch::Merge, patch), Some(note))
}
