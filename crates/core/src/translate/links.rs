//! The variables by which a kubelet names Services, for twins that get no right ones from their own.
//!
//! A kubelet ranks them below `envFrom`, and that below `env`. Ours get that rank from a ConfigMap that comes
//! first in `envFrom`, so it holds whatever the pod's own sources contain when a container starts.

use serde_json::{Value, json};

use super::identity;
use crate::api::{Json, name_of};
use crate::config::Config;
use crate::model::HomePod;
use crate::spec::{CONTAINER_LISTS, EPHEMERAL, Need, Source, all_containers};

/// The ConfigMaps that have no source at home: for home's API server, and for a namespace's Services.
pub const OF_API: &str = "holdfast-api-variables";
pub const OF_SERVICES: &str = "holdfast-service-variables";

/// Keeps them within a ConfigMap's size.
pub const MOST_SERVICES: usize = 1000;

pub type Variables = Vec<(String, String)>;

fn has_links(config: &Config, spec: &Value) -> bool {
    config.is_single() && spec["enableServiceLinks"] != false
}

/// Where nothing can compete with the API server's variables, `env` will do, and saves a copy.
fn may_compete(container: &Value) -> bool {
    let is_apis = |variable: &Value| variable["name"].text().starts_with("KUBERNETES_");
    !container["envFrom"].items().is_empty() || container["env"].items().iter().any(is_apis)
}

fn config_maps(api: bool, services: bool) -> impl Iterator<Item = &'static str> {
    api.then_some(OF_API).into_iter().chain(services.then_some(OF_SERVICES))
}

/// What a pod with this spec needs: all that it refers to, and the ConfigMaps that [`give`] adds.
pub fn with_needs(config: &Config, pod: &HomePod, spec: &Value) -> Vec<Need> {
    let api = !identity::wants_remote_api(pod) && all_containers(spec).any(may_compete);
    let ours = config_maps(api, has_links(config, spec)).map(|name| Need {
        source: Source::ConfigMap,
        name: name.into(),
        optional: false,
        ephemeral: false,
    });
    pod.needs.iter().cloned().chain(ours).collect()
}

/// Gives the variables to every container in `spec`, which is all or part of the pod's.
pub fn give(config: &Config, pod: &HomePod, spec: &mut Value) {
    let links = config.is_single() && has_links(config, &pod.spec.unpack());
    let leads_home = !identity::wants_remote_api(pod);
    for list in CONTAINER_LISTS.into_iter().chain([EPHEMERAL]) {
        for container in spec.items_mut(list) {
            let competes = may_compete(container);
            let maps = config_maps(leads_home && competes, links);
            container.prepend("envFrom", maps.map(|name| json!({"configMapRef": {"name": name}})));
            if leads_home && !competes {
                let plain =
                    of_api(config).into_iter().map(|(name, value)| json!({"name": name, "value": value}));
                container.prepend("env", plain);
            }
        }
    }
}

/// Takes our ConfigMaps out of a twin's spec.
pub(super) fn restore(spec: &mut Value) {
    let is_theirs = |from: &Value| ![OF_API, OF_SERVICES].contains(&from["configMapRef"]["name"].text());
    for list in CONTAINER_LISTS {
        spec.items_mut(list).iter_mut().for_each(|container| container.retain("envFrom", is_theirs));
    }
}

/// Each of the remote's own for its API server must be covered, so they are named for port 443 whatever home's is.
pub fn of_api(config: &Config) -> Variables {
    let (host, port) = identity::home_api(config);
    let all = variables("kubernetes", host, &json!({"spec": {"ports": [{"name": "https", "port": port}]}}));
    let usual = |name: String| name.replace(&format!("_{port}_TCP"), "_443_TCP");
    all.into_iter().flatten().map(|(name, value)| (usual(name), value)).collect()
}

/// For a pod that reaches home's own Services.
pub fn of_home<'a>(services: impl Iterator<Item = &'a Value>) -> Variables {
    let each = services.filter_map(|service| {
        let address = service["spec"]["clusterIP"].as_str().filter(|address| *address != "None")?;
        variables(name_of(service), address, service)
    });
    each.take(MOST_SERVICES).flatten().collect()
}

pub fn variables(name: &str, address: &str, content: &Value) -> Option<Variables> {
    let spelt = |name: &str| name.to_ascii_uppercase().replace('-', "_");
    let (stem, ports) = (spelt(name), content["spec"]["ports"].items());
    let host = if address.contains(':') { format!("[{address}]") } else { address.into() };
    let protocol = |port: &Value| port["protocol"].as_str().unwrap_or("TCP").to_ascii_lowercase();
    let url = |port: &Value| format!("{}://{host}:{}", protocol(port), port["port"]);
    let first = ports.first()?;
    let mut all = vec![
        ("SERVICE_HOST".into(), address.into()),
        ("SERVICE_PORT".into(), first["port"].to_string()),
        ("PORT".into(), url(first)),
    ];
    for port in ports {
        let (number, each) =
            (port["port"].to_string(), format!("PORT_{}_{}", port["port"], spelt(&protocol(port))));
        all.extend(
            port["name"].as_str().map(|name| (format!("SERVICE_PORT_{}", spelt(name)), number.clone())),
        );
        let parts =
            [("", url(port)), ("_PROTO", protocol(port)), ("_PORT", number), ("_ADDR", address.into())];
        all.extend(parts.map(|(part, value)| (format!("{each}{part}"), value)));
    }
    Some(all.into_iter().map(|(name, value): (String, String)| (format!("{stem}_{name}"), value)).collect())
}
