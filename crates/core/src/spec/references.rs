//! What a pod refers to.

use std::sync::Arc;

use serde_json::Value;

use super::EPHEMERAL;
use crate::api::{Json, Kind, is_name, is_safe_in_url, marks};
use crate::naming::with_suffix;

/// What a copy is made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    Secret,
    ConfigMap,
    /// The service account tokens of one pod, which go by the pod's name.
    Tokens,
}

/// Every cluster publishes its own of these in every namespace, so home's need other names.
const PUBLISHED: [(&str, &str); 2] = [
    ("kube-root-ca.crt", "holdfast-home-root-ca.crt"),
    ("openshift-service-ca.crt", "holdfast-home-service-ca.crt"),
];

impl Source {
    pub fn kind(self) -> Kind {
        if self == Self::ConfigMap { Kind::ConfigMap } else { Kind::Secret }
    }

    /// Why a pod that needs this one cannot start.
    pub fn missing(self, name: &str) -> String {
        format!("{} {name:?} does not exist at home", self.kind().name())
    }

    /// Whether Kubernetes itself puts this one into every namespace.
    pub fn is_published(self, name: &str) -> bool {
        self == Self::ConfigMap && PUBLISHED.iter().any(|(home, _)| *home == name)
    }

    pub fn remote_name(self, name: &Arc<str>) -> Arc<str> {
        match self {
            Self::Tokens => with_suffix(name, "holdfast-tokens", 253).into(),
            Self::ConfigMap => {
                PUBLISHED.iter().find(|(home, _)| *home == &**name).map_or(name.clone(), |p| p.1.into())
            }
            Self::Secret => name.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Need {
    pub source: Source,
    pub name: Arc<str>,
    pub optional: bool,
    /// Whether only ephemeral containers have it. They never run again, so a remade twin does without.
    pub ephemeral: bool,
}

type Path = &'static [&'static str];

/// Where a container names a Secret or a ConfigMap.
const IN_CONTAINER: &[(Source, Path)] = &[
    (Source::Secret, &["env", "*", "valueFrom", "secretKeyRef"]),
    (Source::ConfigMap, &["env", "*", "valueFrom", "configMapKeyRef"]),
    (Source::Secret, &["envFrom", "*", "secretRef"]),
    (Source::ConfigMap, &["envFrom", "*", "configMapRef"]),
];

const IN_VOLUME: &[(Source, Path)] = &[
    (Source::Secret, &["secret"]),
    (Source::ConfigMap, &["configMap"]),
    (Source::Secret, &["projected", "sources", "*", "secret"]),
    (Source::ConfigMap, &["projected", "sources", "*", "configMap"]),
    (Source::Secret, &["azureFile"]),
    (Source::Secret, &["cephfs", "secretRef"]),
    (Source::Secret, &["cinder", "secretRef"]),
    (Source::Secret, &["csi", "nodePublishSecretRef"]),
    (Source::Secret, &["flexVolume", "secretRef"]),
    (Source::Secret, &["iscsi", "secretRef"]),
    (Source::Secret, &["rbd", "secretRef"]),
    (Source::Secret, &["scaleIO", "secretRef"]),
    (Source::Secret, &["storageos", "secretRef"]),
];

const HOLDERS: [(&str, &[(Source, Path)]); 4] = [
    ("initContainers", IN_CONTAINER),
    ("containers", IN_CONTAINER),
    (EPHEMERAL, IN_CONTAINER),
    ("volumes", IN_VOLUME),
];

pub(crate) const PROJECTIONS: Path = &["volumes", "*", "projected", "sources", "*"];

pub(crate) const FIELD_PATHS: [Path; 5] = [
    &[EPHEMERAL, "*", "env", "*", "valueFrom", "fieldRef", "fieldPath"],
    &["initContainers", "*", "env", "*", "valueFrom", "fieldRef", "fieldPath"],
    &["containers", "*", "env", "*", "valueFrom", "fieldRef", "fieldPath"],
    &["volumes", "*", "downwardAPI", "items", "*", "fieldRef", "fieldPath"],
    &["volumes", "*", "projected", "sources", "*", "downwardAPI", "items", "*", "fieldRef", "fieldPath"],
];

/// The downward API's fields that differ on the remote, and the marks that hold home's values.
const HOME_FIELDS: [(&str, &str, &str); 7] = [
    ("metadata.annotations", "annotations", marks::HOME_ANNOTATIONS),
    ("metadata.labels", "annotations", marks::HOME_LABELS),
    ("metadata.name", "annotations", marks::HOME_NAME),
    ("metadata.namespace", "annotations", marks::HOME_NAMESPACE),
    ("metadata.uid", "labels", marks::POD_UID),
    ("spec.nodeName", "labels", marks::NODE),
    ("spec.serviceAccountName", "annotations", marks::HOME_ACCOUNT),
];

fn walk<'a>(value: &'a Value, path: &[&str], visit: &mut impl FnMut(&'a Value)) {
    match path.split_first() {
        None => visit(value),
        Some((&"*", rest)) => value.items().iter().for_each(|item| walk(item, rest, visit)),
        Some((field, rest)) => value.get(field).into_iter().for_each(|inner| walk(inner, rest, visit)),
    }
}

/// What a path leads to. A `*` stands for each element of an array.
pub(crate) fn all_at<'a>(value: &'a Value, path: &[&str]) -> Vec<&'a Value> {
    let mut found = Vec::new();
    walk(value, path, &mut |one| found.push(one));
    found
}

pub(crate) fn walk_mut(value: &mut Value, path: &[&str], visit: &mut impl FnMut(&mut Value)) {
    match path.split_first() {
        None => visit(value),
        Some((&"*", rest)) => {
            value.as_array_mut().into_iter().flatten().for_each(|item| walk_mut(item, rest, visit))
        }
        Some((field, rest)) => {
            value.get_mut(field).into_iter().for_each(|inner| walk_mut(inner, rest, visit))
        }
    }
}

/// The name of the Secret or the ConfigMap in a reference.
pub(crate) fn name_in(reference: &Value) -> &str {
    reference["secretName"].as_str().unwrap_or(reference["name"].text())
}

/// Everything that must be copied for this pod.
pub fn needs(pod: &Arc<str>, spec: &Value) -> Vec<Need> {
    let mut needs = Vec::new();
    let mut add = |source, reference: &Value, optional, ephemeral| {
        let (name, optional) = (name_in(reference), optional || reference["optional"] == true);
        // The API accepts any text here, but no object can have such a name, and it must not reach a URL.
        if name.len() <= 253 && is_safe_in_url(name) {
            needs.push(Need { source, name: name.into(), optional, ephemeral });
        }
    };
    for (list, places) in HOLDERS {
        for holder in spec[list].items() {
            let ephemeral = list == EPHEMERAL;
            places.iter().for_each(|(source, path)| {
                walk(holder, path, &mut |found| add(*source, found, ephemeral, ephemeral))
            });
        }
    }
    spec["imagePullSecrets"].items().iter().for_each(|reference| add(Source::Secret, reference, true, false));
    if !token_projections(spec).is_empty() {
        needs.push(Need { source: Source::Tokens, name: pod.clone(), optional: false, ephemeral: false });
    }
    // A required use sorts first, and so is the one that stays.
    needs.sort();
    needs.dedup_by(|later, first| later.source == first.source && later.name == first.name);
    needs.shrink_to_fit();
    needs
}

/// The copies that a twin's spec refers to.
pub fn uses(spec: &Value) -> Box<[(Kind, Arc<str>)]> {
    let copies = needs(&Arc::default(), spec).into_iter().filter(|need| need.source != Source::Tokens);
    copies.map(|need| (need.source.kind(), need.name)).collect()
}

/// Gives every reference to a Secret or a ConfigMap another name, however odd its present one is.
pub(crate) fn rename_all(spec: &mut Value, mut new: impl FnMut(&str) -> String) {
    let mut rename = |reference: &mut Value| {
        for field in ["secretName", "name"] {
            if let Some(old) = reference.get_mut(field) {
                *old = new(old.text()).into();
            }
        }
    };
    for (list, places) in HOLDERS {
        for holder in spec.items_mut(list) {
            places.iter().for_each(|(_, path)| walk_mut(holder, path, &mut rename));
        }
    }
    spec.items_mut("imagePullSecrets").iter_mut().for_each(rename);
}

/// The home claim behind a volume. Home makes one for an ephemeral volume too.
pub fn claim_of(pod: &str, volume: &Value) -> Option<Arc<str>> {
    match volume["persistentVolumeClaim"]["claimName"].as_str() {
        Some(name) => is_name(name).then(|| name.into()),
        None => volume.get("ephemeral").map(|_| format!("{pod}-{}", volume["name"].text()).into()),
    }
}

/// The fields that the downward API is asked for.
pub(crate) fn fields_read(spec: &Value) -> Vec<&str> {
    FIELD_PATHS.iter().flat_map(|path| all_at(spec, path)).map(Json::text).collect()
}

pub fn reads_field(spec: &Value, field: &str) -> bool {
    fields_read(spec).contains(&field)
}

pub fn token_projections(spec: &Value) -> Vec<&Value> {
    all_at(spec, PROJECTIONS).into_iter().filter_map(|source| source.get("serviceAccountToken")).collect()
}

pub fn token_key(position: usize) -> String {
    format!("token-{position}")
}

/// `direction` turns a home spelling and a remote one into the old and the new.
pub(crate) fn respell(spec: &mut Value, direction: impl for<'a> Fn(&'a str, &'a str) -> (&'a str, &'a str)) {
    for (list, places) in HOLDERS {
        for holder in spec.items_mut(list) {
            for (_, path) in places.iter().filter(|(source, _)| *source == Source::ConfigMap) {
                walk_mut(holder, path, &mut |reference| {
                    let mut names = PUBLISHED.iter().map(|(home, remote)| direction(home, remote));
                    if let Some((_, new)) = names.find(|(old, _)| reference["name"] == *old) {
                        reference.set("name", new);
                    }
                });
            }
        }
    }
    for path in FIELD_PATHS {
        walk_mut(spec, path, &mut |field| {
            for (home, map, mark) in HOME_FIELDS {
                let remote = format!("metadata.{map}['{mark}']");
                let (old, new) = direction(home, &remote);
                if *field == old {
                    *field = new.into();
                }
            }
        });
    }
}
