//! The record on a home pod: where its twin is, and which one it is.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Key, is_dns_label, is_safe_in_url, marks, short_hash};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u64,
    /// The home pod's UID, so that a record in a copied manifest counts for nothing.
    pub pod: Arc<str>,
    /// The remote's ID.
    pub remote: Arc<str>,
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<Arc<str>>,
    /// How many twins have been lost.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub losses: u64,
    /// By container, the restarts that came before the present twin.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub restarts: BTreeMap<String, u64>,
    /// By position, the `tolerationSeconds` that were cleared at home.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub toleration_seconds: BTreeMap<usize, i64>,
    /// How often a machine has been sought for it, and the attempt that is under way.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub attempts: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Box<Attempt>>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Record {
    pub fn place(&self) -> Key {
        Key::new(self.namespace.clone(), self.name.clone())
    }

    pub fn annotation(&self) -> Value {
        serde_json::to_string(self).unwrap_or_default().into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Recorded {
    No,
    Yes(Record),
    /// Written by a later release, and so left alone.
    Newer(u64),
}

impl Recorded {
    pub fn record(&self) -> Option<&Record> {
        if let Self::Yes(record) = self { Some(record) } else { None }
    }

    /// A damaged record counts as none: the twin's own marks then lead back to it.
    pub fn read(annotation: &str, pod_uid: &str) -> Self {
        let valid = |record: &Record| is_dns_label(&record.namespace) && is_safe_in_url(&record.name);
        match serde_json::from_str::<Record>(annotation) {
            Ok(record) if *record.pod != *pod_uid => Self::No,
            Ok(record) if record.format == marks::CURRENT_FORMAT && valid(&record) => Self::Yes(record),
            _ => {
                let loose: Value = serde_json::from_str(annotation).unwrap_or_default();
                loose["format"]
                    .as_u64()
                    .filter(|format| *format > marks::CURRENT_FORMAT)
                    .map_or(Self::No, Self::Newer)
            }
        }
    }
}

/// One try at getting a machine. It is recorded at home before it is made.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Attempt {
    /// `version` is the home pod's, for the tags, which must be the same in every repeat.
    Launch { shape: Shape, version: u64 },
    /// Of this warm machine.
    Claim(Arc<str>),
}

/// The parameters of a launch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub spot: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dedicated: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub image: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subnet: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<u32>,
}

impl Shape {
    /// For a tag. A pod takes a warm machine in any subnet.
    pub(crate) fn digest(&self) -> String {
        short_hash(&json!(Self { subnet: String::new(), ..self.clone() }).to_string())
    }
}
