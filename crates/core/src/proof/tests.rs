//! Plays the cases of `cases.yaml`, whose head says how they are written.

use std::cell::Cell;

use serde_json::{Value, json};

use super::*;
use crate::api::{Key, Resource};
use crate::config::{Driver, Settings};
use crate::engine::tests::settle;
use crate::engine::{Cache, Cached, Changes, LinkState, Reach, Update, Via, Watcher};
use crate::model::fleet::{Fleet, OnFleet};
use crate::model::*;
use crate::spec::Source;

fn fill<T: Cached>(cache: &mut Cache<T>, object: Option<T>) {
    let changes = &mut Changes::default();
    object.map(|object| cache.put(object.meta().key.clone(), Some(object.into()), changes));
    cache.trust(true, changes);
}

/// What a consistent read finds.
fn answer(case: &Value, request: &Request) -> Option<Value> {
    if *request == Request::identify(request.side, "") {
        return Some(json!({"items": [{"metadata": {"uid": case["ids"][request.side.to_string()]}}]}));
    }
    let side = &case[request.side.to_string()];
    let found =
        side.get(&*request.key.name).or(side.get(request.kind.name())).filter(|found| !found.is_null());
    let Verb::List(query) = &request.verb else { return found.cloned() };
    let matches = |object: &&Value| {
        query
            .field
            .iter()
            .all(|(path, wanted)| path.split('.').fold(*object, |at, step| &at[step]) == &**wanted)
    };
    Some(json!({"metadata": {"resourceVersion": "9"}, "items": found.filter(matches).as_slice()}))
}

fn verdict(name: &str, case: &Value, world: &OnFleet, turn: &mut Turn) -> Flow<String> {
    let (pod, config) = (&HomePod::read(&case["pod"]), world.config);
    let [twin, other] = ["twin", "other"].map(|it| Twin::read(&case[it]).unwrap_or_default());
    let (entry, object) = (world.fleet.get("t").unwrap(), &case["copy"]);
    let id = CopyId { source: Source::Secret, home: Key::new("shop", "s"), place: "shop".into() };
    let copy = Copy::read(id.source, object).unwrap();
    let found = |survey: Survey| {
        Ok(format!("{} twins{}", survey.twins.len(), if survey.estranged { ", estranged" } else { "" }))
    };
    let survey = |turn: &mut Turn| Survey::of_pods(world, turn, pod, &Key::new("shop", "web"));
    let widget = Resource {
        group: "a.io".into(),
        version: "v1".into(),
        resource: "widgets".into(),
        kind: "Widget".into(),
    };
    let reflection = ReflectionId { kind: Kind::Service, home: id.home.clone(), place: id.place.clone() };
    let slice = Remnant { meta: &copy.meta, relay: Key::new("shop", "web") };
    let placeholder = || Placeholder::read(&case["placeholder"]).unwrap();
    let proof = match name {
        "home_pod_terminating" => Proof::home_pod_terminating(pod, &twin).filter(Proof::is_lasting),
        "home_pod_finished" => Proof::home_pod_finished(pod, &twin),
        "twin_ended" => Proof::twin_ended(pod, &twin).filter(|proof| !proof.is_lasting()),
        "superseded" => Proof::superseded(pod, &twin, &other),
        "orphaned" => match HomeAbsence::confirm(world, turn, &twin)? {
            Some(absence) => Proof::orphaned(world, turn, &twin, &absence)?,
            None => None,
        },
        "twin_gone" => Proof::twin_gone(pod, &survey(turn)?),
        "out_of_service" => Proof::out_of_service(world, turn, pod)?,
        "failover" => Proof::failover(world, turn.now, pod, "failover:30s".parse().unwrap()),
        "spent" => Proof::spent(turn, &Template::read(object).unwrap()),
        "unused" => Some(Proof::unused(world, turn, &id, &copy)?),
        "outdated" => {
            Proof::outdated(world, turn, &copy, &case["remote"]["Secret"], &case["home"]["Secret"])?
        }
        "unlisted" => Proof::unlisted(
            config,
            if object["kind"] == "Widget" { widget.into_kind() } else { Kind::Secret },
            object,
        ),
        "withdrawn" => Some(Proof::withdrawn(
            world,
            turn,
            &reflection,
            &Reflected::read(Kind::Service, object).unwrap(),
        )?),
        "claim_deleted" => Proof::claim_deleted(world, turn, &Volume::read(&case["volume"]).unwrap())?,
        "relay_left" => Proof::relay_left(turn, &slice)?,
        "own_slice" => Proof::own_slice(&pod.meta.key, &slice),
        "obsolete" => {
            Proof::obsolete(turn, &StandIn { meta: &copy.meta, is_obsolete: case["obsolete"] == true })
        }
        "room_unwanted" => Proof::room_unwanted(&placeholder()).filter(Proof::is_lasting),
        "room_taken" => Proof::room_taken(&placeholder(), pod).filter(Proof::is_lasting),
        "surplus" => Proof::surplus(world, turn, entry)?,
        "logs_kept" => Proof::logs_kept(world, turn, pod, &twin),
        "spoilt" => Proof::spoilt(pod, &twin, entry),
        "machine_spent" => Proof::machine_spent(world, turn, entry)?,
        "drifted" => Proof::drifted(turn, pod)?,
        "preempted" | "would_make_room" => {
            let remainder = &Placeholder::read(&case["remainder"]).unwrap();
            let by = Preemption { remainder, pod: &HomePod::read(&case["preemptor"]), twin: &other };
            if name == "would_make_room" {
                return Ok(by.would_make_room(world, turn)?.to_string());
            }
            Proof::preempted(turn, &by, pod, &twin)?
        }
        "covers" => return Ok(survey(turn)?.covers(&other).to_string()),
        "of_list" => {
            let list = Request::list(Side::Remote, Kind::Pod, "", Query::default());
            return found(Survey::of_list(world, turn, pod, list, Twin::read)?);
        }
        "of_pods" => return found(survey(turn)?),
        "of_machines" => return found(Survey::of_machines(world, turn, pod)?),
        _ => panic!("there is no proof {name}"),
    };
    Ok(proof.map_or("no".into(), |proof| format!("{:?}", proof.reason)))
}

fn play(name: &str, case: &Value) -> String {
    let layout = case["layout"].as_str().unwrap_or("same").parse().unwrap();
    let (config, changes) = (Config { layout, ..Config::new("v", "h") }, &mut Changes::default());
    let (home, mut node) = (Home::new(&config, Watcher::new(Side::Home, None)), VirtualNode::default());
    let mut remote = Remote::new(
        Watcher::new(Side::Remote, None),
        Reach::confined_if(case["confined"] == true),
        Reach::Nothing,
    );
    let is_cached = |what: &str| !case["uncached"].items().contains(&what.into());
    node.file_node(Update::Present(Via::List, &case["node"].clone().into()), changes);
    node.file_node(Update::Synced(&"".into(), 1), changes);
    node.pods.follow_pools(Update::Synced(&"".into(), 1), None, changes);
    fill(&mut node.pods, is_cached("pod").then(|| HomePod::read(&case["pod"])));
    fill(&mut remote.twins, Twin::read(&case["twin"]).filter(|_| is_cached("twin")));
    let down = LinkState::Down { since: Instant(0), why: "".into() };
    remote.watcher.link.state = if case["cut"] == true { down } else { LinkState::Up };
    remote.watcher.link.id = Some("r".into());
    let world = World { config: &config, home: &home, node: &node, remote: &remote };
    let world = OnFleet { world, fleet: &Fleet::holding(case), settings: &Settings::new(Driver::Local) };
    let seconds = case["seconds"].as_u64().unwrap_or(0);
    let asked = Cell::new("");
    let answer = |read: &Request| {
        (read.kind == Kind::Guest).then(|| asked.set(", by asking its guest"));
        answer(case, read)
    };
    settle(seconds, answer, |turn| verdict(name, case, &world, turn)).unwrap_or("waits".into()) + asked.get()
}

#[test]
fn a_proof_needs_every_part_of_its_evidence() {
    let (file, mut wrong) =
        (serde_saphyr::from_str::<Value>(include_str!("cases.yaml")).unwrap(), Vec::new());
    for (name, rows) in file["proofs"].entries() {
        for (number, row) in rows.items().iter().enumerate() {
            let mut case = file["usual"].clone();
            let changes = rows[0].items()[1..].iter().chain(&row.items()[1..]);
            changes.for_each(|change| json_patch::merge(&mut case, change));
            for pod in ["/pod", "/home/Pod"] {
                let Some(pod) = case.pointer_mut(pod) else { continue };
                let record = pod.remove("record").to_string();
                pod.slot("metadata").slot("annotations").set(marks::RECORD, record);
            }
            let got = play(name, &case);
            wrong.extend((row[0] != got).then(|| format!("{name}, row {number}: {got}, not {}", row[0])));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn only_a_whole_list_is_a_census() {
    let lists =
        [json!({"resourceVersion": "1"}), json!({"resourceVersion": "1", "continue": "more"}), json!({})];
    assert_eq!(
        lists.map(|metadata| Census::read(&json!({"metadata": metadata})).is_some()),
        [true, false, false]
    );
}

#[test]
fn a_disrupted_pod_keeps_its_name_until_its_twin_has_gone() {
    let sent = [0, 30].map(|grace| {
        let pod = HomePod::read(&json!({"spec": {"terminationGracePeriodSeconds": grace}}));
        let Verb::Delete(deletion) = Proof::disrupted(&pod, Reason::Failover).delete(None).verb else {
            panic!()
        };
        deletion.options()["gracePeriodSeconds"].as_u64()
    });
    assert_eq!(sent, [Some(1), None]);
}
