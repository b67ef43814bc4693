//! Twins whose home pod is not there.

use std::time::Duration;

use super::TwinBackend;
use crate::api::{Key, Kind};
use crate::engine::{Flow, Halt, Note, Turn};
use crate::model::{Verdict, World};
use crate::proof::{HomeAbsence, Proof};

/// Returns whether the orphan has shown that home was restored.
pub fn decide(world: &World, backend: &dyn TwinBackend, turn: &mut Turn, key: &Key) -> Flow<bool> {
    let Some(twin) = world.remote.twins.get(key).known()? else { return Ok(false) };
    let holder = world.node.pods.get(&twin.owner.home).known()?;
    if world.pod_of(twin).is_some() {
        return Ok(false);
    }
    world.remote_id().and(world.node.loaded())?;
    let (orphans, node) = (&world.remote.orphans, world.about_node());
    let heir = holder.filter(|pod| pod.adopts.as_ref() == Some(&twin.meta.uid));
    if let Some(heir) = heir.filter(|_| twin.verdict == Some(Verdict::Adopt)) {
        return backend.adopt(turn, twin, heir).map(|()| false);
    }
    if world.config.stand_in {
        return Ok(false);
    }
    // An answer from before the quarantine ended, or the name was reused, does not count.
    let waited = orphans.has_waited(world.config, turn, twin);
    let namesake = holder.map(|pod| (&pod.meta.uid, orphans.succeeds(world.config, twin, pod)));
    turn.based_on(&(&twin.meta.uid, namesake, waited, orphans.witnessed(twin)));
    let Some(absence) = HomeAbsence::confirm(world, turn, twin)? else {
        turn.wake_at(turn.now + Duration::from_secs(60));
        return Err(Halt::Wait);
    };
    let home = &twin.owner.home;
    let Some(proof) = Proof::orphaned(world, turn, twin, &absence)? else {
        if absence.behind && !orphans.is_rewound() && orphans.any_found() {
            return Ok(true);
        }
        turn.tell(Note::warning(
            Kind::Node,
            &node,
            "OrphanFound",
            format!("twin {key} has no home pod {home}"),
        ));
        return Err(Halt::Wait);
    };
    let note = Note::normal(
        Kind::Node,
        &node,
        "TwinDeleted",
        format!("deleted twin {key} of pod {home}, because {}", proof.reason),
    );
    // A forced deletion asked for no grace. Otherwise the twin gets its own.
    let grace = orphans.witnessed(twin).then_some(1);
    backend.delete(turn, twin, &proof, grace, note)?;
    Ok(false)
}
