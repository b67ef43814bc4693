//! A remote's half that lives in the one namespace which its owner has.

use super::{Peering, Stage};
use crate::api::Side::Remote;
use crate::api::{Key, Kind, label, marks};
use crate::ops::plan::{Go, Seen, require};
use crate::ops::rbac::beyond_admin;

impl Peering {
    /// Nobody can grant a permission that they lack, and the role `admin` lacks some that the chart would use.
    pub(super) fn find_rights(&mut self, seen: &Seen) -> Go {
        let Some(only) = self.order.config.layout.only() else { return Ok(()) };
        let mut lacking = Vec::new();
        for rule in beyond_admin() {
            for verb in rule.verbs {
                let review = seen.read(rule.review(Remote, verb, Some(only)).rehearsed(None))?;
                lacking.extend((review["status"]["allowed"] != true).then(|| rule.resource()));
            }
        }
        lacking.dedup();
        self.rights = Some(if lacking.is_empty() { "full" } else { "admin" });
        if lacking.is_empty() {
            return Ok(());
        }
        let relays = seen.get(Remote, Kind::Role, &Key::new(only.clone(), "relay"))?;
        require(label(relays, marks::PEERING) != self.order.config.suffix(), || {
            format!(
                "you lack permissions to {} in namespace {only}, and going on would remove the pod network from running pods; have the remote's admin apply deploy/roles-single-owner.yaml there, and bind it to you",
                lacking.join(", ")
            )
        })?;
        let for_home =
            if self.order.sides[0] { "" } else { " Home's owner must pass --set remote.rights=admin." };
        self.then(Stage::Say(format!(
            "You lack permissions to {} in namespace {only}, so there will be no pod network and no keeper. For those, have the \
             remote's admin bind deploy/roles-single-owner.yaml to you there, and run this again.{for_home}",
            lacking.join(", ")
        )))
    }
}
