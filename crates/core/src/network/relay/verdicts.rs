//! A relay's answer to each connection that would cross. Policies are the gateway's business.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::Relay;
use super::doors::Door;
use crate::json::fingerprint;
use crate::network::catalogue::{Entry, Member};
use crate::network::passage::Verdict::{self, Pass, Refuse, Wait};
use crate::network::passage::{ToHome, ToTwin};
use crate::reflection::home_endpoints;
use crate::world::paired;

const BLIND: &str = "the relay cannot watch the twins";

impl Relay {
    pub fn inbound(&self, asked: &ToTwin) -> Verdict<SocketAddr> {
        let view = &self.view;
        // Its address could be a stranger's by now.
        if view.twins.loaded_in(&asked.place).is_err() {
            return Wait(BLIND.into());
        }
        let keys = paired(&view.by_pod, &asked.pod).filter(|key| key.namespace == asked.place);
        let twins = keys.filter_map(|key| view.twins.last_known(key));
        // The keeper's twin serves before home has recorded it.
        let best = twins.max_by_key(|twin| {
            (twin.address.is_some(), !twin.meta.terminating, Some(&twin.meta.uid) == asked.twin.as_ref())
        });
        match best.map(|twin| twin.address) {
            Some(Some(address)) => Pass((address, asked.port).into()),
            Some(None) => Wait("the twin has no address yet".into()),
            None => Refuse("the pod has no twin that runs".into()),
        }
    }

    /// Names the host whose gateway is to be asked. `salt` is random.
    pub fn outbound(&mut self, door: u16, from: IpAddr, salt: u64) -> Verdict<(Arc<str>, ToHome)> {
        let view = &self.view;
        let caller = match view.caller(from) {
            Ok(twin) if view.twins.loaded_in(&twin.meta.key.namespace).is_ok() => twin,
            Ok(_) => return Wait(BLIND.into()),
            Err(true) => return Wait(format!("no twin shows the address {from} yet")),
            Err(false) => return Refuse(format!("{from} is not a twin of node {}", view.post.node)),
        };
        let Some(door) = self.doors.get(door) else { return Refuse(format!("port {door} leads nowhere")) };
        let service = &door.origin.service;
        let Some(entry) = view.entry(service) else {
            return match view.catalogue {
                Some(_) => Refuse(format!("home has no Service {service}")),
                None => Wait("no gateway has told of home's Services yet".into()),
            };
        };
        let choices = view.choices(&door.origin).1;
        let choices =
            choices.into_iter().filter_map(|member| Some((member, target_port(entry, door, member)?)));
        // By the caller, all relays come to the same choice.
        let sticks =
            entry.affinity.filter(|_| door.origin.member.is_none()).map(|it| Duration::from_secs(it.into()));
        let salt = if sticks.is_some() { fingerprint(&caller.pod) } else { salt };
        let session = (caller.pod.clone(), service.clone());
        let last = self.sessions.get(&session).filter(|(_, until)| sticks.is_some() && *until > self.now);
        let rank = |member: &Member| {
            (
                last.is_some_and(|(address, _)| *address == member.address),
                fingerprint(&(salt, member.address)),
            )
        };
        let Some((member, port)) = choices.max_by_key(|(member, _)| rank(member)) else {
            return Refuse(format!("Service {service} has no endpoint at home that a gateway can reach"));
        };
        self.sessions.extend(sticks.map(|life| (session, (member.address, self.now + life))));
        let any = || view.hosts.iter().max_by_key(|host| fingerprint(&(salt, host)));
        let Some(host) = member.host.as_ref().or_else(any) else {
            return Refuse("no gateway has a link".into());
        };
        let asked = ToHome {
            caller: caller.home.clone(),
            pod: caller.pod.clone(),
            place: caller.meta.key.namespace.clone(),
            service: service.clone(),
            protocol: door.protocol,
            to: (member.address, port).into(),
            target: member.pod.clone(),
        };
        Pass((host.clone(), asked))
    }
}

fn target_port(entry: &Entry, door: &Door, member: &Member) -> Option<u16> {
    let mut ports = member.ports.iter().filter(|port| port.protocol == door.protocol);
    if door.origin.member.is_some() {
        return ports.any(|port| port.number == door.port).then_some(door.port);
    }
    // Twins are told port 443 for the API server, whichever its Service has.
    let is_api = door.origin.service == home_endpoints();
    let named =
        entry.ports.iter().find(|it| is_api || (it.protocol, it.number) == (door.protocol, door.port))?;
    Some(ports.find(|port| port.name == named.name)?.number)
}
