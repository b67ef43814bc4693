//! Plays the scenarios of `life_cycle.yaml`, whose head says how they are written.

use holdfast_core::api::{Failure, Json, Key, Kind, Side, WatchEvent, marks};
use holdfast_core::config::{AllowList, Layout, Relayed, Routes};
use holdfast_core::network::Ipv4Net;
use holdfast_sim::Stage;
use holdfast_sim::acts::Act;
use holdfast_sim::names::{NODE, at_home};
use holdfast_sim::server::Guarded;
use serde_json::{Value, json};

use crate::scripted::{PLAIN, pass, run_agent};

/// The lists of a status, and the field that names each item.
const LISTS: [(&str, &str); 4] = [
    ("conditions", "type"),
    ("containerStatuses", "name"),
    ("initContainerStatuses", "name"),
    ("ephemeralContainerStatuses", "name"),
];

fn keyed(object: &Value) -> Value {
    let mut keyed = object.clone();
    for (list, name) in LISTS.into_iter().filter(|(list, _)| !object["status"][list].is_null()) {
        keyed["status"][list] =
            object["status"][list].items().iter().map(|it| (it[name].text(), it.clone())).collect();
    }
    keyed.set(
        "record",
        serde_json::from_str::<Value>(object["metadata"]["annotations"][marks::RECORD].text()).ok(),
    );
    keyed
}

fn edit(object: &mut Value, patch: &Value) {
    *object = keyed(object);
    json_patch::merge(object, patch);
    for (list, name) in LISTS {
        let items = object.slot("status").remove(list);
        let named = items.entries().map(|(key, item)| {
            item.entries().map(|(k, v)| (&**k, v.clone())).chain([(name, json!(key))]).collect()
        });
        object.slot("status").append(list, named);
    }
    let record = Some(object.remove("record")).filter(|record| !record.is_null());
    object.slot("metadata").slot("annotations").set(marks::RECORD, record.map(|record| record.to_string()));
}

/// The path of the first thing that differs. A text need only be contained.
fn difference(found: &Value, wanted: &Value) -> Option<String> {
    match (found, wanted) {
        (Value::Null, Value::Object(_)) => Some(" is absent".into()),
        (_, Value::Object(all)) => {
            all.iter().find_map(|(key, it)| Some(format!(".{key}{}", difference(&found[key], it)?)))
        }
        (Value::String(found), Value::String(part)) if found.contains(part) => None,
        _ => (found != wanted).then(|| format!(" is {found}, not {wanted}")),
    }
}

fn place(name: &str) -> (Side, Kind, Key) {
    match name {
        "pod" => (Side::Home, Kind::Pod, at_home("a")),
        "node" => (Side::Home, Kind::Node, Key::global(NODE)),
        "twin" => (Side::Remote, Kind::Pod, at_home("a")),
        "other" => (Side::Remote, Kind::Pod, at_home("a-twin1")),
        _ => panic!("there is no {name}"),
    }
}

fn turn_to(stage: &mut Stage, word: &str) {
    let (config, range) = (&mut stage.config, "10.1.0.0/16".parse::<Ipv4Net>().unwrap());
    match word {
        "routed" => config.network.routes = Routes::new(Vec::new(), vec![range.into()]).unwrap(),
        "relayed" => {
            config.network.relayed =
                Some(Relayed { range, relay_namespace: "r".into(), gateway_namespace: "g".into() })
        }
        "no namespaces" => config.namespaces = "none".parse::<AllowList>().unwrap(),
        "stand-in" => config.stand_in = true,
        "start" => run_agent(stage, 1000),
        "stop" => stage.kill(0),
        "cut" => {
            stage.tamper.call =
                |_, call| (call.side == Side::Remote).then(|| Err(Failure::Unknown("cut".into())))
        }
        "deaf to edits" => {
            stage.tamper.event =
                |watch, it| (watch.side == Side::Home || !matches!(it, WatchEvent::Changed(_))).then_some(it)
        }
        "deaf" => stage.tamper.event = |watch, it| (watch.side == Side::Home).then_some(it),
        "isolated" => config.isolated = true,
        "confined" => config.confined = Some("baseline".into()),
        "locked out" => {
            stage.tamper.call =
                |_, call| call.creates(Kind::RoleBinding).then(|| Err(Failure::refused("no")));
            Act::Unbind.perform(stage);
        }
        "statuses refused" => stage.home.guards = Some(Guarded::ContainerStatuses),
        "records refused" => stage.home.guards = Some(Guarded::Record),
        _ => panic!("there is no step {word:?}"),
    }
}

fn take(stage: &mut Stage, what: &str, given: &Value) -> Option<String> {
    match what {
        "wait" => pass(stage, given.as_u64().unwrap() * 1000),
        "delete" => given.entries().for_each(|(name, grace)| {
            let (side, kind, key) = place(name);
            stage.delete(side, kind, &key, grace.as_u64());
        }),
        "then" => {
            let said = stage.trace.replace(Vec::new()).unwrap().join("\n");
            let mut all = json!({"said": said});
            for (name, (side, kind, key)) in ["pod", "twin", "other"].map(|name| (name, place(name))) {
                all.set(name, stage.server(side).get(kind, &key).map(|it| keyed(it)));
            }
            all.set("unsaid", given["unsaid"].as_str().filter(|part| !said.contains(part)));
            return difference(&all, given).map(|what| format!("{what}\n{said}"));
        }
        name => {
            let (side, kind, key) = place(name);
            match name {
                _ if stage.server(side).get(kind, &key).is_some() => {}
                "pod" => Act::CreatePod("a", PLAIN).perform(stage),
                _ => {
                    let Some(mut copy) = stage.remote.get(kind, &at_home("a")).map(|twin| Value::clone(twin))
                    else {
                        return Some(format!("there is no twin\n{}", stage.trace.take()?.join("\n")));
                    };
                    copy["metadata"]["name"] = "a-twin1".into();
                    stage.create(side, kind, &key, copy);
                }
            }
            stage.edit(side, kind, &key, |object| edit(object, given));
        }
    }
    None
}

#[test]
fn every_scenario_holds() {
    let file: Value = serde_saphyr::from_str(include_str!("life_cycle.yaml")).unwrap();
    let play = |(name, steps): (&String, &Value)| {
        let mut stage = Stage::new(|config| config.layout = Layout::Same);
        stage.trace = Some(Vec::new());
        let flat = steps
            .items()
            .iter()
            .flat_map(|step| if step.is_array() { step.items() } else { std::slice::from_ref(step) });
        flat.zip(1..).find_map(|(step, number)| {
            step.as_str().inspect(|word| turn_to(&mut stage, word));
            let fault = step.entries().find_map(|(what, given)| take(&mut stage, what, given));
            pass(&mut stage, 100);
            Some(format!("{name}, step {number}: {}", fault?))
        })
    };
    let faults: Vec<_> = file["scenarios"].entries().filter_map(play).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}
