//! What every object, and every pod, says of itself.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Json, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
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
            terminating: is_terminating(object),
        }
    }
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].text()
}

/// Empty if the object lacks it.
pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["annotations"][key].text()
}

/// Empty if the object lacks it.
pub fn label<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["labels"][key].text()
}

pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// The resource version of an object or a list.
pub fn version_of(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].text().parse().unwrap_or(0)
}

pub(crate) fn controller(object: &Value) -> Option<&Value> {
    object["metadata"]["ownerReferences"].items().iter().find(|owner| owner["controller"] == true)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::EnumString)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

impl Phase {
    pub fn read(status: &Value) -> Self {
        status["phase"].text().parse().unwrap_or_default()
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
    pub(crate) fn read(metadata: &Value) -> Option<Self> {
        let ends = Timestamp::parse(&metadata["deletionTimestamp"])?;
        Some(Self { seconds: metadata["deletionGracePeriodSeconds"].as_u64().unwrap_or(0), ends })
    }
}
