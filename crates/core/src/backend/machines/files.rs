//! The files of a pod's volumes, as a kubelet would write them.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::api::{Json, quantity};
use crate::config::Config;
use crate::guest::volumes::{File, Files};
use crate::model::HomePod;
use crate::model::fleet::catalogue::{GPU, Type};
use crate::spec::{Source, metadata, name_in, own_containers};

/// The kinds of volume that the volume manager writes.
pub const WRITTEN: [&str; 4] = ["secret", "configMap", "downwardAPI", "projected"];

/// All that a pod's files and variables are made from.
pub struct Makings<'a> {
    pub config: &'a Config,
    pub pod: &'a HomePod,
    pub spec: Value,
    pub passed_on: Value,
    /// Those that home has.
    pub sources: Sources,
    pub machine: Option<&'a Type>,
}

pub type Sources = BTreeMap<(Source, Arc<str>), Arc<Value>>;
type Data = BTreeMap<String, Vec<u8>>;

impl Makings<'_> {
    /// What a reference to a Secret or a ConfigMap leads to. Nothing if it is missing and may be.
    pub fn data(&self, source: Source, reference: &Value) -> Result<Option<Data>, String> {
        let name = name_in(reference);
        let Some(object) = self.sources.get(&(source, name.into())) else {
            return if reference["optional"] == true { Ok(None) } else { Err(source.missing(name)) };
        };
        let (plain, encoded) = if source == Source::Secret { ("", "data") } else { ("data", "binaryData") };
        let plain = object[plain].entries().map(|(key, text)| (key.clone(), text.text().into()));
        let decoded =
            |(key, text): (&String, &Value)| (key.clone(), STANDARD.decode(text.text()).unwrap_or_default());
        Ok(Some(plain.chain(object[encoded].entries().map(decoded)).collect()))
    }

    /// One key of such a reference.
    pub fn value(&self, source: Source, reference: &Value, key: &str) -> Result<Option<Vec<u8>>, String> {
        match self.data(source, reference)?.and_then(|mut data| data.remove(key)) {
            None if reference["optional"] != true => {
                Err(format!("{} {:?} has no key {key:?}", source.kind().name(), name_in(reference)))
            }
            found => Ok(found),
        }
    }

    /// Home's value for a field of the downward API. Nothing for those that the machine knows better.
    pub fn field(&self, path: &str) -> Option<String> {
        let (meta, subscript) = (&self.pod.meta, |map| metadata::subscript(path, map));
        let whole = |map| metadata::printed(&self.passed_on, map);
        Some(match (path, subscript("labels"), subscript("annotations")) {
            (_, Some(key), _) => metadata::at_home(&self.passed_on, "labels")[key].text().into(),
            (_, _, Some(key)) => metadata::at_home(&self.passed_on, "annotations")[key].text().into(),
            ("metadata.labels", ..) => whole("labels"),
            ("metadata.annotations", ..) => whole("annotations"),
            ("metadata.name", ..) => meta.key.name.to_string(),
            ("metadata.namespace", ..) => meta.key.namespace.to_string(),
            ("metadata.uid", ..) => meta.uid.to_string(),
            ("spec.nodeName", ..) => self.config.node.to_string(),
            ("spec.serviceAccountName", ..) => self.spec["serviceAccountName"].text().into(),
            ("status.hostIP" | "status.hostIPs", ..) => self.config.node_ip.to_string(),
            _ => return None,
        })
    }

    /// A limit that is not set is the machine's.
    fn resource(&self, reference: &Value) -> String {
        let (bound, name) = reference["resource"].text().split_once('.').unwrap_or_default();
        let container =
            own_containers(&self.spec).find(|container| container["name"] == reference["containerName"]);
        let set = container.and_then(|container| quantity::parse(container["resources"][bound][name].text()));
        let whole = self.machine.filter(|_| bound == "limits").map_or(0, |kind| match name {
            "cpu" => u128::from(kind.cpus),
            "memory" => u128::from(kind.room()) << 20,
            GPU => u128::from(kind.gpus),
            _ => 0,
        });
        let divisor =
            quantity::parse(reference["divisor"].text()).filter(|divisor| *divisor > 0).unwrap_or(1000);
        set.unwrap_or(whole * 1000).div_ceil(divisor).to_string()
    }

    /// The files of one volume. `token` is asked for each of its token projections in turn.
    pub fn volume(&self, volume: &Value, mut token: impl FnMut(&Value) -> Vec<u8>) -> Result<Files, String> {
        let (context, mut files) = (&self.spec["securityContext"], Files::new());
        let number = |value: &Value| value.as_u64().and_then(|number| u32::try_from(number).ok());
        let group = number(&context["fsGroup"]);
        let usual = WRITTEN.iter().find_map(|kind| number(&volume[kind]["defaultMode"])).unwrap_or(0o644);
        let mut put = |path: &str, content: Vec<u8>, mode: Option<u32>, user: u32| {
            let mode = mode.unwrap_or(usual) & 0o777 | if group.is_some() { 0o440 } else { 0 };
            let parts: Vec<&str> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
            files.insert(parts.join("/"), File { content, mode, user, group: group.unwrap_or(0) });
        };
        for part in [volume].into_iter().chain(volume["projected"]["sources"].items()) {
            for (source, reference) in
                [(Source::Secret, &part["secret"]), (Source::ConfigMap, &part["configMap"])]
            {
                if !reference.is_null() && reference["items"].items().is_empty() {
                    for (key, data) in self.data(source, reference)?.unwrap_or_default() {
                        put(&key, data, None, 0);
                    }
                }
                for item in reference["items"].items() {
                    if let Some(data) = self.value(source, reference, item["key"].text())? {
                        put(item["path"].text(), data, number(&item["mode"]), 0);
                    }
                }
            }
            for item in part["downwardAPI"]["items"].items() {
                let text = self.field(item["fieldRef"]["fieldPath"].text());
                let text = text.unwrap_or_else(|| self.resource(&item["resourceFieldRef"]));
                put(item["path"].text(), text.into(), number(&item["mode"]), 0);
            }
            if let Some(projection) = part.get("serviceAccountToken") {
                let mut users = own_containers(&self.spec)
                    .map(|c| number(&c["securityContext"]["runAsUser"]).or(number(&context["runAsUser"])));
                let user = users.next().flatten().filter(|first| users.all(|other| other == Some(*first)));
                let mode = user.or(group).map(|_| 0o600);
                put(projection["path"].text(), token(projection), mode, user.unwrap_or(0));
            }
        }
        Ok(files)
    }

    /// The pull secrets, as one Docker configuration. The first to name a registry wins.
    pub fn registries(&self) -> Files {
        let mut auths = json!({});
        for reference in self.spec["imagePullSecrets"].items().iter().rev() {
            let data = self.data(Source::Secret, reference).ok().flatten().unwrap_or_default();
            let parsed =
                |key: &str| data.get(key).and_then(|json| serde_json::from_slice::<Value>(json).ok());
            let found =
                parsed(".dockerconfigjson").map(|mut whole| whole.remove("auths")).or(parsed(".dockercfg"));
            for (registry, entry) in found.unwrap_or_default().entries() {
                auths.set(registry, entry.clone());
            }
        }
        [("config.json".into(), File::private(json!({"auths": auths}).to_string()))].into()
    }
}
