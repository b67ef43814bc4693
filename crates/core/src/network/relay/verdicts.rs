//! A relay's answer to each connection that would cross. Policies are the gateway's business.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::Relay;
use crate::network::passage::Verdict::{self, Pass, Refuse, Wait};
use crate::network::passage::{ToHome, ToTwin};

const BLIND: &str = "the relay cannot watch the twins";

impl Relay {
    pub fn inbound(&self, asked: &ToTwin) -> Verdict<SocketAddr> {
        let view = &self.view;
        // Its address could be a stranger's by now.
        if view.twins.loaded_in(&asked.place).is_err() {
            return Wait(BLIND.into());
        }
        let twins = view.twins_for(&asked.pod).filter(|twin| twin.meta.key.namespace == asked.place);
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
        let caller = caller.caller();
        let way =
            self.view.home.choose(self.now, &caller.uid, &door.origin, (door.protocol, door.port), salt);
        way.map(|(host, target)| (host, ToHome { caller, target }))
    }
}
