//! Writes to the home pod. Its status and its record travel together, and apart if home refuses that.

use serde_json::json;

use super::{Life, Status};
use crate::api::{Failure, Json, Kind, Patch, Record, Request, Side, marks};
use crate::engine::{Flow, Halt, Note};
use crate::spec::tolerations;

const RECORD_REFUSED: &str = "RecordRefused";

fn unrecorded(why: impl std::fmt::Display) -> String {
    format!("home refuses to let the agent record this pod: {why}")
}

impl Life<'_> {
    /// Writes what is new. A write that fails holds nothing else up.
    pub fn show(&mut self, status: &Status, record: Option<&Record>, note: Option<Note>) -> Flow {
        match self.publish(status, record, note) {
            Err(Halt::Wait) => Ok(()),
            flow => flow,
        }
    }

    /// Goes on once home has all of this that it will take.
    pub(super) fn publish(&mut self, status: &Status, record: Option<&Record>, note: Option<Note>) -> Flow {
        let Some(record) = record.filter(|record| self.pod.record() != Some(record)) else {
            return self.publish_status(status, note);
        };
        let Some(both) = status.request(Some(record)) else { return Ok(()) };
        self.turn.offer(&("both", record), both, note.clone())?;
        let why = unrecorded(self.offer_record(record, note.clone())?);
        self.turn.tell(self.warning(RECORD_REFUSED, &why));
        let mut status = status.clone();
        if !status.is_taken_up() {
            status.explain((RECORD_REFUSED, &why));
        }
        self.publish_status(&status, note)
    }

    fn publish_status(&mut self, status: &Status, note: Option<Note>) -> Flow {
        let Some(request) = status.request(None) else { return Ok(()) };
        let why = self.turn.offer(&"status", request, note)?;
        self.turn.tell(self.warning("StatusRefused", format!("home refuses this pod's status: {why}")));
        status.gist().request(None).map_or(Ok(()), |gist| self.turn.offer(&"gist", gist, None).map(drop))
    }

    /// Ends the turn with a record that must be stored before anything else is done.
    pub fn record<T>(&mut self, record: Record) -> Flow<T> {
        let why = self.offer_record(&record, None)?;
        self.wait(RECORD_REFUSED, unrecorded(why))
    }

    /// Each record backs off by itself: home may take this one although it has just refused another.
    pub(super) fn offer_record(&mut self, record: &Record, note: Option<Note>) -> Flow<Failure> {
        self.turn.offer(&("record", record), self.recording(record.clone()), note)
    }

    /// The write that stores `record` and takes the expiry off the pod's tolerations.
    pub fn recording(&self, mut record: Record) -> Request {
        let mut patch = json!({});
        if let Some(expiring) = &self.pod.evictable {
            patch.slot("spec").set("tolerations", tolerations::unlimited(&expiring.unpack(), &mut record));
        }
        patch.slot("metadata").slot("annotations").set(marks::RECORD, record.annotation());
        Request::patch(Side::Home, Kind::Pod, &self.pod.meta, Patch::Merge, patch)
    }
}
