//! Calls to home's own addresses, by way of the remote's capturing gateway or of a machine's outpost.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use holdfast_core::api::{Json, Key, Kind, Side};
use holdfast_core::network::{FOLDED, Protocol, ToHome, Verdict};
use serde_json::Value;

use super::Run;
use super::checks::{ends_rightly, ensure, is_behind, is_offloaded};
use super::kubernetes::{Holder, SERVICE_PORTS};
use super::rules::PORTS;
use super::traffic::Outcome;
use crate::objects::{pod_of, uid};

fn address(text: &Value) -> Option<Ipv4Addr> {
    text.text().parse().ok()
}

impl Run {
    /// The twin that has this address on the remote.
    fn twin_at(&self, caller: &Value, from: IpAddr) -> Option<(Key, Arc<str>)> {
        let mut twins = self.stage.remote.all(Kind::Pod).filter(|(_, twin)| pod_of(twin) == uid(caller));
        let (key, twin) = twins.find(|(_, twin)| self.kubernetes.address_of(twin) == Some(from))?;
        Some((key.clone(), uid(twin).into()))
    }

    /// Nothing if the address keeps the meaning that it has on the remote.
    fn call_bare(
        &mut self,
        caller: &Value,
        from: IpAddr,
        to: (Ipv4Addr, u16),
    ) -> Result<Option<Outcome>, String> {
        let (now, salt, twin) = (self.stage.now, self.random.u64(..), self.twin_at(caller, from));
        let Some(((key, twin), core)) = twin.zip(self.stage.capturer()) else { return Ok(None) };
        let captures = core.captures(now);
        ensure(captures.twins.is_empty() || core.is_ready(), || "a capturer takes twins unready".into())?;
        let Some(&instead) = captures.translations.get(&to.0).filter(|_| captures.twins.contains_key(&twin))
        else {
            return Ok(None);
        };
        self.tally.bare += 1;
        if FOLDED.contains(&instead) {
            let verdict = core.outbound((&key, &twin), Protocol::Tcp, (instead, to.1).into(), salt);
            return self.arrive_home(caller, Some(verdict)).map(Some);
        }
        let endpoints = self.proxied(instead.into(), Some(to.1));
        match self.random.choice(endpoints) {
            Some(endpoint) if endpoint.ip() == instead => self.holder(Side::Remote, endpoint.ip()),
            Some(endpoint) => self.call_home(caller, from, endpoint),
            None => Ok(Verdict::Refuse("the copy has no endpoint".into())),
        }
        .map(Some)
    }

    /// As if the caller ran on a machine, which its gateways know by the link.
    fn call_from_machine(&mut self, caller: &Value, to: (Ipv4Addr, u16)) -> Result<Option<Outcome>, String> {
        let (now, salt) = (self.stage.now, self.random.u64(..));
        let known = self.stage.gateway(0).into_iter().flat_map(|gateway| gateway.callers());
        let linked = known.map(|(caller, _)| caller).find(|known| *known.uid == *uid(caller));
        let diversion = self.outpost.diversion(now);
        self.outpost.diverted(&diversion);
        let Some((linked, &instead)) = linked.zip(diversion.translations.get(&to.0)) else {
            return Ok(None);
        };
        let verdict = self.outpost.outbound(now, Protocol::Tcp, SocketAddr::from((instead, to.1)), salt);
        let verdict = verdict.map(|(host, asked)| (host, ToHome { caller: linked, ..asked }));
        self.arrive_home(caller, Some(verdict)).map(Some)
    }

    /// At any moment, what answers at a pod's address is a pod that has it at home.
    pub(super) fn try_bare(&mut self, caller: &Value, from: IpAddr) -> Result<(), String> {
        let shown = self.stage.home.all(Kind::Pod).filter_map(|(_, pod)| address(&pod["status"]["podIP"]));
        let Some(to) = self.random.choice(shown.collect::<Vec<_>>()) else { return Ok(()) };
        for outcome in
            [self.call_bare(caller, from, (to, PORTS[0]))?, self.call_from_machine(caller, (to, PORTS[0]))?]
        {
            let Some(Verdict::Pass(reached)) = outcome else { continue };
            let has_it = self.kubernetes.holders.get(&(Side::Home, to.into()))
                == Some(&Holder::Pod(reached.clone()))
                || self.learnt.get(&to.to_string()).is_some_and(|(pod, ..)| *pod == reached);
            ensure(has_it, || format!("{to} leads {} to {reached}", uid(caller)))?;
        }
        Ok(())
    }

    /// Once all is calm, each address leads to what has it at home, unless a twin has it too.
    pub(super) fn serves_bare(&mut self, caller: &Value, from: IpAddr) -> Result<(), String> {
        let running = self.running();
        for (target, _) in &running {
            let to = (address(&target["status"]["podIP"]).ok_or("a pod shows no address")?, PORTS[0]);
            let is_taken = running.iter().any(|(pod, at)| is_offloaded(pod) && *at == to.0);
            let is_allowed = is_offloaded(target) || self.allows(caller, target, to.1);
            let is_right = |outcome: &Option<Outcome>| {
                outcome.as_ref().is_some_and(|it| ends_rightly(it, target, is_allowed))
            };
            let (captured, by_machine) =
                (self.call_bare(caller, from, to)?, self.call_from_machine(caller, to)?);
            let holds = if is_taken { captured.is_none() } else { is_right(&captured) };
            ensure(holds && (is_offloaded(target) || is_right(&by_machine)), || {
                format!("{} to {to:?} of {} gives {captured:?} and {by_machine:?}", uid(caller), uid(target))
            })?;
        }
        for (key, service) in self.stage.home.copied(Kind::Service) {
            let Some(to) = address(&service["spec"]["clusterIP"]).map(|it| (it, SERVICE_PORTS[0])) else {
                continue;
            };
            let is_local = service["spec"]["internalTrafficPolicy"] == "Local";
            let members = running
                .iter()
                .filter(|(pod, _)| is_behind(&service, pod) && (is_offloaded(pod) || !is_local));
            let members: Vec<&str> = members.map(|(pod, _)| uid(pod)).collect();
            let outcome = self.call_bare(caller, from, to)?;
            let is_right = match &outcome {
                Some(Verdict::Pass(reached)) => members.contains(&&**reached),
                Some(Verdict::Refuse(_)) => members.is_empty(),
                other => matches!(other, Some(Verdict::Deny(_))),
            };
            ensure(is_right, || format!("{} to {to:?} of {key} gives {outcome:?}", uid(caller)))?;
        }
        Ok(())
    }
}
