//! Stand-ins: Services in the relay's namespace that give an address on the remote to what has none.
//!
//! One is made when a twin first asks for its name, so the remote spends an address only on what is used.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::objects::{Origin, Role};
use super::view::View;
use crate::api::{Json, Key, Kind, Patch, Request, Side, marks};
use crate::engine::{Flow, Turn};
use crate::network::Protocol;
use crate::network::passage::Port;
use crate::proof::{Proof, StandIn};

/// The name of the port that leads to a relay itself. It shows when the remote's proxies know the Service.
pub const PROBE: &str = "probe";
/// Twins must not use up the remote's Service addresses.
const MOST: usize = 2000;
/// A Service in a namespace with twins is about to get a copy.
const COPYING: Duration = Duration::from_secs(1);

/// Nothing if home has no such thing.
fn ports(view: &View, origin: &Origin) -> Option<Vec<Port>> {
    let entry = view.home.entry(&origin.service).filter(|entry| entry.external_name.is_none())?;
    let numbers = |ports: &[Port]| ports.iter().map(|port| (port.protocol, port.number)).collect::<Vec<_>>();
    let used: BTreeSet<(Protocol, u16)> = match &origin.member {
        Some(name) => {
            let named: Vec<_> = entry.members.iter().filter(|member| member.name == *name).collect();
            named.first()?;
            named.iter().flat_map(|member| numbers(&member.ports)).collect()
        }
        None if entry.headless => return None,
        None => numbers(&entry.ports).into_iter().collect(),
    };
    let free = (1..=u16::MAX).rev().find(|number| !used.contains(&(Protocol::Tcp, *number)))?;
    let named = used.into_iter().map(|(protocol, number)| Port {
        name: format!("{protocol}-{number}").to_ascii_lowercase().into(),
        protocol,
        number,
    });
    let probe = Port { name: PROBE.into(), protocol: Protocol::Tcp, number: free };
    Some([probe].into_iter().chain(named).collect())
}

pub fn decide(view: &View, turn: &mut Turn, key: &Key) -> Flow {
    let held = view.services.get(key).known()?;
    let origin = match held {
        Some(held) => Some(&held.origin).filter(|_| held.role == Role::StandIn),
        None => view.asked.get(key).map(|(origin, _)| origin),
    };
    let Some(origin) = origin.filter(|_| view.home.live) else { return Ok(()) };
    let Some(ports) = ports(view, origin) else {
        let proof = held.and_then(|held| {
            Proof::obsolete(turn, &StandIn { meta: &held.meta, is_obsolete: view.home.live })
        });
        return proof.map_or(Ok(()), |proof| turn.attempt(proof.delete(None), None));
    };
    let affinity =
        view.home.entry(&origin.service).and_then(|entry| entry.affinity).filter(|_| origin.member.is_none());
    let listed = ports.iter().map(|it| json!({"name": it.name, "protocol": it.protocol, "port": it.number}));
    let mut spec = json!({
        "ports": listed.collect::<Value>(),
        "sessionAffinity": if affinity.is_some() { "ClientIP" } else { "None" },
        "sessionAffinityConfig": affinity.map(|seconds| json!({"clientIP": {"timeoutSeconds": seconds}})),
    });
    let request = match held {
        Some(held) if held.ports == ports && held.affinity == affinity.map(Into::into) => return Ok(()),
        Some(held) => {
            Request::patch(Side::Remote, Kind::Service, &held.meta, Patch::Merge, json!({"spec": spec}))
        }
        None if !is_due(view, turn, origin) => return Ok(()),
        None => {
            spec.set("sessionAffinityConfig", spec["sessionAffinityConfig"].clone());
            let metadata = json!({
                "labels": {marks::STAND_IN: "true", marks::PEERING: view.post.suffix()},
                "annotations": {marks::STAND_IN: json!(origin).to_string()},
            });
            Request::create(Side::Remote, Kind::Service, key, json!({"metadata": metadata, "spec": spec}))
        }
    };
    turn.attempt(request, None)
}

fn is_due(view: &View, turn: &mut Turn, origin: &Origin) -> bool {
    let awaits_copy = origin.member.is_none()
        && (view.standing_for(&origin.service).any(|it| it.role != Role::StandIn)
            || (view.has_twins_from(&origin.service.namespace) && !turn.held_for(&"copying", COPYING)));
    !awaits_copy && view.services.in_namespace(&view.post.namespace).count() < MOST
}
