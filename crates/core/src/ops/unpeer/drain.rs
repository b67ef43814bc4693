//! `--drain`: the pods move home, and all that was made for them goes, except data.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::parts::delete;
use super::scene::{Pod, Scene};
use super::workloads::owner_of;
use super::{Preview, connect, count, network, places, removal};
use crate::admission::steering;
use crate::api::{Json, Key, Kind, Meta, Side, marks, selects};
use crate::model::{Class, OffloadPolicy, Reflection, liqo};
use crate::ops::plan::{Go, wait, write};
use crate::proof::Word;
use crate::spec::pinned_to;

fn is_awaited(scene: &Scene, pod: &Pod) -> bool {
    pod.class == Class::RunOnce && pod.record().is_some() && !scene.order.force
}

/// Why evicting this pod would end its workload.
fn hindrance(scene: &Scene, pod: &Pod) -> Go<Option<String>> {
    if scene.order.force || pod.meta.terminating || is_awaited(scene, pod) || pod.is_daemon() {
        return Ok(None);
    }
    let template = owner_of(scene, pod.object)?.map(|(_, owner)| &owner["spec"]["template"]["spec"]);
    let mounts_claim =
        pod.object["spec"]["volumes"].items().iter().any(|one| !one["persistentVolumeClaim"].is_null());
    let why = match template {
        _ if pod.controller.is_none() => "has no controller to make it again",
        _ if !pod.claims.is_empty() && mounts_claim => {
            "keeps its data on the remote, so it cannot start at home unless --bring-data moves that first"
        }
        Some(spec) if is_pinned_here(scene, spec)? => {
            "has a template that selects this node, so it cannot start elsewhere"
        }
        _ if is_steered_here(scene, &pod.meta.key)? => {
            "is in a namespace whose policy allows no other node that can take it; change that with `holdfast offload` or `unoffload`"
        }
        _ => return Ok(None),
    };
    Ok(Some(format!("pod {} {why}", pod.meta.key)))
}

/// Home's other virtual nodes that take new pods.
fn takers<'a>(scene: &Scene<'a>) -> Go<impl Iterator<Item = &'a Value>> {
    Ok(scene.other_nodes()?.filter(|node| node["spec"]["unschedulable"] != true))
}

fn is_pinned_here(scene: &Scene, spec: &Value) -> Go<bool> {
    let Some(named) = pinned_to(spec) else { return Ok(false) };
    let selector = json!({"matchLabels": spec["nodeSelector"]});
    let suits = |node: &Value| {
        named.as_ref().is_none_or(|named| named.contains(&node["metadata"]["name"]))
            && selects(&selector, &node["metadata"]["labels"])
    };
    Ok(!takers(scene)?.any(suits))
}

/// Whether another node goes on keeping the namespace's pods from home, and none can take them.
fn is_steered_here(scene: &Scene, pod: &Key) -> Go<bool> {
    let (labels, own) = (scene.labels_of(&pod.namespace)?, steering::label_key(&scene.config.node));
    let mut of_others = labels.entries().filter(|(key, _)| key.starts_with(marks::STEERED) && **key != own);
    if !of_others.any(|(_, value)| value == "remote") {
        return Ok(false);
    }
    let first = |kind| Ok(scene.at_home(kind, &pod.namespace)?.first());
    let of_liqo = first(Kind::NamespaceOffloading)?.map(liqo::read_policy);
    let policy = first(Kind::OffloadPolicy)?.and_then(OffloadPolicy::read).or(of_liqo);
    let terms = policy.map(|policy| policy.terms.unpack()).unwrap_or_default();
    let suits = |node: &Value| {
        let (metadata, terms) = (&node["metadata"], terms.items());
        !labels[steering::label_key(metadata["name"].text())].is_null()
            && (terms.is_empty() || terms.iter().any(|term| selects(term, &metadata["labels"])))
    };
    Ok(!takers(scene)?.any(suits))
}

fn spared_places<'s>(scene: &'s Scene) -> BTreeSet<&'s str> {
    let spared = scene.twins.iter().filter(|twin| scene.is_spared(twin));
    spared.map(|twin| &*twin.meta.key.namespace).collect()
}

pub fn plan(scene: &Scene, plan: &mut Preview) -> Go {
    let (awaited, evicted): (Vec<&Pod>, Vec<&Pod>) =
        scene.live_pods().partition(|pod| is_awaited(scene, pod));
    plan.steps.push("Cordon the node, and stop steering pods to it.".into());
    plan.steps.push(format!("Evict {}, within their disruption budgets.", count(evicted.len(), "pod")));
    plan.steps.extend(
        awaited.iter().map(|pod| format!("Wait for pod {} to finish; --force would evict it.", pod.meta.key)),
    );
    for pod in evicted {
        let Some(why) = hindrance(scene, pod)? else { continue };
        plan.obstacles.push(format!("{why}. Mend that, or pass --force to evict it all the same."));
    }
    if scene.reaches_remote() {
        plan.steps
            .push("On the remote, remove the copies, and the namespaces that hold nothing else.".into());
        if scene.confined {
            plan.leftovers.push(removal::remote_half(scene));
        } else {
            plan.steps.push("Remove the keeper, any relays and the agent's identity.".into());
            removal::plan_uninstall(scene, plan)?;
        }
        places::plan(scene, &spared_places(scene), plan)?;
        let claims =
            scene.ours(Kind::Claim)?.map(|claim| format!("on the remote, claim {}", Meta::read(claim).key));
        plan.leftovers.extend(claims.chain(scene.unsearched()?));
        for twin in scene.twins.iter().filter(|twin| scene.is_spared(twin)) {
            let key = &twin.meta.key;
            plan.leftovers.push(format!(
                "on the remote, the running orphan {key}, with its namespace and the copies there"
            ));
        }
    } else if scene.fleet().is_some() {
        plan.steps.push("Wait for the agent, which must be running, to terminate every machine.".into());
    } else {
        plan.cautions.push(
            "With no way to the remote, the drain needs a running agent, and copies stay there, Secrets among them."
                .into(),
        );
        removal::leave_to_owner(scene, plan);
    }
    plan.steps.push("At home, remove the agent, any gateways and the Node.".into());
    for volume in scene.volumes()? {
        plan.leftovers.push(format!("at home, claim {} and volume {}", volume.holder.0, volume.meta.key));
    }
    Ok(())
}

pub fn next(scene: &Scene, word: &Word) -> Go {
    removal::stop_steering(scene)?;
    let live: Vec<&Pod> = scene.live_pods().collect();
    // A pod that came after the agent let go has no twin and needs no agent, which by now may be uninstalled.
    let is_late = |pod: &&Pod| {
        scene.node.disconnected
            && pod.record().is_none()
            && !pod.started
            && scene.twins_of(pod).next().is_none()
    };
    let machines =
        scene.fleet().filter(|fleet| fleet.machines > 0 || !fleet.draining).map(|fleet| fleet.machines);
    let needs_agent = !live.iter().all(is_late) || machines.is_some();
    connect(scene, needs_agent)?;
    let stopped = live.iter().filter(|pod| !needs_agent && pod.meta.terminating);
    removal::remove_pods(word, stopped.copied())?;
    let (mut evictions, mut awaited) = (Vec::new(), Vec::new());
    for pod in live {
        match hindrance(scene, pod)? {
            Some(why) => awaited.push(format!("you: {why}")),
            None if pod.meta.terminating => awaited.push(format!("pod {} to stop", pod.meta.key)),
            None if is_awaited(scene, pod) => awaited.push(format!("pod {} to finish", pod.meta.key)),
            None => evictions.extend(removal::evict(word, pod)),
        }
    }
    write("evicting pods", evictions)?;
    wait(awaited)?;
    wait(machines.map(|left| {
        let left = count(left, "machine");
        format!("the agent to terminate {left}; `holdfast orphans` lists any that it holds")
    }))?;
    if scene.reaches_remote() {
        clean_remote(scene, word)?;
    }
    removal::remove_pods(word, scene.pods.iter().filter(|pod| pod.phase.is_final()))?;
    removal::remove_node(scene, word)
}

fn clean_remote(scene: &Scene, word: &Word) -> Go {
    let spent = || scene.twins.iter().filter(|twin| !scene.is_spared(twin));
    removal::release(scene, &spent().map(|twin| &**twin).collect::<Vec<_>>())?;
    write("removing the last twins", delete(word, Side::Remote, Kind::Pod, spent().map(|twin| twin.object)))?;
    wait(spent().map(|twin| format!("twin {} to stop", twin.meta.key)))?;

    if !scene.confined {
        network::remove_relays(scene, word)?;
    }
    let (spared, mut copies) = (spared_places(scene), scene.listed_copies()?);
    for kind in [Kind::Secret, Kind::ConfigMap].into_iter().chain(Reflection::usual()) {
        copies.extend(scene.ours(kind)?.map(|copy| (kind, copy)));
    }
    copies.extend(scene.templates()?.into_iter().map(|template| (Kind::PodTemplate, template)));
    copies.extend(scene.placeholders()?.map(|pod| (Kind::Pod, pod)));
    copies.retain(|(_, copy)| !spared.contains(copy["metadata"]["namespace"].text()));
    let requests = copies.into_iter().flat_map(|(kind, copy)| delete(word, Side::Remote, kind, [copy]));
    write("removing copies from the remote", requests)?;
    places::next(scene, word, &spared)?;
    if scene.confined { Ok(()) } else { removal::uninstall(scene, word, Side::Remote) }
}
