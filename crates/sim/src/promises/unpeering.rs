//! What `holdfast unpeer` may do beyond an agent.

use std::collections::BTreeSet;

use holdfast_core::Config;
use holdfast_core::api::{Kind, Side, marks};
use holdfast_core::model::Mode;
use holdfast_core::ops::unpeer::Unpeering;
use serde_json::Value;

use super::Promise;
use crate::names::OPERATOR;
use crate::objects::{has_mark, is_daemon, is_final, is_gated, is_ours, is_terminating, pod_of, uid};
use crate::server::Commit;

#[derive(Clone, Default, Hash)]
pub struct UnpeeringFacts {
    pub order: Option<Unpeering>,
    /// The home pods, by UID, that have been marked as handed over.
    handed: BTreeSet<String>,
    /// What an agent or the keeper has made, adopted or first recorded since the Node was disconnected. Such a
    /// request was under way, or came from a process that had not heard yet.
    pub(crate) late: BTreeSet<String>,
    disconnected: bool,
    /// Whether the command has found a Node, and so has something to answer for.
    pub(crate) begun: bool,
    /// The remote namespaces that have ever had a claim.
    pub(crate) held_data: BTreeSet<String>,
}

type Verdict = Result<(), (Promise, &'static str)>;

impl UnpeeringFacts {
    /// The verdict on a change of the operator's, where the mode allows other things than an agent may do.
    pub fn judge(
        &mut self,
        config: &Config,
        side: Side,
        seat: Option<usize>,
        commit: &Commit,
    ) -> Option<Verdict> {
        if (side, commit.kind) == (Side::Remote, Kind::Claim) {
            self.held_data.insert(commit.key.namespace.to_string());
        }
        let (order, after) = (self.order.as_ref()?, &*commit.after);
        let marked = |key| !after["metadata"]["annotations"][key].is_null();
        self.disconnected |= commit.kind == Kind::Node && marked(marks::DISCONNECTED);
        self.begun |= seat == Some(OPERATOR);
        let has_record = |pod: &Value| has_mark(pod, marks::RECORD);
        let is_taken_up =
            |before: &Value| pod_of(before) != pod_of(after) || (has_record(after) && !has_record(before));
        // The cloud shows a machine as a twin, though an agent has launched it.
        let is_agents =
            seat.map_or(config.machines.is_some() && side == Side::Remote, |seat| seat != OPERATOR);
        if self.disconnected && is_agents && commit.before.as_deref().is_none_or(is_taken_up) {
            self.late.extend([uid(after).into(), commit.key.namespace.to_string()]);
        }
        if commit.kind == Kind::Pod && marked(marks::HANDED_OVER) {
            self.handed.insert(uid(after).into());
        }
        let before = commit.before.as_deref().filter(|_| seat == Some(OPERATOR))?;
        let deletes = commit.removed || is_terminating(after) != is_terminating(before);
        let unwarranted = |why| Some(Err((Promise::NoUnwarrantedDelete, why)));
        match (order.mode, side, commit.kind) {
            (Mode::Keep | Mode::Abandon, Side::Remote, _) => unwarranted("this mode leaves the remote alone"),
            (Mode::Keep, _, Kind::Pod | Kind::Node) if deletes => unwarranted("it was to be kept"),
            (_, _, Kind::Claim | Kind::Volume) if deletes => unwarranted("it is data"),
            (_, Side::Home, Kind::Node) | (Mode::Drain | Mode::Handover, Side::Home, Kind::OffloadPolicy) => {
                Some(Ok(()))
            }
            (Mode::Handover, Side::Remote, Kind::Pod) if deletes && !is_gated(before) => {
                unwarranted("it was to be handed over")
            }
            (Mode::Handover, Side::Remote, Kind::Service)
                if before["metadata"]["annotations"][marks::HOME_NAME] == holdfast_core::naming::BRIDGE =>
            {
                Some(Ok(()))
            }
            (Mode::Handover, Side::Remote, Kind::Secret | Kind::Service | Kind::Namespace) if deletes => {
                unwarranted("twins may need it")
            }
            (Mode::Handover, Side::Remote, Kind::Pod) if deletes => Some(Ok(())),
            // Its DaemonSet stays at home.
            (Mode::Handover, Side::Home, Kind::Pod) if deletes && !commit.removed && is_daemon(before) => {
                Some(Ok(()))
            }
            (Mode::Handover, Side::Home, Kind::Pod) if deletes && !self.handed.contains(uid(before)) => {
                unwarranted("it was not handed over")
            }
            (Mode::Drain, Side::Home, Kind::Pod) if deletes && is_final(before) => Some(Ok(())),
            (Mode::Drain, Side::Home, Kind::Pod) if deletes && !commit.removed => {
                let works =
                    before["spec"]["restartPolicy"] == "Never" && before["status"]["phase"] == "Running";
                if works && !order.force { unwarranted("its work was to be spared") } else { Some(Ok(())) }
            }
            (Mode::Drain, Side::Remote, Kind::Pod)
                if is_ours(config, before) && (order.force || is_final(before)) =>
            {
                Some(Ok(()))
            }
            (Mode::Drain, Side::Remote, Kind::Service) if is_ours(config, before) => Some(Ok(())),
            _ => None,
        }
    }

    /// Whether a change of this seat's is the operator's word that the remote is gone.
    pub fn abandons(&self, seat: Option<usize>) -> bool {
        seat == Some(OPERATOR) && self.order.as_ref().is_some_and(|order| order.mode == Mode::Abandon)
    }

    /// What is back is for the next run to find, which it can do only while there is a Node.
    pub fn restored(&mut self) {
        self.begun = false;
    }

    /// A create that its agent had given up for lost can land at any time. The next pass gives that twin away too.
    pub fn hands_over_late(&self, pod: &str, twin: &str) -> bool {
        self.is_handed(pod) && self.late.contains(twin)
    }

    pub fn is_handed(&self, pod: &str) -> bool {
        self.handed.contains(pod)
    }
}
