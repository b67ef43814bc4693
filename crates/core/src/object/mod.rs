//! The small projections of API objects that decisions need.

mod home_pod;
mod offloading;
mod others;
mod record;
mod reflected;
mod room;
mod storage;
mod twin;

use std::fmt;
use std::sync::Arc;

pub use home_pod::{Class, HomePod};
pub use offloading::{Offloading, Whereabouts};
pub(crate) use others::{Copy, HomeNamespace, Node, RemoteNamespace, Template};
pub use record::{Record, Recorded};
pub(crate) use reflected::{Original, Reflected};
pub(crate) use room::{Neighbour, Offer, Quota, RemoteNode, Sibling};
use serde_json::{Value, json};
pub(crate) use storage::{Claim, RemoteClaim, StorageClass, Volume};
pub use twin::{Twin, Verdict};

use crate::json::Json;
use crate::time::Timestamp;
use crate::{Config, marks};

pub(crate) fn controller(object: &Value) -> Option<&Value> {
    object["metadata"]["ownerReferences"].items().iter().find(|owner| owner["controller"] == true)
}

#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Key {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(namespace: impl Into<Arc<str>>, name: impl Into<Arc<str>>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn global(name: impl Into<Arc<str>>) -> Self {
        Self { namespace: Arc::default(), name: name.into() }
    }

    /// Another object in the same namespace.
    pub fn sibling(&self, name: impl Into<Arc<str>>) -> Self {
        Self::new(self.namespace.clone(), name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{separator}{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Meta {
    pub key: Key,
    pub uid: Arc<str>,
    pub version: u64,
    pub terminating: bool,
}

impl Meta {
    pub fn read(object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self {
            key: Key::new(metadata["namespace"].text(), metadata["name"].text()),
            uid: metadata["uid"].text().into(),
            version: version_of(object),
            terminating: !metadata["deletionTimestamp"].is_null(),
        }
    }
}

/// The resource version of an object or a list.
pub fn version_of(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].text().parse().unwrap_or(0)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
}

impl Phase {
    pub fn read(status: &Value) -> Self {
        match status["phase"].text() {
            "Running" => Self::Running,
            "Succeeded" => Self::Succeeded,
            "Failed" => Self::Failed,
            _ => Self::Pending,
        }
    }

    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

/// A pod's graceful deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grace {
    pub seconds: u64,
    pub ends: Timestamp,
}

impl Grace {
    fn read(metadata: &Value) -> Option<Self> {
        let ends = Timestamp::parse(&metadata["deletionTimestamp"])?;
        Some(Self { seconds: metadata["deletionGracePeriodSeconds"].as_u64().unwrap_or(0), ends })
    }
}

/// Whose a remote object is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    pub home_id: Arc<str>,
    pub node: Arc<str>,
    /// The home object that it stands for. A namespace has an empty name.
    pub home: Key,
    /// Whether it is of the layout `single`.
    pub hashed: bool,
}

impl Owner {
    /// Nothing for an object that is unmarked, or marked in a newer format.
    pub fn read(object: &Value) -> Option<Self> {
        let (labels, annotations) = (&object["metadata"]["labels"], &object["metadata"]["annotations"]);
        if annotations[marks::FORMAT].text().parse() != Ok(marks::CURRENT_FORMAT) {
            return None;
        }
        Some(Self {
            hashed: !labels[marks::SCOPE].is_null(),
            home_id: labels[marks::HOME].as_str()?.into(),
            node: labels[marks::NODE].as_str()?.into(),
            home: Key::new(
                annotations[marks::HOME_NAMESPACE].as_str()?,
                annotations[marks::HOME_NAME].text(),
            ),
        })
    }

    pub fn is(&self, config: &Config) -> bool {
        self.home_id == config.home_id && self.node == config.node
    }

    /// For an object that [is](Self::is) this agent's and is to be kept, saves two strings.
    pub(crate) fn share_with(&mut self, config: &Config) {
        (self.home_id, self.node) = (config.home_id.clone(), config.node.clone());
    }

    /// As [`Config::remote_name`], for whoever has only the marks.
    pub fn remote_name(&self, name: &Arc<str>) -> Arc<str> {
        if !self.hashed {
            return name.clone();
        }
        crate::hashed::name(
            &crate::config::suffix(&self.home_id, &self.node),
            &self.home.sibling(name.clone()),
        )
    }

    /// Metadata that marks a remote object as this agent's, standing for `home`.
    pub fn marks(config: &Config, home: &Key) -> Value {
        let mut metadata = json!({
            "labels": {marks::HOME: config.home_id, marks::NODE: config.node},
            "annotations": {marks::FORMAT: marks::CURRENT_FORMAT.to_string(), marks::HOME_NAMESPACE: home.namespace},
        });
        metadata.slot("labels").set(marks::SCOPE, config.scope(&home.namespace));
        if !home.name.is_empty() {
            metadata.slot("annotations").set(marks::HOME_NAME, &*home.name);
        }
        metadata
    }
}

/// What a cache can hold.
pub(crate) trait Cached: Clone {
    fn meta(&self) -> &Meta;
}

macro_rules! cached {
    ($($projection:ty),*) => {$(
        impl $crate::object::Cached for $projection {
            fn meta(&self) -> &$crate::object::Meta {
                &self.meta
            }
        }
    )*};
}
pub(crate) use cached;
cached!(HomePod, Twin, Copy, HomeNamespace, RemoteNamespace, Node, Template, Original, Reflected);
cached!(
    RemoteNode,
    Neighbour,
    Quota,
    Sibling,
    Claim,
    RemoteClaim,
    StorageClass,
    Volume,
    Offloading,
    crate::binding::Unbound
);
