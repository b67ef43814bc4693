//! A gateway's answer to each connection that would cross.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::{Gateway, Sight};
use crate::api::{Instant, Key};
use crate::engine::Group;
use crate::model::REST;
use crate::network::catalogue::Member;
use crate::network::passage::Verdict::{self, Deny, Pass, Refuse, Wait};
use crate::network::passage::{Caller, Dial, Protocol, Target, ToHome, ToTwin};
use crate::network::policy::{Connection, Party, Pod, Ruling};

/// How long an address leads nowhere after its pod, since kube-proxy and callers learn of that late. It
/// matters only where an agent has just restarted, or the range is full.
pub const VACANCY: Duration = Duration::from_secs(30);

const BLIND: &str = "the gateway cannot watch home's API server";

/// A step towards a verdict of type `V`, which may end in it early.
type Step<T, V> = Result<T, Verdict<V>>;

impl Gateway {
    /// From a pod of this host, or from the host itself, to an address of the range.
    pub fn outbound(
        &self,
        now: Instant,
        protocol: Protocol,
        from: IpAddr,
        to: SocketAddr,
    ) -> Verdict<ToTwin> {
        self.try_outbound(now, protocol, from, to).map_or_else(|verdict| verdict, Pass)
    }

    /// From a twin, by a relay's word.
    pub fn inbound(&self, now: Instant, asked: &ToHome) -> Verdict<Dial> {
        self.try_inbound(now, asked).map_or_else(|verdict| verdict, Pass)
    }

    /// A port that is all but surely closed, of a twin that has an address, for a self-test.
    pub fn sample(&self) -> Option<ToTwin> {
        let pod = self.offloaded.values().find(|pod| pod.address.is_some() && !pod.meta.terminating)?;
        let (place, twin) = (pod.place.clone()?, pod.twin.clone());
        Some(ToTwin { pod: pod.meta.uid.clone(), place, twin, protocol: Protocol::Tcp, port: 4 })
    }

    fn try_outbound(
        &self,
        now: Instant,
        protocol: Protocol,
        from: IpAddr,
        to: SocketAddr,
    ) -> Step<ToTwin, ToTwin> {
        self.trust(now)?;
        let (target, port) = (self.holder(now, to.ip())?, to.port());
        let place =
            target.place.clone().ok_or_else(|| Wait(format!("pod {} has no record", target.meta.key)))?;
        let judge = |caller: Option<&Pod>| {
            self.admit(Connection {
                from: self.party(from, caller)?,
                to: self.party(to.ip(), Some(target))?,
                protocol,
                port,
            })
        };
        let verdicts: Vec<Step<(), ToTwin>> = self.senders(from).into_iter().map(judge).collect();
        if verdicts.iter().any(Result::is_ok) && verdicts.iter().any(Result::is_err) {
            return Err(Wait(format!(
                "it is not known yet which pod has {from}, and NetworkPolicies tell them apart"
            )));
        }
        verdicts.into_iter().collect::<Step<(), _>>()?;
        Ok(ToTwin { pod: target.meta.uid.clone(), place, twin: target.twin.clone(), protocol, port })
    }

    fn try_inbound(&self, now: Instant, asked: &ToHome) -> Step<Dial, Dial> {
        self.trust(now)?;
        let ToHome { caller: Caller { pod: key, uid, place }, target: asked } = asked;
        let pod = self.offloaded.last_known(key).filter(|pod| pod.meta.uid == *uid);
        let pod = pod.filter(|pod| pod.place.as_ref() == Some(place));
        let pod =
            pod.ok_or_else(|| Refuse(format!("the caller is no twin of a pod on node {}", self.node)))?;
        let from = pod.address.ok_or_else(|| Wait(format!("pod {key} has no address at home yet")))?;
        if self.beyond.range().is_some() {
            self.holder(now, from)?;
        }
        let (to, target) = (asked.to, self.target(asked)?);
        let (caller, server) = (self.party(from, Some(pod))?, self.party(to.ip(), target)?);
        self.admit(Connection { from: caller, to: server, protocol: asked.protocol, port: to.port() })?;
        let mut ranges = self.siblings.values().filter_map(|node| node.range);
        let is_near = target.is_some() || ranges.any(|range| is_in(range, to.ip()));
        Ok(Dial { from: (is_near && self.is_in_range(from)).then_some(from), to })
    }

    /// The pod of this host that is asked for, or nothing for an endpoint that is none.
    fn target(&self, asked: &Target) -> Step<Option<&Pod>, Dial> {
        let (to, pod) = (asked.to, asked.pod.as_ref());
        let Some(service) = &asked.service else {
            if !self.beyond.dials_bare() {
                return Err(Refuse("home's half does not have network.capture.enabled".into()));
            }
            // Its address is the node's, with every port that the node has.
            let resident = Some(self.resident(to.ip(), pod)?).filter(|pod| !pod.host_network);
            return resident.map(Some).ok_or_else(|| Refuse(format!("{} is a node", to.ip())));
        };
        match &self.member(service, asked)?.host {
            Some(host) if *host != self.host => Err(Refuse(format!("endpoint {to} is on node {host}"))),
            Some(_) if pod.is_some() => self.resident(to.ip(), pod).map(Some),
            _ => Ok(self.residents_at(to.ip()).find(|pod| !pod.host_network)),
        }
    }

    /// Goes on while no address can have been given to another pod unseen.
    fn trust<V>(&self, now: Instant) -> Step<(), V> {
        match self.sight {
            Sight::Clear => Ok(()),
            Sight::DoubtedSince(since) if now - since < REST => Ok(()),
            _ => Err(Wait(BLIND.into())),
        }
    }

    /// The one offloaded pod that an address means.
    pub(super) fn holder<V>(&self, now: Instant, address: IpAddr) -> Step<&Pod, V> {
        let pods: Vec<&Arc<Pod>> =
            self.offloaded.group(Group::of(&address)).filter(|_| self.is_in_range(address)).collect();
        let vacated = self.vacated.get(&address).filter(|(_, since)| now - *since < VACANCY);
        match (&pods[..], vacated) {
            ([pod], None) => Ok(pod),
            ([pod], Some((last, _))) if *last == pod.meta.uid => Ok(pod),
            (_, Some(_)) => Err(Refuse(format!("the pod that had {address} has gone"))),
            // The caller may have learnt of it a moment before we do.
            ([], _)
                if self.offloaded.values().any(|pod| pod.address.is_none()) || self.sight != Sight::Clear =>
            {
                Err(Wait(format!("no pod has {address} yet")))
            }
            ([], _) => Err(Refuse(format!("no pod has {address}"))),
            _ => Err(Wait(format!("several pods show {address}"))),
        }
    }

    fn residents_at(&self, address: IpAddr) -> impl Iterator<Item = &Pod> {
        self.residents.values().map(|pod| &**pod).filter(move |pod| pod.address == Some(address))
    }

    /// Everyone who may be calling from this address, with nothing for an outsider. A pod runs before
    /// its address is reported, and gives that up before it is reported gone.
    fn senders(&self, address: IpAddr) -> Vec<Option<&Pod>> {
        if self.is_in_range(address) || self.residents.values().any(|pod| pod.host_address == Some(address)) {
            return vec![None];
        }
        let mut callers: Vec<Option<&Pod>> = self.residents_at(address).map(Some).collect();
        if matches!(callers[..], [Some(only)] if !only.meta.terminating) {
            return callers;
        }
        callers.extend(callers.is_empty().then_some(None));
        let starting = self.residents.values().filter(|pod| pod.address.is_none() && !pod.host_network);
        callers.extend(starting.map(|pod| Some(&**pod)));
        callers
    }

    /// The endpoint that a relay names, if it is one.
    fn member(&self, service: &Key, asked: &Target) -> Step<&Member, Dial> {
        let Target { protocol, to, pod, .. } = asked;
        let is_it = |member: &&Member| {
            (member.address, &member.pod) == (to.ip(), pod)
                && member.ports.iter().any(|port| (port.protocol, port.number) == (*protocol, to.port()))
        };
        // Dialled from the node, these would lead to what only the node may reach.
        let is_nodes_own = matches!(to.ip(), IpAddr::V4(ip) if ip.is_loopback() || ip.is_link_local() || ip.is_unspecified());
        let members = self.catalogue.get(service).into_iter().flat_map(|entry| &entry.members);
        let mut members = members.filter(|_| !is_nodes_own && !self.is_in_range(to.ip()));
        members.find(is_it).ok_or_else(|| Refuse(format!("{to} is no endpoint of Service {service}")))
    }

    /// The pod with this UID, if it still has that address.
    fn resident(&self, address: IpAddr, uid: Option<&Arc<str>>) -> Step<&Pod, Dial> {
        let pods: Vec<&Pod> = self.residents_at(address).collect();
        let own = pods.iter().find(|pod| Some(&pod.meta.uid) == uid);
        let is_succeeded = |own: &Pod| !own.host_network && own.meta.terminating && pods.len() > 1;
        match own {
            Some(own) if !is_succeeded(own) => Ok(own),
            None if self.residents.values().any(|pod| Some(&pod.meta.uid) == uid) => {
                Err(Wait(format!("its pod does not show {address} yet")))
            }
            _ => Err(Refuse(format!("the pod that had {address} has gone"))),
        }
    }

    fn party<'a, V>(&self, address: IpAddr, pod: Option<&'a Pod>) -> Step<Party<'a>, V> {
        let Some(pod) = pod else { return Ok(Party::outsider(address)) };
        let name = Key::global(pod.meta.key.namespace.clone());
        let namespace = self
            .namespaces
            .last_known(&name)
            .ok_or_else(|| Wait(format!("namespace {name} is not known yet")))?;
        Ok(Party::pod(address, pod, namespace.labels.unpack()))
    }

    /// An outage of home's control plane closes what policies govern, and nothing else.
    fn admit<V>(&self, connection: Connection) -> Step<(), V> {
        match connection.judge(|namespace| self.policies.in_namespace(namespace).map(|policy| &**policy)) {
            Ruling::Ungoverned => Ok(()),
            _ if self.sight != Sight::Clear => Err(Wait(format!("{BLIND}, and NetworkPolicies govern this"))),
            Ruling::Admitted(_) => Ok(()),
            Ruling::Denied(why) => Err(Deny(why)),
        }
    }
}

pub fn is_in(range: ipnet::Ipv4Net, address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(address) if range.contains(&address))
}
