//! `holdfast unpeer`: separates a node from its remote.

mod abandon;
mod budgets;
mod drain;
mod handover;
mod network;
mod parts;
mod places;
mod policies;
mod removal;
mod scalers;
mod scene;
mod schedules;
mod successors;
mod workloads;

use std::sync::Arc;

use scene::Scene;
use serde_json::{Value, json};

use super::plan::{Go, Plan, Seen, Step, merge, wait, write};
use crate::api::{Json, Key, Kind, Query, Request, Side, Timestamp, annotation, marks};
use crate::model::Mode;
use crate::node::lease;
use crate::proof::Word;

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// What the operator is shown before anything is changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Preview {
    pub steps: Vec<String>,
    pub cautions: Vec<String>,
    /// While there is one, nothing is begun.
    pub obstacles: Vec<String>,
    /// What stays behind, for the operator to remove.
    pub leftovers: Vec<String>,
}

#[derive(Clone, Debug, Hash)]
pub struct Unpeering {
    pub node: Arc<str>,
    pub mode: Mode,
    /// Whether the operator accepts the loss of pods that the mode would otherwise spare.
    pub force: bool,
    /// Whether the operator has credentials for the remote.
    pub has_remote: bool,
}

impl Unpeering {
    /// Nothing if there is no such Node.
    pub fn preview(&self, seen: &Seen) -> Go<Option<Preview>> {
        let Some(scene) = Scene::survey(self, seen)? else { return Ok(None) };
        let mut plan = Preview::default();
        match self.mode {
            Mode::Drain => drain::plan(&scene, &mut plan)?,
            Mode::Keep => plan_keep(&scene, &mut plan),
            Mode::Handover => handover::plan(&scene, &mut plan)?,
            Mode::Abandon => abandon::plan(&scene, &mut plan)?,
        }
        network::plan(&scene, &mut plan)?;
        removal::plan_shared_agent(&scene, &mut plan)?;
        if !removal::is_installed(&scene)? {
            plan.cautions.push(match self.mode {
                Mode::Keep => "An agent that was started by hand goes idle; you can then stop it.".into(),
                _ => "An agent that was started by hand exits. If anything starts it again, it registers the node anew.".into(),
            });
        }
        Ok(Some(plan))
    }

    /// A Node for a peering that was installed and never came up, so that it can be unpeered like any other.
    pub fn placeholder(&self, remote_id: Option<&str>) -> Request {
        let mut annotations =
            json!({marks::UNPEERING: self.mode.name(), marks::DISCONNECTED: "true", marks::CORDONED: "true"});
        annotations.set(marks::REMOTE_ID, remote_id);
        let spec = json!({"providerID": crate::naming::provider_id(&self.node), "unschedulable": true});
        let node = json!({"metadata": {"labels": {marks::NODE: self.node}, "annotations": annotations}, "spec": spec});
        Request::create(Side::Home, Kind::Node, &Key::global(self.node.clone()), node)
    }

    /// An Event that outlasts the Node.
    pub fn trace(&self, now: Timestamp) -> Request {
        let event = json!({
            "metadata": {"generateName": "holdfast-unpeer-", "labels": {marks::UNPEERING: self.node}},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": self.node, "uid": self.node},
            "type": "Normal", "reason": "Unpeering", "message": format!("an operator has run `holdfast unpeer --{}`", self.mode.name()),
            "source": {"component": "holdfast"}, "firstTimestamp": now.json(), "lastTimestamp": now.json(), "count": 1,
        });
        Request::create(Side::Home, Kind::Event, &Key::new("default", ""), event)
    }

    pub fn find_trace(&self) -> Request {
        let own = Query::default().label(marks::UNPEERING, &self.node);
        Request::list(Side::Home, Kind::Event, "default", own)
    }
}

impl Plan for Unpeering {
    type Outcome = ();

    fn next(&mut self, seen: &Seen) -> Go {
        let Some(scene) = Scene::survey(self, seen)? else { return Ok(()) };
        let word = cordon(&scene)?;
        match self.mode {
            Mode::Drain => drain::next(&scene, &word),
            Mode::Keep => connect(&scene, false).and_then(|()| removal::revoke(&scene, &word)),
            Mode::Handover => handover::next(&scene, &word),
            Mode::Abandon => abandon::next(&scene, &word),
        }
    }
}

fn plan_keep(scene: &Scene, plan: &mut Preview) {
    let live = scene.pods.iter().filter(|pod| !pod.phase.is_final() && pod.record().is_some()).count();
    plan.steps.extend([
        "Cordon the node, stop its agent and take away that agent's credential.".into(),
        format!("Leave {} running on the remote, and the Node and its pods at home.", count(live, "twin")),
    ]);
    plan.cautions.extend([
        "Within a minute the Node turns NotReady and its pods unready. None is evicted or replaced.".into(),
        "Deletes and edits wait, and tokens and copies are not refreshed, until you peer again.".into(),
    ]);
    if scene.fleet().is_some() {
        plan.cautions.push("The machines keep running, warm ones too, and are paid for.".into());
    } else if !scene.order.has_remote {
        plan.cautions.push(
            "With no --remote-kubeconfig, a copy of the credential stays valid until it expires.".into(),
        );
    }
}

/// Cordons the Node and puts the mode on it, which tells every agent to take no new pod.
fn cordon(scene: &Scene) -> Go<Word> {
    let (node, mode) = (&scene.node, scene.order.mode);
    let cordoned = node.whole["spec"]["unschedulable"] == true;
    if let Some(word) = Word::borne_by(node, &scene.config, mode) {
        // An agent would do this too, but may be told to keep off before it has.
        let taint = crate::node::pool::cordon();
        let taints = |node: &Value| node["spec"]["taints"].items().to_vec();
        let open = scene
            .seen
            .pool_nodes(&scene.config.node)?
            .into_iter()
            .filter(|node| !taints(node).contains(&taint));
        let close = |node: &Value| {
            let taints = [taints(node), vec![taint.clone()]].concat();
            merge(Side::Home, Kind::PoolNode, node, json!({"spec": {"taints": taints}}))
        };
        return write("cordoning the node", open.map(close)).map(|()| word);
    }
    let mut annotations = json!({marks::UNPEERING: mode.name()});
    annotations.set(marks::CORDONED, (!cordoned).then_some("true"));
    let patch = json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": true}});
    Err(Step::Write("cordoning the node".into(), vec![merge(Side::Home, Kind::Node, &node.whole, patch)]))
}

/// Lets agents serve the node, or tells them to keep off.
fn connect(scene: &Scene, connected: bool) -> Go {
    let value = (!connected).then_some("true");
    let mark = Request::annotate(Side::Home, Kind::Node, &scene.node.meta, marks::DISCONNECTED, value);
    let doing = if connected { "letting the agent serve again" } else { "disconnecting the agent" };
    write(doing, (scene.node.disconnected == connected).then_some(mark))?;
    // An agent that has not heard yet would undo what follows. One that has gives its Lease up.
    let lease =
        scene.seen.get(Side::Home, Kind::Lease, &Key::new(lease::NAMESPACE, scene.order.node.clone()))?;
    let is_held = lease::leader(lease, scene.seen.time(Side::Home)).is_some();
    wait((is_held && !connected).then(|| "the agent to let go".into()))
}

/// Whether this Node's agent has ever reached a remote cluster.
pub fn may_have_copies(node: &Value) -> bool {
    !annotation(node, marks::REMOTE_ID).is_empty() && crate::model::fleet::Summary::of(node).is_none()
}

/// Whether a drain has come so far that it may have removed the agent's credential.
pub fn is_past_remote(node: &Value) -> bool {
    annotation(node, marks::UNPEERING) == Mode::Drain.name()
        && !annotation(node, marks::DISCONNECTED).is_empty()
}
