//! Taking the pod network down, and leaving a name server to the pods that go on running.

use serde_json::Value;

use super::Preview;
use super::parts::{delete, installed};
use super::scene::Scene;
use crate::api::{Json, Key, Kind, Meta, Query, Side, Timestamp, label, marks};
use crate::model::{Mode, is_available};
use crate::naming::installed::{COMPONENT, remote_namespace};
use crate::naming::{DNS_SERVICE, installed};
use crate::ops::peering::forwarder;
use crate::ops::plan::{Go, wait, write};
use crate::proof::{Proof, UNDRAINED, Word};

fn parts<'a>(scene: &Scene<'a>, side: Side, kind: Kind, component: &str) -> Go<Vec<&'a Value>> {
    let is_it = |object: &&Value| object["metadata"]["labels"][COMPONENT] == component;
    Ok(installed(scene, side, kind)?.iter().filter(is_it).collect())
}

fn on_remote<'a>(scene: &Scene<'a>, kind: Kind, name: &str) -> Go<&'a Value> {
    let key = Key::new(remote_namespace(&scene.config), name);
    let is_there = installed(scene, Side::Remote, kind)?.iter().any(|object| Meta::read(object).key == key);
    if is_there { scene.seen.get(Side::Remote, kind, &key) } else { Ok(&Value::Null) }
}

/// Whether a pod that stays has the chart's Service for its name server.
pub fn is_dns_used(scene: &Scene) -> Go<bool> {
    let Some(address) = on_remote(scene, Kind::Service, DNS_SERVICE)?["spec"].get("clusterIP") else {
        return Ok(false);
    };
    let given = scene.given()?;
    let staying = scene.twins.iter().filter(|twin| scene.order.mode != Mode::Drain || scene.is_spared(twin));
    let asks = |pod: &Value| pod["spec"]["dnsConfig"]["nameservers"].items().contains(address);
    // The keeper may make a twin again.
    Ok(scene.order.mode == Mode::Keep || staying.map(|twin| twin.object).chain(given).any(asks))
}

pub fn plan(scene: &Scene, plan: &mut Preview) -> Go {
    if installed(scene, Side::Home, Kind::DaemonSet)?.is_empty() {
        return Ok(());
    }
    let (mode, has_way) = (scene.order.mode, scene.reaches_remote() && !scene.confined);
    if matches!(mode, Mode::Keep | Mode::Handover) {
        let caution = "The pod network goes, so pods on one side no longer reach those on the other.";
        plan.cautions.push(caution.into());
    }
    if mode == Mode::Keep && has_way {
        plan.steps.push(
            "Leave `holdfast dns` in the relays' place, so that the twins go on resolving names.".into(),
        );
    } else if mode != Mode::Drain && !has_way {
        plan.cautions.push(
            "The relays stay on the remote, where they go on answering the twins' questions for names."
                .into(),
        );
    }
    Ok(())
}

/// A kubelet keeps to the grace period of a pod's first delete, so that must be ours and not the garbage collector's.
/// With no account, the controller can make no new pod meanwhile. Returns the pods that are stopping.
fn stop<'a>(scene: &Scene<'a>, word: &Word, side: Side, controller: &Value, doing: &str) -> Go<&'a [Value]> {
    let (namespace, component) = (Meta::read(controller).key.namespace, label(controller, COMPONENT));
    let accounts = parts(scene, side, Kind::ServiceAccount, component)?;
    write(doing, delete(word, side, Kind::ServiceAccount, accounts))?;
    let its = Query::default()
        .label(marks::PEERING, &installed::label(&scene.config, side))
        .label(COMPONENT, &component.into());
    let pods = scene.seen.list_in(side, Kind::Pod, &namespace, its.metadata())?;
    let slow = pods.iter().filter(|pod| {
        pod["metadata"]["deletionGracePeriodSeconds"].as_u64().is_none_or(|grace| grace > UNDRAINED)
    });
    let proofs = slow.filter_map(|pod| Proof::unpeered(word, side, Kind::Pod, pod));
    write(doing, proofs.map(|proof| proof.delete(Some(UNDRAINED))))?;
    Ok(pods)
}

/// A gateway's routes, rules and devices end with its process.
pub fn remove_gateways(scene: &Scene, word: &Word) -> Go {
    const DOING: &str = "removing the gateways";
    let sets = parts(scene, Side::Home, Kind::DaemonSet, "gateway")?;
    for set in &sets {
        stop(scene, word, Side::Home, set, DOING)?;
    }
    write(DOING, delete(word, Side::Home, Kind::DaemonSet, sets))
}

/// Goes on once no relay answers for names, and no Service leads to one.
pub fn remove_relays(scene: &Scene, word: &Word) -> Go {
    const DOING: &str = "removing the relays";
    let relays = on_remote(scene, Kind::Deployment, "relay")?;
    if !relays.is_null() {
        let is_used = is_dns_used(scene)?;
        if is_used {
            let server = on_remote(scene, Kind::Deployment, DNS_SERVICE)?;
            let start = server.is_null().then(|| forwarder::in_place_of(relays));
            write("starting a name server for the pods that stay", start)?;
            let is_gap = is_available(relays) && !is_available(server);
            wait(is_gap.then(|| format!("Deployment {} on the remote to be ready", Meta::read(server).key)))?;
        }
        // One on a node that is down never confirms it.
        let is_due = |pod: &&Value| {
            Timestamp::parse(&pod["metadata"]["deletionTimestamp"])
                .is_some_and(|end| scene.seen.time(Side::Home) <= end)
        };
        let stopping =
            stop(scene, word, Side::Remote, relays, DOING)?.iter().filter(|pod| is_used && is_due(pod));
        wait(stopping.map(|_| "the relays to stop".into()).take(1))?;
        write(DOING, delete(word, Side::Remote, Kind::Deployment, [relays]))?;
    }
    // They have the relays' account, which has gone.
    let capturers = parts(scene, Side::Remote, Kind::DaemonSet, "capture")?;
    for set in &capturers {
        stop(scene, word, Side::Remote, set, DOING)?;
    }
    let mut requests = delete(word, Side::Remote, Kind::DaemonSet, capturers);
    for (kind, mark) in [(Kind::EndpointSlice, marks::RELAY), (Kind::Service, marks::STAND_IN)] {
        let all = installed(scene, Side::Remote, kind)?;
        let made = all.iter().filter(|one| !one["metadata"]["labels"][mark].is_null());
        requests.extend(delete(word, Side::Remote, kind, made));
    }
    write("removing what the relays have made", requests)
}

/// Takes out of a NetworkPolicy's copy the rules that let in what gateways have judged. That for names stays.
pub fn shut_relays_out(scene: &Scene, spec: &mut Value) {
    let is_relays = |peers: &Value| matches!(peers.items(), [peer] if peer["podSelector"]["matchLabels"][marks::RESOLVER] == *scene.config.node);
    spec.retain("ingress", |rule| !is_relays(&rule["from"]));
    spec.retain("egress", |rule| !is_relays(&rule["to"]) || rule["ports"][0]["endPort"].is_null());
}
