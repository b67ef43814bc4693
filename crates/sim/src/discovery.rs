//! A model server's answer to a list of every kind.

use std::collections::BTreeSet;
use std::sync::Arc;

use holdfast_core::api::{Kind, Query};
use holdfast_core::inventory::Gathering;
use serde_json::Value;

use crate::server::Server;

pub fn inventory(server: &Server, namespace: &str, query: &Query) -> Arc<Value> {
    let stored = server.objects.keys().filter(|(_, key)| !key.namespace.is_empty()).map(|(kind, _)| *kind);
    let mut gathering = Gathering::default();
    for kind in stored.chain([Kind::Pod]).collect::<BTreeSet<_>>() {
        gathering.add(kind, server.select(kind, namespace, query).map(|item| Value::clone(item)).collect());
    }
    Arc::new(gathering.answer(namespace))
}
