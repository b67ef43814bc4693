//! How a command knows an orphan.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::api::{Json, Key, Meta};
use crate::model::{Twin, is_orphan};

/// All of home's pods, by one consistent list. List the twins first, or a new pod's would look orphaned.
pub struct Census(BTreeMap<Key, Value>);

impl Census {
    /// Nothing for an answer that is not a whole list.
    pub fn read(list: &Value) -> Option<Self> {
        let is_whole =
            list["metadata"]["resourceVersion"].is_string() && list["metadata"]["continue"].text().is_empty();
        is_whole.then(|| {
            Self(list["items"].items().iter().map(|pod| (Meta::read(pod).key, pod.clone())).collect())
        })
    }

    /// The pod that has the name which this twin stands for.
    fn holder(&self, twin: &Twin) -> Option<&Value> {
        self.0.get(&twin.owner.home)
    }

    pub fn is_orphan(&self, twin: &Twin) -> bool {
        is_orphan(twin, self.holder(twin).map(Meta::read).as_ref())
    }
}
