//! Ingresses.

use serde_json::Value;

use crate::api::{Json, Key};
use crate::config::Config;
use crate::spec::{all_at, walk_mut};

const REFERENCES: [&[&str]; 5] = [
    &["defaultBackend", "service", "name"],
    &["defaultBackend", "resource", "name"],
    &["rules", "*", "http", "paths", "*", "backend", "service", "name"],
    &["rules", "*", "http", "paths", "*", "backend", "resource", "name"],
    &["tls", "*", "secretName"],
];

pub fn translate(config: &Config, home: &Key, ingress: &mut Value) {
    for path in REFERENCES {
        walk_mut(ingress.slot("spec"), path, &mut |name| {
            *name = (*config.remote_name(&home.sibling(name.text()))).into()
        });
    }
}

pub fn leads_to(ingress: &Value, service: &str) -> bool {
    let paths = REFERENCES.into_iter().filter(|path| path.contains(&"service"));
    paths.flat_map(|path| all_at(&ingress["spec"], path)).any(|name| name == service)
}
