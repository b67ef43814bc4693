//! The EndpointSlices by which a Service on the remote leads home. Each relay writes its own, so that
//! none waits for another, and removes those of relays that no longer serve.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::doors::{Door, Doors};
use super::objects::{Role, Service, Writer, content};
use super::stand_ins::PROBE;
use super::view::View;
use crate::api::{Instant, Json, Key, Kind, Patch, Request, Side, marks, short_hash};
use crate::engine::{Flow, Turn};
use crate::naming::{DNS_PORT, MANAGER, SERVICE_NAME};
use crate::network::catalogue::{Health, Member};
use crate::network::passage::Port;
use crate::proof::{Proof, Remnant};

/// The API takes no more endpoints in a slice. It takes 100 ports.
const MOST_ENDPOINTS: usize = 1000;
const MOST_PORTS: usize = 100;

fn port(named: &Port, number: u16) -> Value {
    json!({"name": named.name, "protocol": named.protocol, "port": number})
}

fn endpoint(address: std::net::IpAddr, health: Health) -> Value {
    json!({"addresses": [address], "conditions": health.conditions()})
}

fn key_of(view: &View, service: &Service, part: &str) -> Key {
    let hash = short_hash(&format!("{}/{}/{part}", view.post.pod, service.meta.uid));
    service.meta.key.sibling(format!("{}-relay-{hash}", service.meta.key.name))
}

/// How well this relay's doors serve the Service.
fn health(view: &View, service: &Service) -> Health {
    let origin = &service.origin;
    let has_twins =
        || view.copies(&origin.service).flat_map(|it| view.twins_of(it)).any(|it| it.health == Health::Ready);
    let prefers_twins = view.home.entry(&origin.service).is_some_and(|it| it.prefers_close)
        || view.copies(&origin.service).any(|copy| copy.public);
    if origin.member.is_none() && prefers_twins && has_twins() {
        Health::Unready
    } else {
        view.home.choices(origin).0
    }
}

/// Whether a caller would find fewer endpoints now than in a moment.
pub fn is_behind(view: &View, service: &Service) -> bool {
    let leads_home = view.slices_of(&service.meta.key).any(|slice| {
        matches!(&slice.writer, Writer::Relay { leads_somewhere: true, doors, .. } if !doors.is_empty())
    });
    !leads_home && health(view, service) != Health::Unready
}

fn to_doors(view: &View, doors: &mut Doors, service: &Service, now: Instant) -> Vec<(Key, Value)> {
    let health = health(view, service);
    let each = service.ports.chunks(MOST_PORTS).enumerate().filter_map(|(index, chunk)| {
        let key = key_of(view, service, &index.to_string());
        // Most Services never have an endpoint at home.
        view.slices.last_known(&key).map(drop).or((health != Health::Unready).then_some(()))?;
        let (mut ports, mut opened) = (Vec::new(), Vec::new());
        for named in chunk {
            let door = Door { origin: service.origin.clone(), protocol: named.protocol, port: named.number };
            if service.role == Role::StandIn && *named.name == *PROBE {
                ports.push(port(named, DNS_PORT));
            } else if let Some(number) = doors.open(&door, now) {
                ports.push(port(named, number));
                opened.push((number, door));
            }
        }
        let endpoints = json!([endpoint(view.post.ip, health)]);
        Some((key, content(&ports.into(), &endpoints, &json!(opened).to_string().into())))
    });
    each.collect()
}

/// Callers may hold on to a stand-in's address while its Service's pods move to the remote.
fn to_twins(view: &View, stand_in: &Service) -> Vec<(Key, Value)> {
    let mut groups: BTreeMap<String, Vec<&Member>> = BTreeMap::new();
    let whole = stand_in.role == Role::StandIn && stand_in.origin.member.is_none();
    for copy in view.copies(&stand_in.origin.service).filter(|_| whole) {
        for twin in view.twins_of(copy) {
            let ports = stand_in.ports.iter().filter_map(|own| {
                let same =
                    copy.ports.iter().find(|it| (it.protocol, it.number) == (own.protocol, own.number))?;
                Some(port(own, twin.ports.iter().find(|it| it.name == same.name)?.number))
            });
            groups.entry(ports.take(MOST_PORTS).collect::<Value>().to_string()).or_default().push(twin);
        }
    }
    let each = groups.into_iter().map(|(ports, twins)| {
        let endpoints =
            twins.iter().take(MOST_ENDPOINTS).map(|twin| endpoint(twin.address, twin.health)).collect();
        let content = content(&serde_json::from_str(&ports).unwrap_or_default(), &endpoints, &Value::Null);
        (key_of(view, stand_in, &ports), content)
    });
    each.collect()
}

pub fn decide(view: &View, doors: &mut Doors, turn: &mut Turn, key: &Key) -> Flow {
    view.slices.loaded_in(&key.namespace)?;
    let post = &view.post;
    let service = view.services.get(key).known()?.filter(|it| it.address.is_some() && !it.meta.terminating);
    let serves = |pod: &Arc<str>| -> Flow<bool> {
        Ok(view.relays.get(&post.key(pod)).known()?.is_some_and(|relay| relay.serves))
    };
    let mut wanted = Vec::new();
    if let Some(service) = service.filter(|_| serves(&post.pod).unwrap_or(false)) {
        wanted = to_doors(view, doors, service, turn.now);
        wanted.extend(to_twins(view, service));
        for (key, content) in &wanted {
            write(view, turn, service, key, content)?;
        }
    }
    for slice in view.slices_of(key).filter(|slice| !slice.meta.terminating) {
        let Writer::Relay { pod, .. } = &slice.writer else { continue };
        let remnant = Remnant { meta: &slice.meta, relay: post.key(pod) };
        let proof = match serves(pod)? {
            false => Proof::relay_left(turn, &remnant)?,
            true if wanted.iter().any(|(key, _)| *key == slice.meta.key) => None,
            true => Proof::own_slice(&post.key(&post.pod), &remnant),
        };
        if let Some(proof) = proof {
            turn.attempt(proof.delete(None), None)?;
        }
    }
    Ok(())
}

fn write(view: &View, turn: &mut Turn, service: &Service, key: &Key, wanted: &Value) -> Flow {
    let request = match view.slices.last_known(key).map(|slice| (&slice.meta, &slice.writer)) {
        Some((_, Writer::Relay { content, .. })) if content.unpack() == *wanted => return Ok(()),
        Some((meta, _)) => {
            Request::patch(Side::Remote, Kind::EndpointSlice, meta, Patch::Merge, wanted.clone())
        }
        None => {
            let (mut slice, name) = (wanted.clone(), &service.meta.key.name);
            slice.set("addressType", "IPv4");
            let metadata = slice.slot("metadata");
            if metadata["annotations"][marks::DOORS].is_null() {
                metadata.remove("annotations");
            }
            metadata.set(
                "labels",
                json!({SERVICE_NAME: name, MANAGER: marks::DOMAIN, marks::RELAY: view.post.pod, marks::PEERING: view.post.suffix()}),
            );
            let owner = json!({"apiVersion": "v1", "kind": "Service", "name": name, "uid": service.meta.uid, "controller": true});
            metadata.append("ownerReferences", [owner]);
            Request::create(Side::Remote, Kind::EndpointSlice, key, slice)
        }
    };
    turn.attempt(request, None)
}
