//! The checker of Secrets' copies: none is deleted from under a twin.

use std::collections::BTreeSet;

use holdfast_core::Config;
use holdfast_core::api::{Json, Key, Kind, marks, version_of};
use serde_json::Value;

use crate::names::{SECRET, TOKEN, place_of};
use crate::objects::{home_of, is_final, is_ours, is_terminating, uid};
use crate::server::Server;

#[derive(Clone, Default, Hash)]
pub struct SecretFacts {
    /// By UID, the copies that a twin mounts now.
    mounted: BTreeSet<String>,
    /// Each version of a copy that could ever have gone. A delete holds for one version only.
    spare: BTreeSet<(String, u64)>,
}

pub fn is_withheld(source: &Value) -> bool {
    source["metadata"]["annotations"][marks::REFLECT] == "false"
}

/// For each of a twin's references to the Secret, whether it is optional.
fn references<'a>(twin: &'a Value, secret: &'a str) -> impl Iterator<Item = bool> {
    let volumes = twin["spec"]["volumes"].items().iter();
    let sources = volumes.flat_map(|volume| volume["projected"]["sources"].items().iter().chain([volume]));
    let named = move |it: &&Value| it["secretName"] == secret || it["name"] == secret;
    sources.map(|source| &source["secret"]).filter(named).map(|it| it["optional"] == true)
}

impl SecretFacts {
    pub fn review(&mut self, config: &Config, home: &Server, remote: &Server) {
        self.mounted.clear();
        for (key, copy) in remote.all(Kind::Secret).filter(|(_, copy)| is_ours(config, copy)) {
            let twins =
                remote.all(Kind::Pod).filter(|(at, twin)| at.namespace == key.namespace && !is_final(twin));
            let mounts: Vec<bool> = twins.flat_map(|(_, twin)| references(twin, &key.name)).collect();
            let original = home_of(copy);
            let is_token = *original.name != *SECRET;
            let awaits = |(at, pod): (&Key, &std::sync::Arc<Value>)| {
                let volume = pod["spec"]["volumes"].item("name", if is_token { TOKEN } else { SECRET });
                (if is_token { *at == original } else { at.namespace == original.namespace })
                    && !(volume.is_null() || is_final(pod) || is_terminating(pod))
                    && ["", &*key.namespace].contains(&&*place_of(pod))
            };
            let is_spare = match home.get(Kind::Secret, &original) {
                _ if mounts.is_empty() && !home.all(Kind::Pod).any(awaits) => true,
                _ if is_token => false,
                Some(source) => is_withheld(source) || source["type"] != copy["type"],
                None => mounts.iter().all(|optional| *optional),
            };
            self.spare.extend(is_spare.then(|| (uid(copy).into(), version_of(copy))));
            self.mounted.extend((!mounts.is_empty()).then(|| uid(copy).into()));
        }
    }

    pub fn may_delete(&self, copy: &Value) -> Result<(), &'static str> {
        let is_free =
            !self.mounted.contains(uid(copy)) || self.spare.contains(&(uid(copy).into(), version_of(copy)));
        if is_free { Ok(()) } else { Err("a twin mounts it") }
    }
}
