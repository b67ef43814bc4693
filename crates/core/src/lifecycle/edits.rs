//! Carries edits of a running pod over to its twin. One that the remote refuses holds up no other.

use serde_json::{Value, json};

use super::{Life, SETTLING};
use crate::api::{Failure, Kind, Patch, Request, Side};
use crate::engine::{Flow, Halt};
use crate::marks;
use crate::object::{Class, Meta, Twin};
use crate::status::Status;
use crate::translate::{Need, edits, readiness, security};
use crate::world::{CopyId, Subject, Supply};

impl Life<'_> {
    pub(super) fn follow_edits(&mut self, status: &Status, twin: &Twin) -> Flow {
        let (spec, now) = (&status.outline, self.world.clock.at(self.turn.now));
        if let Some(request) = readiness::follow(twin, status.closed_gate().is_none(), now) {
            self.turn.attempt(request, None)?;
        }
        // The keeper goes by the mark alone.
        if twin.keepable && self.pod.class != Class::Movable {
            let class = self.pod.class.name();
            self.turn
                .attempt(Request::annotate(Side::Remote, Kind::Pod, &twin.meta, marks::CLASS, class), None)?;
        }
        crate::tenant::egress::relabel(self.world, self.turn, self.pod, twin)?;
        if let Some(changes) = edits::changes(self.pod, spec, twin) {
            self.patch(twin, Patch::Strategic, changes)?;
        }
        self.resize(spec, twin)?;
        let mut flow = Ok(());
        for container in edits::new_ephemerals(self.pod, spec, twin) {
            match self.add_ephemeral(container, twin) {
                Ok(()) => {}
                Err(Halt::Wait) => flow = Err(Halt::Wait),
                send => return send,
            }
        }
        flow
    }

    /// Each goes by itself, since it can never be taken out of the pod again.
    fn add_ephemeral(&mut self, container: &Value, twin: &Twin) -> Flow {
        let (patch, needs) = edits::ephemeral(&self.world.config, self.pod, container);
        if let Some(why) = security::refusal(&self.world.config, &patch["spec"]) {
            return self.end_ephemeral(container, "NotOffloaded", why);
        }
        // A new container must not find an object of the remote's own under a name that it refers to.
        let key = &self.pod.meta.key;
        for Need { source, name, .. } in needs {
            let dependency = Subject::Copy(CopyId {
                source,
                home: key.sibling(name),
                place: twin.meta.key.namespace.clone(),
            });
            if let Supply::Blocked(why) = self.world.supply.get(&dependency).ok_or(Halt::Wait)? {
                self.turn.tell(self.warning("AwaitingDependency", why));
                return Err(Halt::Wait);
            }
        }
        let request = Request::patch(Side::Remote, Kind::Pod, &twin.meta, Patch::Ephemeral, patch);
        let failure = self.turn.offer(&container["name"], request, None)?;
        let why = format!("cannot add ephemeral container {} to the twin: {failure}", container["name"]);
        if matches!(failure, Failure::Refused(_)) {
            return self.end_ephemeral(container, "RemoteRefused", why);
        }
        self.turn.tell(self.warning("RemoteRefused", why));
        Ok(())
    }

    /// `kubectl debug` prints the message of a container that waits, and stops waiting for one that has ended.
    fn end_ephemeral(&mut self, container: &Value, reason: &'static str, message: String) -> Flow {
        let state = if self.turn.held_for(&("refused", &container["name"]), SETTLING) {
            json!({"terminated": {"exitCode": 128, "reason": reason, "message": message, "startedAt": null, "finishedAt": null}})
        } else {
            json!({"waiting": {"reason": reason, "message": message}})
        };
        self.turn.tell(self.warning(reason, message));
        let mut status = self.status();
        status.set_ephemeral(container, state);
        self.show(&status, None, None)
    }

    /// A resize cannot carry a mark, so the mark follows once the twin is seen to have its sizes.
    fn resize(&mut self, spec: &Value, twin: &Twin) -> Flow {
        let sizes = edits::sizes(spec);
        let Some(digest) = edits::size_digest(&sizes).filter(|digest| *digest != *twin.sized) else {
            return Ok(());
        };
        let Some(object) = self.turn.read(Request::get(Side::Remote, Kind::Pod, &twin.meta.key))? else {
            return Ok(());
        };
        let seen = Meta::read(&object);
        if seen.uid != twin.meta.uid {
            Ok(())
        } else if edits::has_sizes(&object["spec"], &sizes) {
            // The mark holds for the version that was read, which may be older than the cache's.
            self.turn.attempt(Request::annotate(Side::Remote, Kind::Pod, &seen, marks::SIZED, digest), None)
        } else if !twin.sized.is_empty() {
            // Otherwise a return to the old sizes, before the new mark is on, would go unnoticed.
            self.turn.attempt(
                Request::annotate(Side::Remote, Kind::Pod, &twin.meta, marks::SIZED, Value::Null),
                None,
            )
        } else {
            self.patch(twin, Patch::Resize, json!({"spec": sizes}))
        }
    }

    fn patch(&mut self, twin: &Twin, how: Patch, body: Value) -> Flow {
        self.turn.attempt(Request::patch(Side::Remote, Kind::Pod, &twin.meta, how, body), None)
    }
}
