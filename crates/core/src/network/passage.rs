//! What gateways and relays ask of each other, and how a core answers for one connection.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::Display;

use crate::api::{Json, Key};

/// How long a connection may wait. A kubelet reports a pod's address only after it has started the containers.
pub const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    /// That of a port in any object. Nothing for SCTP, which is not carried.
    pub fn of(port: &Value) -> Option<Self> {
        match port["protocol"].as_str() {
            None | Some("TCP") => Some(Self::Tcp),
            Some("UDP") => Some(Self::Udp),
            _ => None,
        }
    }
}

/// A port of a Service, an endpoint or a container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Port {
    pub name: Arc<str>,
    pub protocol: Protocol,
    pub number: u16,
}

impl Port {
    /// `field` holds the number.
    pub fn all<'a>(ports: &'a Value, field: &'a str) -> impl Iterator<Item = Self> {
        ports.items().iter().filter_map(move |port| {
            Some(Self {
                name: port["name"].text().into(),
                protocol: Protocol::of(port)?,
                number: port[field].as_u64()?.try_into().ok()?,
            })
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Verdict<T> {
    Pass(T),
    /// As a closed port would.
    Refuse(String),
    /// As a NetworkPolicy would: in silence, where that is possible.
    Deny(String),
    /// Something is not known yet. Ask again, and refuse after [`PATIENCE`].
    Wait(String),
}

impl<T> Verdict<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Verdict<U> {
        match self {
            Self::Pass(passage) => Verdict::Pass(change(passage)),
            Self::Refuse(why) => Verdict::Refuse(why),
            Self::Deny(why) => Verdict::Deny(why),
            Self::Wait(why) => Verdict::Wait(why),
        }
    }
}

/// The header of a stream.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Opening {
    Twin(ToTwin),
    Home(ToHome),
    Catalogue,
    Residents,
}

/// A twin is named by identity, never by address.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ToTwin {
    /// The home pod's UID, and the remote namespace and twin in its record.
    pub pod: Arc<str>,
    pub place: Arc<str>,
    pub twin: Option<Arc<str>>,
    pub protocol: Protocol,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ToHome {
    pub caller: Caller,
    pub target: Target,
}

/// A home pod, and the remote namespace of its twin.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Caller {
    pub pod: Key,
    pub uid: Arc<str>,
    pub place: Arc<str>,
}

/// An endpoint of a Service or, with no Service, a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    pub service: Option<Key>,
    pub protocol: Protocol,
    pub to: SocketAddr,
    /// The UID of the pod at that address.
    pub pod: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dial {
    /// The caller's address at home. With none it is the node's, since no reply to another would come back.
    pub from: Option<IpAddr>,
    pub to: SocketAddr,
}
