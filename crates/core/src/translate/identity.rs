//! Which API server a twin's in-cluster clients reach, and as whom.

use serde_json::{Value, json};

use crate::api::Json;
use crate::config::Config;
use crate::model::{ApiServer, HomePod};
use crate::spec::CONTAINER_LISTS;

/// A name that every API server's certificate covers. A host alias leads it home.
const API_NAME: &str = "kubernetes.default.svc";

pub fn remote_account(config: &Config, pod: &HomePod, spec: &Value) -> Option<String> {
    let account = spec["serviceAccountName"].as_str().unwrap_or("default");
    let mapped = config.remote.accounts.get(&pod.meta.key.sibling(account)).cloned();
    mapped.or_else(|| pod.adaptation.as_ref()?.remote_account.clone())
}

pub fn wants_remote_api(pod: &HomePod) -> bool {
    pod.api_server == Some(ApiServer::Remote)
}

/// The host and port at which a twin reaches home's API server.
pub fn home_api(config: &Config) -> (&str, u16) {
    match &config.network.home_api {
        Some((host, port)) if host.parse::<std::net::IpAddr>().is_err() => (host, *port),
        _ => (API_NAME, 443),
    }
}

/// Gives these variables to every container in a `spec` that has no `envFrom`, below its own in rank.
pub fn define(spec: &mut Value, variables: &[(String, String)]) {
    for list in CONTAINER_LISTS {
        for container in spec.items_mut(list) {
            let own = container["env"].clone();
            // Until the container defines one itself, a reference to it means ours.
            let counts = |name: &str| {
                let refers = |variable: &Value| variable["value"].text().contains(&format!("$({name})"));
                own.item("name", name).is_null() || own.items().iter().any(refers)
            };
            let ours = variables.iter().filter(|(name, _)| counts(name));
            container.prepend("env", ours.map(|(name, value)| json!({"name": name, "value": value})));
        }
    }
}
