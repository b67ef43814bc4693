//! What `holdfast unpeer` may do beyond an agent, and what it must have achieved when it ends.

use std::collections::BTreeSet;

use holdfast_core::api::{Kind, Side};
use holdfast_core::object::Key;
use holdfast_core::unpeer::{Mode, Unpeering};
use holdfast_core::{Config, marks};
use serde_json::Value;

use crate::promises::{Promise, is_daemon, is_final, is_gated, is_ours, is_terminating, pod_of, uid};
use crate::server::Commit;
use crate::stage::{NODE, OPERATOR, Stage};

#[derive(Clone, Default, Hash)]
pub struct UnpeeringFacts {
    pub order: Option<Unpeering>,
    /// The home pods, by UID, that have been marked as handed over.
    handed: BTreeSet<String>,
    /// What an agent or the keeper has made, adopted or first recorded since the Node was disconnected. Such a
    /// request was under way, or came from a process that had not heard yet.
    late: BTreeSet<String>,
    disconnected: bool,
    /// Whether the command has found a Node, and so has something to answer for.
    begun: bool,
    /// The remote namespaces that have ever had a claim.
    held_data: BTreeSet<String>,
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
        let has_record = |pod: &Value| !pod["metadata"]["annotations"][marks::RECORD].is_null();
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
            (_, Side::Home, Kind::Node) | (Mode::Drain | Mode::Handover, Side::Home, Kind::Offloading) => {
                Some(Ok(()))
            }
            (Mode::Handover, Side::Remote, Kind::Pod) if deletes && !is_gated(before) => {
                unwarranted("it was to be handed over")
            }
            (Mode::Handover, Side::Remote, Kind::Service)
                if before["metadata"]["annotations"][marks::HOME_NAME]
                    == holdfast_core::reflection::BRIDGE =>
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

    pub fn is_handed(&self, pod: &str) -> bool {
        self.handed.contains(pod)
    }
}

/// Checks an unpeering that has just ended well.
pub fn check(stage: &Stage, mode: Mode) -> Result<(), String> {
    let (node, facts) = (stage.home.get(Kind::Node, &Key::global(NODE)), &stage.truth.unpeering);
    if mode == Mode::Keep {
        let idle = node.is_some_and(|node| !node["metadata"]["annotations"][marks::DISCONNECTED].is_null());
        return if idle || !facts.begun { Ok(()) } else { Err("the Node was not kept".into()) };
    }
    let is_late = |object: &Value| facts.late.contains(uid(object));
    if !facts.begun {
        return Ok(());
    }
    if node.is_some_and(|node| !is_late(node)) {
        return Err("the Node is left over".into());
    }
    let had_twin = |pod: &Value| !pod["metadata"]["annotations"][marks::RECORD].is_null() && !is_late(pod);
    if let Some((key, _)) = stage.home.all(Kind::Pod).find(|(_, pod)| had_twin(pod)) {
        return Err(format!("pod {key} is left over"));
    }

    let may_stay = |kind: Kind, key: &Key, object: &Value| match (mode, kind) {
        _ if is_late(object) || facts.late.contains(&*key.name) => true,
        (Mode::Abandon, _) | (Mode::Drain, Kind::Claim) => true,
        (Mode::Drain, Kind::Pod) => !stage.home.all(Kind::Pod).any(|(_, pod)| uid(pod) == pod_of(object)),
        (Mode::Drain, Kind::Namespace) if facts.held_data.contains(&*key.name) => true,
        (Mode::Drain, Kind::Namespace) => stage.truth.had_orphan_in(&key.name),
        (Mode::Drain, _) => stage.truth.had_orphan_in(&key.namespace),
        _ => false,
    };
    let mut left = stage
        .remote
        .objects
        .iter()
        .filter(|((kind, key), object)| is_ours(&stage.config, object) && !may_stay(*kind, key, object));
    left.next().map_or(Ok(()), |((kind, key), _)| Err(format!("{} {key} is left over", kind.name())))
}
