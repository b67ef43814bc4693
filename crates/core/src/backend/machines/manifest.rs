//! A home pod as a static pod, which may refer to no API object.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::files::{Makings, WRITTEN};
use super::{mounts, strictness};
use crate::api::Json;
use crate::config::{Config, Driver, Settings};
use crate::guest::{disks, volume_path};
use crate::model::fleet::catalogue::GPU;
use crate::spec::{
    CONTAINER_LISTS, EPHEMERAL, Source, claim_of, host_port, own_containers, security, walk_mut,
};
use crate::translate;
use crate::translate::{fields, identity, resolution};

/// They chose the virtual node, or name something that only a cluster has.
const LEFT_OUT: [&str; 8] = [
    "affinity",
    "automountServiceAccountToken",
    "enableServiceLinks",
    EPHEMERAL,
    "imagePullSecrets",
    "nodeSelector",
    "tolerations",
    "topologySpreadConstraints",
];

/// Why a machine cannot run this pod, if it cannot.
pub fn refusal(config: &Config, settings: &Settings, spec: &Value) -> Option<String> {
    let volume = spec["volumes"].items().iter().find_map(|volume| {
        let is_known = |kind: &str| ["name", "emptyDir", "persistentVolumeClaim", "ephemeral"].contains(&kind) || WRITTEN.contains(&kind);
        let projected = volume["projected"]["sources"].items().iter().flat_map(Json::entries);
        let kinds = volume.entries().chain(projected.filter(|(kind, _)| *kind != "serviceAccountToken"));
        let kind = kinds.map(|(kind, _)| kind).find(|kind| !is_known(kind))?;
        Some(format!(
            "volume {} is refused: a machine has no {kind}, only secret, configMap, projected, downwardAPI and emptyDir volumes, and claims",
            volume["name"]
        ))
    });
    let claims = spec["volumes"].items().iter().filter(|volume| is_claim(volume)).count();
    let volume = volume.or_else(|| match claims {
   0 => None,
   _ if !settings.takes_claims => Some("its claims are refused, since the agent may not keep volumes; give it the roles of deploy/roles-machines.yaml, and restart it".into()),
   _ => (claims > mounts::MOST).then(|| format!("its claims are refused: a machine has at most {} disks", mounts::MOST)),
 });
    let is_set = |field: &&str| spec[field] == (*field != "hostUsers") || spec[field].is_string();
    let field =
        ["hostNetwork", "hostPID", "hostIPC", "hostUsers", "runtimeClassName"].into_iter().find(is_set);
    let field = field.map(|field| format!("spec.{field} is refused: a machine offers its pod no such thing"));
    let mut limited = own_containers(spec).flat_map(|container| container["resources"]["limits"].entries());
    let resource =
        limited.find(|(name, _)| !["cpu", "memory", "ephemeral-storage", GPU].contains(&name.as_str()));
    let resource = resource.map(|(name, _)| format!("the resource {name} is refused: no machine has it"));
    let port =
        host_port(spec).map(|port| format!("hostPort {port} is refused: the pod has an address of its own"));
    // A local machine shares its kernel with the agent. An instance has its guest, its key and its metadata.
    let prize = if settings.driver == Driver::Local { "this host" } else { "its machine" };
    let mut carried_out = spec.clone();
    carried_out.remove(EPHEMERAL);
    let breach = security::beyond_baseline(&carried_out).filter(|_| !config.host_access).map(|field| {
        format!("its {field} is refused: it would open {prize}; the operator can allow that with --allow-host-access")
    });
    volume.or(field).or(resource).or(port).or_else(|| strictness::refusal(spec)).or(breach)
}

/// The static pod, short of its [`surround`]ings. An error names a source that is missing, or has a key that cannot be a variable.
pub fn of(makings: &Makings, machine: &str) -> Result<Value, String> {
    let (mut spec, key) = (makings.spec.clone(), &makings.pod.meta.key);
    fields::remove_settled_at_home(&mut spec);
    LEFT_OUT.iter().for_each(|field| drop(spec.remove(field)));
    translate::keep_hostname(&mut spec, &key.name);
    let mut written = Vec::new();
    for volume in spec.items_mut("volumes").iter_mut().filter(|volume| is_written(volume)) {
        let name = volume.remove("name");
        *volume = json!({"name": name, "hostPath": {"path": volume_path(name.text()), "type": "Directory"}});
        written.push(name);
    }
    for volume in spec.items_mut("volumes").iter_mut().filter(|volume| is_claim(volume)) {
        let name = volume.remove("name");
        written.extend((volume["persistentVolumeClaim"]["readOnly"] == true).then(|| name.clone()));
        *volume = json!({"name": name, "hostPath": {"path": disks::path(name.text()), "type": "Directory"}});
    }
    for list in CONTAINER_LISTS {
        for container in spec.items_mut(list) {
            let variables = variables(makings, container)?;
            ["envFrom", "env"].iter().for_each(|field| drop(container.remove(field)));
            container.append("env", gpus(makings, container).into_iter().chain(variables));
            let mounts = container.items_mut("volumeMounts").iter_mut();
            mounts
                .filter(|mount| written.contains(&mount["name"]))
                .for_each(|mount| mount.set("readOnly", true));

            for bound in ["requests", "limits"] {
                walk_mut(container, &["resources", bound], &mut |amounts| drop(amounts.remove(GPU)));
            }
        }
    }
    let metadata = json!({"name": "pod", "namespace": key.namespace, "uid": machine});
    Ok(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
}

/// No device plugin runs here. NVIDIA's runtime gives all the machine's GPUs to a container that has these.
fn gpus(makings: &Makings, container: &Value) -> Vec<Value> {
    let devices = if container["resources"]["limits"][GPU].is_null() { "void" } else { "all" };
    let variables = [("NVIDIA_VISIBLE_DEVICES", devices), ("NVIDIA_DRIVER_CAPABILITIES", "all")];
    let has_gpus = makings.machine.is_some_and(|kind| kind.gpus > 0);
    variables.iter().filter(|_| has_gpus).map(|(name, value)| json!({"name": name, "value": value})).collect()
}

fn is_claim(volume: &Value) -> bool {
    claim_of("", volume).is_some()
}

pub fn is_written(volume: &Value) -> bool {
    WRITTEN.iter().any(|kind| !volume[kind].is_null())
}

fn variables(makings: &Makings, container: &Value) -> Result<Vec<Value>, String> {
    // The kubelet would expand what looks like a reference.
    let literal = |name: &str, text: &[u8]| json!({"name": name, "value": String::from_utf8_lossy(text).replace('$', "$$")});
    let mut all = Vec::new();
    for from in container["envFrom"].items() {
        for (source, field) in [(Source::Secret, "secretRef"), (Source::ConfigMap, "configMapRef")] {
            let data = from.get(field).map(|reference| makings.data(source, reference)).transpose()?;
            let named =
                |(key, text): (String, Vec<u8>)| literal(&format!("{}{key}", from["prefix"].text()), &text);
            all.extend(data.into_iter().flatten().flatten().map(named));
        }
    }
    all.iter().find_map(|variable| strictness::of_variable(variable["name"].text())).map_or(Ok(()), Err)?;
    for variable in container["env"].items() {
        let (name, from) = (variable["name"].text(), &variable["valueFrom"]);
        let references =
            [(Source::Secret, &from["secretKeyRef"]), (Source::ConfigMap, &from["configMapKeyRef"])];
        all.extend(match references.into_iter().find(|(_, reference)| !reference.is_null()) {
            Some((source, found)) => {
                makings.value(source, found, found["key"].text())?.map(|text| literal(name, &text))
            }
            None => {
                let field = makings.field(from["fieldRef"]["fieldPath"].text());
                Some(field.map_or_else(|| variable.clone(), |text| literal(name, text.as_bytes())))
            }
        });
    }
    Ok(all)
}

/// Adds what a kubelet at home would: the variables that name Services, and the cluster's DNS.
pub fn surround(config: &Config, manifest: &mut Value, links: &[(String, String)], dns: Option<IpAddr>) {
    let namespace = manifest["metadata"]["namespace"].text().to_owned();
    let spec = manifest.slot("spec");
    if let Some((host, port)) = &config.network.home_api {
        let api = [
            ("KUBERNETES_SERVICE_HOST".into(), host.clone()),
            ("KUBERNETES_SERVICE_PORT".into(), port.to_string()),
        ];
        identity::define(spec, &api);
    }
    identity::define(spec, links);
    resolution::use_dns(config, dns, &namespace, spec);
}
