//! The network between the two clusters: who may reach whom, and at which address.
//!
//! The agent gives out addresses. A [`Gateway`] on each of home's nodes and a few [`Relay`]s on the remote each
//! watch their own cluster, so traffic does not depend on the agent. The gateway trusts nothing that a relay says.
//! A [`Capturer`] on a node of the remote, and an [`Outpost`] on a machine, bring it calls to home's own addresses.

pub(crate) mod addresses;
mod atlas;
mod bare;
mod catalogue;
mod gateway;
pub mod inquiry;
mod outpost;
mod passage;
pub(crate) mod path;
mod policy;
mod relay;
pub mod report;
mod routes;

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

pub use atlas::FarEnd;
pub use bare::{FOLDED, Translations};
pub use catalogue::{Cursor, News};
pub use gateway::{Beyond, Gateway};
pub use ipnet::{IpNet, Ipv4Net};
pub use outpost::{Diversion, OUTPOST_PORT, Outpost};
pub use passage::{Caller, Dial, Opening, PATIENCE, Protocol, Target, ToHome, ToTwin, Verdict};
pub use relay::{Answer, Captive, Capturer, Captures, Data, Post, Question, Relay};
pub(crate) use relay::{Remnant, StandIn};
pub use routes::Routes;

pub const USUAL_DOMAIN: &str = "cluster.local";
/// Where a relay or a forwarder answers, behind port 53 of its Service.
pub const DNS_PORT: u16 = 5353;
/// The ports of a relay that lead home. They end where the kernel's own choices begin.
pub const DOORS: RangeInclusive<u16> = 10_000..=32_767;
/// The label that tells gateways and relays from the chart's other pods.
pub const COMPONENT: &str = "app.kubernetes.io/component";

#[derive(Clone, Debug, Hash)]
pub struct Network {
    pub routes: Routes,
    pub relayed: Option<Relayed>,
    /// Home's cluster domain, and the remote's.
    pub domain: String,
    pub remote_domain: String,
    /// Where twins find a `holdfast dns`.
    pub dns: Option<IpAddr>,
    /// Where twins reach home's API server. With none, they use its own endpoints.
    pub home_api: Option<(String, u16)>,
    /// Whether an annotation can make something public on the remote.
    pub exposure: bool,
}

/// Gateways and relays carry the pods' traffic.
#[derive(Clone, Debug, Hash)]
pub struct Relayed {
    /// The addresses that home shows for this node's pods.
    pub range: Ipv4Net,
    pub relay_namespace: Arc<str>,
    pub gateway_namespace: Arc<str>,
}

impl Network {
    /// Whether twins ask a name server of ours.
    pub fn has_resolver(&self) -> bool {
        self.dns.is_some() || self.relayed.is_some()
    }
}

impl Default for Network {
    fn default() -> Self {
        Self {
            routes: Routes::default(),
            relayed: None,
            domain: USUAL_DOMAIN.into(),
            remote_domain: USUAL_DOMAIN.into(),
            dns: None,
            home_api: None,
            exposure: false,
        }
    }
}
