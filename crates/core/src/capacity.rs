//! What the virtual Node offers: the sum of the remote nodes that take ordinary pods.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::json::Json;
use crate::quantity;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resources(BTreeMap<String, u128>);

impl Resources {
    pub fn read(list: &Value) -> Self {
        Self(
            list.entries()
                .filter_map(|(name, amount)| Some((name.clone(), quantity::parse(amount.text())?)))
                .collect(),
        )
    }

    pub fn sum<'a>(all: impl Iterator<Item = &'a Self>) -> Self {
        let mut sum: BTreeMap<String, u128> = ["cpu", "memory", "pods"].map(|name| (name.into(), 0)).into();
        for (name, amount) in all.flat_map(|resources| &resources.0) {
            let total = sum.entry(name.clone()).or_default();
            // The API server caps a quantity here, and a capped one would be written again for ever.
            *total = total.saturating_add(*amount).min(u128::from(i64::MAX.unsigned_abs()) * 1000);
        }
        Self(sum)
    }

    pub fn json(&self) -> Value {
        self.0.iter().map(|(name, amount)| (name.clone(), quantity::format(*amount))).collect()
    }
}
