//! What the operator chose for one agent.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::api::Kind;
use crate::capacity::Resources;
use crate::network::Network;
use crate::object::Key;
use crate::placement::{AllowList, Layout};
use crate::policy::Policy;

#[derive(Clone, Debug, Hash)]
pub struct Config {
    pub node: Arc<str>,
    /// The UID of home's `kube-system`.
    pub home_id: Arc<str>,
    pub node_ip: IpAddr,
    pub port: u16,
    /// Where this process listens. Holding that port proves that an earlier holder is dead.
    pub address: String,
    /// Tells this process from every other.
    pub instance: String,
    pub layout: Layout,
    pub namespaces: AllowList,
    /// Whether twins may use the remote's host namespaces and host paths.
    pub host_access: bool,
    pub policy: Policy,
    /// How long pods stay Ready once the link is down.
    pub partition_grace: Duration,
    pub quarantine: Duration,
    pub remote: OnRemote,
    pub network: Network,
    /// The kinds that are reflected besides the usual ones.
    pub listed: Vec<Kind>,
    /// The percentage of the remote that this node may offer.
    pub share: Option<u8>,
    /// What the node offers even if the remote has less.
    pub declared: Resources,
}

/// What every twin gets on the remote.
#[derive(Clone, Debug, Default, Hash)]
pub struct OnRemote {
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Value>,
    pub priority_class: Option<String>,
    pub runtime_class: Option<String>,
    pub storage_class: Option<String>,
    /// By home service account, the remote one that its twins run as.
    pub accounts: BTreeMap<Key, String>,
}

impl Config {
    /// The defaults, which the command line documents.
    pub fn new(node: &str, home_id: &str) -> Self {
        Self {
            node: node.into(),
            home_id: home_id.into(),
            node_ip: [127, 0, 0, 1].into(),
            port: 10250,
            address: String::new(),
            instance: String::new(),
            layout: Layout::Suffixed,
            namespaces: AllowList::default(),
            host_access: false,
            policy: Policy::default(),
            partition_grace: Duration::from_secs(30),
            quarantine: Duration::from_secs(300),
            remote: OnRemote::default(),
            network: Network::default(),
            listed: Vec::new(),
            share: None,
            declared: Resources::default(),
        }
    }

    pub fn reflected(&self) -> impl Iterator<Item = Kind> {
        crate::reflection::USUAL.into_iter().chain(self.listed.iter().copied())
    }
}
