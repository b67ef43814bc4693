//! Gives a guest its pod's manifest and files, and keeps them current. What cannot be made any more stays as it is.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::files::{Makings, Sources};
use super::{manifest, mounts, policies};
use crate::api::{Json, Key, Kind, Phase, Query, Request, Side, Timestamp, fingerprint, short_hash};
use crate::engine::{Flow, Halt, Turn};
use crate::guest::protocol::{MANIFEST, Order, REGISTRIES, Report, Stamp, pod_of};
use crate::guest::volumes::{Files, is_sound};
use crate::model::fleet::OnFleet;
use crate::model::{HomePod, Supply, is_withheld};
use crate::naming::home_endpoints;
use crate::spec::Source;
use crate::supply::{copies, tokens};
use crate::translate::links;

/// Before the pod has a machine, this only says whether a delivery could be made.
pub fn decide(world: &OnFleet, turn: &mut Turn, key: &Key) -> Flow<Supply> {
    let needs = world.node.pods.last_known(key).into_iter().flat_map(|pod| &pod.needs);
    let needs = needs.filter(|need| need.source != Source::Tokens);
    let followed: Vec<Flow> =
        needs.map(|it| world.home.follow(it.source.kind(), &key.sibling(it.name.clone()))).collect();
    let pod = world.node.pods.get(key).known()?.filter(|pod| pod.is_placed() && !pod.meta.terminating);
    let Some(pod) = pod else {
        *turn.memo() = None;
        return Ok(Supply::Unused);
    };
    followed.into_iter().collect::<Flow>()?;
    // Whoever can edit a pod can edit its record, so the machine's own marks must agree.
    let entry = pod.twin_uid().and_then(|id| world.fleet.get(id));
    let entry = entry.filter(|entry| entry.marks().and_then(pod_of) == Some(&pod.meta.uid));
    // A guest starts its pod as soon as it has all of it.
    let has_started = entry.and_then(|entry| entry.report.as_ref()).is_some_and(|report| report.started);
    if !has_started && let Some(policy) = policies::restricting(world, pod)? {
        *turn.memo() = None;
        return Ok(Supply::Blocked(policies::refusal(&policy)));
    }
    if !has_started && let Some(why) = mounts::obstacle(world, pod)? {
        *turn.memo() = None;
        return Ok(Supply::Blocked(why));
    }
    let is_open = |report: &Report| {
        report.stop.is_none() && !report.status.as_ref().is_some_and(|s| Phase::read(s).is_final())
    };
    let guest = entry.and_then(|entry| entry.guest()).filter(|(_, report)| is_open(report));
    let held = guest.as_ref().map(|(_, report)| &report.held);
    let due: Vec<&str> = (held.into_iter().flatten())
        .filter(|(_, stamp)| {
            stamp.tokens.is_some_and(|(at, expires)| {
                !tokens::are_current(world, turn, Timestamp(at), Timestamp(expires))
            })
        })
        .map(|(name, _)| name.as_str())
        .collect();
    let basis = fingerprint(&(
        &pod.meta.uid,
        &pod.spec,
        &pod.passed_on,
        guest.as_ref().map(|(guest, _)| guest),
        held,
        &due,
    ));
    if let Some(known) = world.fleet.deliveries.get(key).filter(|_| *turn.memo() == Some(basis)) {
        return Ok(known.clone());
    }
    *turn.memo() = None;
    turn.based_on(&basis);
    let machine = match entry {
        Some(entry) => world.fleet.catalogue()?.named(&entry.machine.kind),
        None => None,
    };
    let (spec, passed_on, mut sources) = (pod.spec.unpack(), pod.passed_on.unpack(), sources(turn, pod)?);
    // The rest, such as tokens, must stay current for a pod that runs.
    let withheld = sources.extract_if(.., |_, object| is_withheld(object)).last();
    let refusal = withheld.map(|((source, name), _)| copies::refusal(source.kind(), &name));
    let makings = Makings { config: world.config, pod, spec, passed_on, sources, machine };

    let is_held = |name: &str, digest: &str| {
        held.is_none_or(|held| held.get(name).is_some_and(|stamp| stamp.digest == digest))
    };
    // The stamp of a part that holds no token, unless the guest has that part.
    let lacking = |name: &str, part: &Value| {
        Some(Stamp { digest: digest(part), tokens: None }).filter(|stamp| !is_held(name, &stamp.digest))
    };
    let manifest = manifest::of(&makings, entry.map_or("", |entry| entry.id()));
    let (mut volumes, mut obstacle, mut is_settled) =
        (BTreeMap::new(), refusal.or(manifest.clone().err()), true);
    let mut manifest = manifest.ok().and_then(|manifest| Some((lacking(MANIFEST, &manifest)?, manifest)));
    // No read may come after a token, since the decision goes on without one that is refused.
    if let Some(((_, manifest), (_, report))) = manifest.as_mut().zip(guest.as_ref()) {
        surround(world, turn, &makings, report, manifest)?;
    }
    for volume in makings.spec["volumes"].items().iter().filter(|volume| manifest::is_written(volume)) {
        let name = volume["name"].text();
        let made = makings.volume(volume, |projection| projection.to_string().into()).and_then(|files| {
            if is_sound(name, &files) {
                Ok(digest(&json!(files)))
            } else {
                Err(format!("the paths of volume {name:?} clash"))
            }
        });
        match made {
            Err(why) => obstacle = obstacle.or(Some(why)),
            Ok(digest) if is_held(name, &digest) && !due.contains(&name) => {}
            Ok(digest) => match with_tokens(world, turn, &makings, volume, digest) {
                Ok(part) => drop(volumes.insert(name.to_owned(), part)),
                // A deleted service account holds up no other volume.
                Err(Halt::Wait) => (obstacle, is_settled) = (obstacle.or(turn.trouble()), false),
                Err(send) => return Err(send),
            },
        }
    }
    if !makings.spec["imagePullSecrets"].items().is_empty() {
        let files = makings.registries();
        volumes.extend(lacking(REGISTRIES, &json!(files)).map(|stamp| (REGISTRIES.into(), (stamp, files))));
    }

    if let Some((guest, report)) = &guest {
        if manifest.is_some() || !volumes.is_empty() {
            let order =
                Order::Deliver { pod: pod.meta.uid.to_string(), after: report.delivered, manifest, volumes };
            return turn.write(Request::order(guest, &order), None);
        }
        if let Some(why) = obstacle.as_ref().filter(|_| report.started) {
            let message = format!("{why}; the pod keeps what it has");
            turn.warn(Kind::Pod, &pod.meta, "FailedMount", message);
        }
    }
    *turn.memo() = is_settled.then_some(basis);
    Ok(obstacle.map_or(Supply::Ready, Supply::Blocked))
}

fn digest(part: &Value) -> String {
    short_hash(&part.to_string())
}

fn sources(turn: &mut Turn, pod: &HomePod) -> Flow<Sources> {
    let mut sources = BTreeMap::new();
    for need in pod.needs.iter().filter(|need| need.source != Source::Tokens) {
        let key = pod.meta.key.sibling(need.name.clone());
        let found = turn.read(Request::get(Side::Home, need.source.kind(), &key))?;
        sources.extend(found.map(|object| ((need.source, need.name.clone()), object)));
    }
    Ok(sources)
}

fn with_tokens(
    world: &OnFleet,
    turn: &mut Turn,
    makings: &Makings,
    volume: &Value,
    digest: String,
) -> Flow<(Stamp, Files)> {
    let (now, mut minted) = (world.time(turn), Vec::new());
    for projection in
        volume["projected"]["sources"].items().iter().filter_map(|part| part.get("serviceAccountToken"))
    {
        minted.push(tokens::mint(turn, makings.pod, &makings.spec, projection, now)?);
    }
    let tokens = minted.iter().map(|(_, expires)| (now.0, expires.0)).min();
    let mut minted = minted.into_iter().map(|(token, _)| token.into_bytes());
    let files = makings.volume(volume, |_| minted.next().unwrap_or_default()).unwrap_or_default();
    Ok((Stamp { digest, tokens }, files))
}

/// Adds what changes without the pod or its sources changing, and so is no reason for a new delivery.
fn surround(
    world: &OnFleet,
    turn: &mut Turn,
    makings: &Makings,
    report: &Report,
    manifest: &mut Value,
) -> Flow {
    let (config, pod) = (world.config, makings.pod);
    let api = turn.read(Request::get(Side::Home, Kind::Service, &home_endpoints()))?.unwrap_or_default();
    let own = match makings.spec["enableServiceLinks"] == false {
        true => Arc::default(),
        false => {
            turn.fetch(Request::list(Side::Home, Kind::Service, &pod.meta.key.namespace, Query::default()))?
        }
    };
    let dns = match config.network.dns {
        None => {
            let service =
                turn.read(Request::get(Side::Home, Kind::Service, &Key::new("kube-system", "kube-dns")))?;
            service.and_then(|service| service["spec"]["clusterIP"].text().parse().ok())
        }
        given => given,
    };
    let others = own["items"].items().iter().filter(|service| service["metadata"]["name"] != "kubernetes");
    manifest::surround(config, manifest, &links::of_home([&*api].into_iter().chain(others)), dns);
    // A remade twin gets the time that is left.
    if let Some(seconds) =
        makings.spec["activeDeadlineSeconds"].as_u64().filter(|_| pod.record().is_some_and(|r| r.losses > 0))
    {
        let start = |status: &Value| Timestamp::parse(&status["startTime"]);
        let own = report.status.as_ref().and_then(start).unwrap_or(world.time(turn));
        let used = start(&pod.status.unpack()).map_or(0, |first| (own - first).as_secs());
        manifest.slot("spec").set("activeDeadlineSeconds", seconds.saturating_sub(used).max(1));
    }
    Ok(())
}
