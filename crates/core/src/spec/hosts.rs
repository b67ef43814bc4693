//! What holdfast has added to a twin's hosts file, as its spec shows it.

use serde_json::Value;

use crate::api::{Json, Packed};

/// The init container that corrects the hosts file, and the volume that holds the result.
pub const HOSTS: &str = "holdfast-hosts";

pub fn corrects_hosts(twin: &Value) -> bool {
    !twin["initContainers"].item("name", HOSTS).is_null()
}

/// Whether [`aliases`] could have made this one.
pub fn is_alias(alias: &Value) -> bool {
    matches!(alias["hostnames"].items().len(), 3 | 4)
        && alias["hostnames"][1] == format!("{}.svc", alias["hostnames"][2].text())
}

/// The addresses and short names in a twin's aliases, if it has any.
pub fn aliased(spec: &Value) -> Option<Packed> {
    let ours = spec["hostAliases"].items().iter().filter(|alias| is_alias(alias));
    let pairs: Value = ours.map(|alias| (alias["hostnames"][2].text(), alias["ip"].clone())).collect();
    pairs.entries().next().map(|_| Packed::new(&pairs))
}
