//! What the life cycle asks of wherever twins run.

use std::sync::Arc;

use super::{Life, Status};
use crate::api::{Key, Record};
use crate::engine::{Flow, Halt, Note, Turn};
use crate::model::{HomePod, Twin, World};
use crate::proof::{Proof, Survey};

/// The promises rest on the first four, which every backend must get right. The rest have defaults.
pub trait TwinBackend {
    /// For a pod whose record names no twin: goes on to [`Life::follow`] one of `twins`, or makes one once
    /// [`Life::make_way`] has returned. Unless the pod is movable, that must wait behind a gate.
    fn obtain(&self, life: &mut Life, record: &Record, twins: Vec<Arc<Twin>>) -> Flow;

    /// Opens the gate of the twin that home has recorded. `twins` are all that the pod has.
    fn ungate(&self, life: &mut Life, twin: &Twin, twins: &[Arc<Twin>]) -> Flow;

    /// The pod's twins as they really are, and not as a cache has them.
    fn survey(&self, life: &mut Life, place: &Key) -> Flow<Survey>;

    /// Deletes a twin so that nothing makes it again. With no `grace`, it gets its own.
    fn delete(&self, turn: &mut Turn, twin: &Twin, proof: &Proof, grace: Option<u64>, note: Note) -> Flow;

    /// The survey on which a home pod is removed. No twin may appear after one that has found none.
    fn last_survey(&self, life: &mut Life, place: &Key) -> Flow<Survey> {
        self.survey(life, place)
    }

    /// Deletes a twin of a pod that goes on.
    fn discard(&self, life: &mut Life, twin: &Twin, proof: &Proof) -> Flow {
        life.delete(twin, proof, None)
    }

    /// A finished pod keeps its finished twin, for the logs. Nothing else may run for it.
    fn finish(&self, life: &mut Life, twins: &[Arc<Twin>]) -> Flow {
        twins.iter().try_for_each(|twin| {
            Proof::home_pod_finished(life.pod, twin).map_or(Ok(()), |proof| life.delete(twin, &proof, None))
        })
    }

    /// Puts a twin's status into its pod's.
    fn mirror(&self, life: &Life, status: &mut Status, twin: &Twin, record: Option<&Record>) {
        status.mirror(twin, record, life.world.config);
    }

    /// Whether the twin has every edit that will be carried over. `spec` is the pod's outline.
    fn has_edits(&self, _pod: &HomePod, _spec: &serde_json::Value, _twin: &Twin) -> bool {
        true
    }

    /// Carries edits of a running pod over to its twin.
    fn follow_edits(&self, _life: &mut Life, _status: &Status, _twin: &Twin) -> Flow {
        Ok(())
    }

    /// Makes an orphan the twin of the pod that `holdfast orphans --adopt` has named.
    fn adopt(&self, _turn: &mut Turn, _twin: &Twin, _heir: &HomePod) -> Flow {
        Err(Halt::Wait)
    }

    /// Why the remote will not let us see this pod's twins, if that has lasted.
    fn barred(&self, _world: &World, _pod: &HomePod) -> Option<String> {
        None
    }

    /// The reason and the message for the loss of the twin of this UID, if more is known than that it is gone.
    fn loss(&self, _uid: &str) -> Option<(&'static str, String)> {
        None
    }

    /// Nothing for a twin that is reached through the link.
    fn contact(&self, _twin: &Twin) -> Option<Contact> {
        None
    }

    /// Whether twins may be reached while the link is down.
    fn has_contacts(&self) -> bool {
        false
    }
}

/// A way to a twin that does not depend on the link.
pub struct Contact {
    pub address: Option<Key>,
    /// Whether what is known of the twin is recent.
    pub is_heard: bool,
    /// Whether it may be running, and gives no status.
    pub is_blind: bool,
    /// Whether an order can be expected to arrive.
    pub takes_orders: bool,
}
