//! Namespaces, on both sides.

use serde_json::Value;

use super::Owner;
use crate::api::{Json, Meta, Packed, marks};
use crate::config::{Config, Overrides};
use crate::engine::cached;
use crate::spec::Assigned;

#[derive(Clone, Debug, Hash)]
pub struct HomeNamespace {
    pub meta: Meta,
    pub overrides: Overrides,
    /// Whether its objects are reflected even while none of its pods is offloaded.
    pub offered: bool,
    pub labels: Packed,
    /// As in [`marks::AT_HOME`].
    pub at_home: Box<str>,
    pub assigned: Option<Box<Assigned>>,
}

impl HomeNamespace {
    pub fn read(object: &Value) -> Self {
        let (metadata, annotations) = (&object["metadata"], &object["metadata"]["annotations"]);
        Self {
            meta: Meta::read(object),
            overrides: Overrides::read(annotations),
            offered: annotations[marks::REFLECT].text().eq_ignore_ascii_case("true"),
            labels: Packed::new(&metadata["labels"]),
            at_home: annotations[marks::AT_HOME].text().into(),
            assigned: Assigned::read(object).map(Box::new),
        }
    }
}

#[derive(Clone, Debug, Hash)]
pub struct RemoteNamespace {
    pub meta: Meta,
    pub owner: Option<Owner>,
    pub abandoned: bool,
    /// Whether it was there before us, and so is never ours to delete.
    pub lent: bool,
    /// Whether it gives pods IDs of its own, as on OpenShift.
    pub assigns: bool,
}

impl RemoteNamespace {
    pub fn is_ours(&self, config: &Config) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.is(config))
    }

    pub fn read(object: &Value) -> Self {
        let [abandoned, lent] =
            [marks::ABANDONED, marks::LENT].map(|key| !object["metadata"]["annotations"][key].is_null());
        Self {
            meta: Meta::read(object),
            owner: Owner::read(object),
            abandoned,
            lent,
            assigns: Assigned::read(object).is_some(),
        }
    }
}

cached!(HomeNamespace, RemoteNamespace);
