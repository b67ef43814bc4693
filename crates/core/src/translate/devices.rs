//! Leads a pod's `resourceClaims` to the claims that are made for it on the remote.

use serde_json::{Value, json};

use crate::api::{Json, short_hash};
use crate::config::Config;
use crate::model::HomePod;

/// A twin that was lost may still hold its devices, so the next has claims of its own.
pub fn claim_name(pod: &HomePod, entry: &str, losses: u64) -> String {
    format!("holdfast-{}-{losses}-{entry}", short_hash(&pod.meta.uid))
}

pub(super) fn redirect(pod: &HomePod, losses: u64, spec: &mut Value) {
    for entry in spec.items_mut("resourceClaims") {
        let name = entry["name"].text();
        *entry = json!({"name": name, "resourceClaimName": claim_name(pod, name, losses)});
    }
}

pub(super) fn refusal(config: &Config, spec: &Value) -> Option<String> {
    let entries = Some(spec["resourceClaims"].items()).filter(|entries| !entries.is_empty())?;
    let why = match () {
        () if config.machines.is_some() || config.tenant || config.isolated => {
            "this node cannot claim devices"
        }
        () if entries.iter().all(|entry| entry["resourceClaimTemplateName"].is_string()) => return None,
        () => "a device claimed at home does not exist on the remote; use a ResourceClaimTemplate",
    };
    Some(format!("spec.resourceClaims is refused: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_claims_from_templates_go_to_a_cluster() {
        let (template, named) =
            (json!({"resourceClaimTemplateName": "a"}), json!({"resourceClaimName": "b"}));
        let (usual, isolated) = (Config::new("v", "h"), Config { isolated: true, ..Config::new("v", "h") });
        for (config, entries, is_refused) in [
            (&usual, json!([template]), false),
            (&usual, json!([template, named]), true),
            (&isolated, json!([template]), true),
            (&isolated, json!([]), false),
        ] {
            assert_eq!(
                refusal(config, &json!({"resourceClaims": entries})).is_some(),
                is_refused,
                "{entries}"
            );
        }
    }
}
