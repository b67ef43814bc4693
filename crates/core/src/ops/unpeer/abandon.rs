//! `--abandon`: the operator's word that the remote is gone for good.

use super::scene::Scene;
use super::{Preview, connect, count, removal};
use crate::api::{Record, Side, holds, marks};
use crate::model::Class;
use crate::ops::plan::{Go, write};
use crate::pod::Status;
use crate::proof::Word;

pub fn plan(scene: &Scene, plan: &mut Preview) -> Go {
    let is_up = ["Ready", marks::REMOTE_REACHABLE].iter().all(|kind| holds(&scene.node.whole, kind));
    if is_up && !scene.node.disconnected && !scene.order.force {
        plan.obstacles.push("The agent last saw the remote answer, so twins may still run. Choose another mode, or pass --force.".into());
    }
    let pods = || scene.pods.iter().filter(|pod| !pod.is_idle_daemon());
    plan.steps.extend([
        "Cordon the node, and stop steering pods to it.".into(),
        format!(
            "Fail and remove {} with no proof that their twins are gone. Their owners replace them.",
            count(pods().count(), "pod")
        ),
        "At home, remove the agent, any gateways and the Node. Nothing is sent to the remote.".into(),
    ]);
    let unique = scene.live_pods().filter(|pod| pod.class != Class::Movable);
    plan.cautions.extend(
        unique.map(|pod| format!("If its twin still runs, the work of pod {} will run twice.", pod.meta.key)),
    );
    let twins = pods().filter_map(|pod| pod.record()).map(Record::place);
    plan.leftovers.extend(twins.map(|place| format!("on the remote, twin {place} and its copies")));
    for volume in scene.volumes()? {
        plan.leftovers.push(format!(
            "on the remote, claim {}; at home, its claim {} and volume {}",
            volume.place, volume.holder.0, volume.meta.key
        ));
    }
    removal::leave_to_owner(scene, plan);
    Ok(())
}

pub fn next(scene: &Scene, word: &Word) -> Go {
    removal::stop_steering(scene)?;
    connect(scene, false)?;
    // A Job replaces a pod only once that has a final phase.
    let verdicts = scene.live_pods().filter_map(|pod| {
        let mut status = Status::of(pod, scene.seen.time(Side::Home));
        status.disrupt(("RemoteAbandoned", "the operator has given the remote up"));
        status.request(None)
    });
    write("failing pods", verdicts)?;
    removal::remove_pods(word, scene.pods.iter().filter(|pod| !pod.is_idle_daemon()))?;
    removal::remove_node(scene, word)
}
