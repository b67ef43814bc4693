//! Secrets and ConfigMaps, and their copies.

use std::sync::Arc;

use serde_json::Value;

use super::Owner;
use crate::api::{Key, Meta, Timestamp, fingerprint, marks};
use crate::config::Config;
use crate::engine::cached;
use crate::spec::{Source, metadata};

/// A Secret or ConfigMap of ours on the remote. Its data is not kept.
#[derive(Clone, Debug, Hash)]
pub struct Copy {
    pub meta: Meta,
    pub owner: Owner,
    pub source: Source,
    pub digest: u64,
    pub minted: Option<Minted>,
}

#[derive(Clone, Debug, Hash)]
pub struct Minted {
    pub holder: Arc<str>,
    pub at: Timestamp,
    pub expires: Timestamp,
}

impl Copy {
    pub fn read(source: Source, object: &Value) -> Option<Self> {
        let annotations = &object["metadata"]["annotations"];
        let minted = annotations[marks::MINTED_FOR].as_str().map(|holder| Minted {
            holder: holder.into(),
            at: Timestamp::parse(&annotations[marks::MINTED_AT]).unwrap_or_default(),
            expires: Timestamp::parse(&annotations[marks::EXPIRES_AT]).unwrap_or_default(),
        });
        let (source, digest) = if minted.is_some() { (Source::Tokens, 0) } else { (source, digest(object)) };
        Some(Self { meta: Meta::read(object), owner: Owner::read(object)?, source, digest, minted })
    }
}

pub const CONTENT: [&str; 3] = ["type", "data", "binaryData"];

/// A digest of the parts of a copy that come from home.
fn digest(copy: &Value) -> u64 {
    fingerprint(&(CONTENT.map(|field| &copy[field]), metadata::from_home(&copy["metadata"])))
}

/// Whether the owner of a Secret or a ConfigMap keeps it at home. A misspelt no must not let it out.
pub fn is_withheld(source: &Value) -> bool {
    let word = source["metadata"]["annotations"][marks::REFLECT].as_str();
    word.is_some_and(|word| !word.eq_ignore_ascii_case("true"))
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CopyId {
    pub source: Source,
    pub home: Key,
    /// The remote namespace.
    pub place: Arc<str>,
}

impl CopyId {
    pub fn remote(&self, config: &Config) -> Key {
        let home = self.home.sibling(self.source.remote_name(&self.home.name));
        Key::new(self.place.clone(), config.remote_name(&home))
    }

    pub fn of(copy: &Copy) -> Self {
        Self { source: copy.source, home: copy.owner.home.clone(), place: copy.meta.key.namespace.clone() }
    }
}

cached!(Copy);
