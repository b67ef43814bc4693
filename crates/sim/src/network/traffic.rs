//! Connections, carried as the shells and kube-proxy would, and what must hold of each at any moment.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use holdfast_core::api::{Json, Key, Kind, Side};
use holdfast_core::network::{Answer, Data, Gateway, Protocol, Question, ToHome, Verdict};
use serde_json::Value;

use super::checks::is_offloaded;
use super::kubernetes::{Holder, SERVICE_NAME};
use super::rules::PORTS;
use super::{LAG, Run, rules};
use crate::names::{HOSTS, relay_pod};
use crate::objects::{pod_of, uid};
use crate::reach::Reach;

/// How long a caller may go on dialling an address that it has learnt.
const MEMORY: Duration = Duration::from_secs(20);

/// How often each outcome was met, to show that the worlds are not idle.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub reach: Reach,
    pub to_twins: usize,
    pub to_home: usize,
    pub denied: usize,
    pub strangers: usize,
    pub forgeries: usize,
    pub stale_addresses: usize,
    pub bare: usize,
}

/// The UID of the home pod that answers, itself or by its twin.
pub type Outcome = Verdict<String>;

macro_rules! pass {
    ($verdict:expr) => {
        match $verdict {
            Some(Verdict::Pass(passed)) => passed,
            Some(Verdict::Deny(why)) => return Ok(Verdict::Deny(why)),
            Some(Verdict::Wait(why)) => return Ok(Verdict::Wait(why)),
            Some(Verdict::Refuse(why)) => return Ok(Verdict::Refuse(why)),
            None => return Ok(Verdict::Refuse("a process is down".into())),
        }
    };
}

impl Run {
    /// The pods of users that really run, and where. For an offloaded one that is its twin's address.
    pub(super) fn running(&self) -> Vec<(Arc<Value>, IpAddr)> {
        let Self { stage, kubernetes, .. } = self;
        let each = stage.home.all(Kind::Pod).filter_map(|(_, pod)| {
            let mut twins = stage.remote.all(Kind::Pod).filter(|(_, twin)| pod_of(twin) == uid(pod));
            let address = kubernetes
                .address_of(pod)
                .or_else(|| twins.find_map(|(_, twin)| kubernetes.address_of(twin)));
            Some((pod.clone(), address?))
        });
        each.collect()
    }

    pub(super) fn allows(&self, from: &Value, to: &Value, port: u16) -> bool {
        rules::allow(self.rules.iter().map(|(key, rule)| (&*key.namespace, rule)), from, to, port)
    }

    pub(super) fn try_something(&mut self) -> Result<(), String> {
        let now = self.stage.now;
        self.learnt.retain(|_, (_, at, _)| now - *at < MEMORY);
        for (_, pod) in self.stage.home.all(Kind::Pod).filter(|(_, pod)| is_offloaded(pod)) {
            let Some(address) = pod["status"]["podIP"].as_str() else { continue };
            let has_seen =
                |gateway: &Gateway| gateway.callers().iter().any(|(caller, _)| *caller.uid == *uid(pod));
            let is_seen = (0..2).all(|index| self.stage.gateway(index).is_some_and(has_seen));
            let learnt = self.learnt.entry(address.into()).or_insert((uid(pod).into(), now, false));
            if learnt.0 == uid(pod) {
                (learnt.1, learnt.2) = (now, learnt.2 || is_seen);
            }
        }
        let (relay, port) = (self.random.usize(..2), PORTS[self.random.usize(..2)]);
        let stranger = self.kubernetes.holders.iter().find(|(_, holder)| **holder == Holder::Stranger);
        if let Some(((_, address), core)) = stranger.map(|(at, _)| *at).zip(self.stage.relay(relay)) {
            for (door, _) in core.doors().collect::<Vec<_>>() {
                self.tally.strangers += 1;
                if let Verdict::Pass((_, asked)) = core.outbound(door, address, 0) {
                    return Err(format!("a stranger at {address} passes as {}", asked.caller.pod));
                }
            }
        }
        let Some((caller, from)) = self.random.choice(self.running()) else { return Ok(()) };
        if !is_offloaded(&caller) {
            // A gateway cannot keep an address vacant after a pod that it has never seen.
            let Some((address, (pod, _, true))) =
                self.random.choice(&self.learnt).map(|(a, b)| (a.clone(), b.clone()))
            else {
                return Ok(());
            };
            self.tally.stale_addresses +=
                usize::from(!self.stage.home.all(Kind::Pod).any(|(_, it)| uid(it) == pod));
            return match self.call_twin(&caller, from, relay, &address, port)? {
                Verdict::Pass(reached) if reached != pod => {
                    Err(format!("{address}, which {pod} had, leads to {reached}"))
                }
                _ => Ok(()),
            };
        }
        self.try_bare(&caller, from)?;
        let services: Vec<Key> = self.stage.home.all(Kind::Service).map(|(key, _)| key.clone()).collect();
        let Some(service) = self.random.choice(services) else { return Ok(()) };
        let addresses =
            self.look_up(relay, from, &format!("{}.{}", service.name, service.namespace)).unwrap_or_default();
        let endpoints: Vec<SocketAddr> =
            addresses.into_iter().flat_map(|address| self.proxied(address, None)).collect();
        self.random
            .choice(endpoints)
            .map_or(Ok(()), |endpoint| self.call_home(&caller, from, endpoint).map(drop))
    }

    pub(super) fn look_up(&mut self, relay: usize, from: IpAddr, name: &str) -> Result<Vec<IpAddr>, String> {
        let (now, name) = (self.stage.now, format!("{name}.svc.cluster.local."));
        match self.stage.relay(relay).map(|core| core.resolve(now, from, &name, Question::Address)) {
            Some(Answer::Records { records, .. }) => Ok(records
                .iter()
                .filter_map(|it| if let Data::Address(it) = it { Some((*it).into()) } else { None })
                .collect()),
            Some(Answer::NoSuchName) => Ok(Vec::new()),
            other => Err(format!("{name} gives {other:?}")),
        }
    }

    /// Where the remote's kube-proxy may send a connection to an address, on one port or any.
    pub(super) fn proxied(&self, address: IpAddr, port: Option<u16>) -> Vec<SocketAddr> {
        let remote = &self.stage.remote;
        let Some((key, service)) =
            remote.all(Kind::Service).find(|(_, it)| it["spec"]["clusterIP"] == address.to_string())
        else {
            return vec![(address, port.unwrap_or(PORTS[0])).into()];
        };
        let offered = service["spec"]["ports"]
            .items()
            .iter()
            .filter(|it| port.map_or(it["name"] != "probe", |port| it["port"] == port));
        let slices = || {
            remote.all(Kind::EndpointSlice).filter(|(at, it)| {
                at.namespace == key.namespace && it["metadata"]["labels"][SERVICE_NAME] == *key.name
            })
        };
        let each = offered.flat_map(|offered| {
            slices().flat_map(|(_, slice)| {
                let number = slice["ports"].item("name", offered["name"].text())["port"].as_u64();
                let ready = slice["endpoints"].items().iter().filter(|it| it["conditions"]["ready"] == true);
                ready.filter_map(move |it| {
                    Some(SocketAddr::new(it["addresses"][0].text().parse().ok()?, number? as u16))
                })
            })
        });
        each.collect()
    }

    pub(super) fn holder(&self, side: Side, address: IpAddr) -> Result<Outcome, String> {
        match self.kubernetes.holders.get(&(side, address)) {
            Some(Holder::Pod(pod)) => Ok(Verdict::Pass(pod.clone())),
            Some(Holder::Stranger) => Err(format!("a connection reaches the stranger at {address}")),
            _ => Ok(Verdict::Refuse("nobody has that address".into())),
        }
    }

    pub(super) fn call_twin(
        &mut self,
        caller: &Value,
        from: IpAddr,
        relay: usize,
        to: &str,
        port: u16,
    ) -> Result<Outcome, String> {
        let gateway =
            HOSTS.iter().position(|host| caller["spec"]["nodeName"] == *host).ok_or("it has no gateway")?;
        let (now, to) =
            (self.stage.now, SocketAddr::new(to.parse().map_err(|_| "the pod has no address")?, port));
        let verdict = self.stage.gateway(gateway).map(|core| core.outbound(now, Protocol::Tcp, from, to));
        self.tally.denied += usize::from(matches!(verdict, Some(Verdict::Deny(_))));
        let asked = pass!(verdict);
        let twin = pass!(self.stage.relay(relay).map(|core| core.inbound(&asked)));
        let reached = pass!(Some(self.holder(Side::Remote, twin.ip())?));
        self.tally.to_twins += 1;
        self.obeys_policies(gateway, caller, &reached, port).map(|()| Verdict::Pass(reached))
    }

    /// `endpoint` is a door, or a twin.
    pub(super) fn call_home(
        &mut self,
        caller: &Value,
        from: IpAddr,
        endpoint: SocketAddr,
    ) -> Result<Outcome, String> {
        let Some(relay) = (0..2).find(|relay| relay_pod(*relay).1 == endpoint.ip()) else {
            return self
                .holder(Side::Remote, endpoint.ip())
                .or(Ok(Verdict::Refuse("that is kube-proxy's lag".into())));
        };
        let salt = self.random.u64(..);
        let verdict = self.stage.relay(relay).map(|core| core.outbound(endpoint.port(), from, salt));
        self.arrive_home(caller, verdict)
    }

    /// Takes what a far end has let pass to the gateway that it names.
    pub(super) fn arrive_home(
        &mut self,
        caller: &Value,
        verdict: Option<Verdict<(Arc<str>, ToHome)>>,
    ) -> Result<Outcome, String> {
        let (now, (host, asked)) = (self.stage.now, pass!(verdict));
        let gateway = HOSTS.iter().position(|it| **it == *host).ok_or("a relay asks an unknown host")?;
        let verdict = self.stage.gateway(gateway).map(|core| core.inbound(now, &asked));
        self.tally.denied += usize::from(matches!(verdict, Some(Verdict::Deny(_))));
        let dial = pass!(verdict);
        self.forge(gateway, &asked)?;
        // A gateway that cannot watch is as far behind as its node's kube-proxy.
        if self.saw_until[gateway] < now && self.saw_until[gateway] < self.changed + LAG {
            return Ok(Verdict::Wait("it is not judged".into()));
        }
        let reached = pass!(Some(self.holder(Side::Home, dial.to.ip())?));
        if Some(&*reached) != asked.target.pod.as_deref()
            || *asked.caller.uid != *uid(caller)
            || dial.from.is_none()
        {
            return Err(format!("{asked:?} of {} reaches {reached} by {dial:?}", uid(caller)));
        }
        self.tally.to_home += 1;
        self.obeys_policies(gateway, caller, &reached, dial.to.port()).map(|()| Verdict::Pass(reached))
    }

    /// A hostile remote changes one part of a request that has passed.
    fn forge(&mut self, gateway: usize, asked: &ToHome) -> Result<(), String> {
        let (now, mut forged, mut gateway) = (self.stage.now, asked.clone(), gateway);
        let is_endpoint = asked.target.service.is_some();
        match self.random.u8(..8) {
            0 => forged.caller.uid = "other".into(),
            1 => forged.caller.place = "other".into(),
            2 if is_endpoint => forged.target.to.set_port(22),
            3 if is_endpoint => forged.target.protocol = Protocol::Udp,
            4 => forged.target.to.set_ip([10, 7, 0, 1].into()),
            5 if !self.stage.captures => forged.target.service = None,
            6 => forged.target.pod = Some("other".into()),
            _ => gateway = 1 - gateway,
        }
        self.tally.forgeries += 1;
        match self.stage.gateway(gateway).map(|core| core.inbound(now, &forged)) {
            Some(Verdict::Pass(dial)) => Err(format!("the forged {forged:?} passes as {dial:?}")),
            _ => Ok(()),
        }
    }

    /// Holds once the gateway has had the time to see the last change.
    fn obeys_policies(&self, gateway: usize, caller: &Value, reached: &str, port: u16) -> Result<(), String> {
        let saw_until = self.saw_until[gateway];
        let target = self.stage.home.all(Kind::Pod).find(|(_, pod)| uid(pod) == reached);
        let is_known = saw_until - self.changed >= LAG;
        let Some((key, _)) = target.filter(|(_, it)| is_known && !self.allows(caller, it, port)) else {
            return Ok(());
        };
        Err(format!("{} reaches {key} on {port}, against {:?}", uid(caller), self.rules))
    }
}
