//! Ingresses.

use serde_json::Value;

use crate::api::{Json, Key};
use crate::config::Config;
use crate::spec::walk_mut;

const REFERENCES: [&[&str]; 5] = [
    &["defaultBackend", "service", "name"],
    &["defaultBackend", "resource", "name"],
    &["rules", "*", "http", "paths", "*", "backend", "service", "name"],
    &["rules", "*", "http", "paths", "*", "backend", "resource", "name"],
    &["tls", "*", "secretName"],
];

pub fn translate(config: &Config, home: &Key, ingress: &mut Value) -> Option<&'static str> {
    for path in REFERENCES {
        walk_mut(ingress.slot("spec"), path, &mut |name| {
            *name = (*config.remote_name(&home.sibling(name.text()))).into()
        });
    }
    None
}

pub fn leads_to(mut ingress: Value, service: &str) -> bool {
    let mut found = false;
    for path in REFERENCES.into_iter().filter(|path| path.contains(&"service")) {
        walk_mut(ingress.slot("spec"), path, &mut |name| found |= name == service);
    }
    found
}
