//! From the second peering on, all of a home's peerings share one agent.

use serde_json::{Value, json};

use super::{Peering, Release, Stage};
use crate::api::Side::Home;
use crate::api::{Json, Kind, label, marks};
use crate::naming::installed;
use crate::ops::peering::shared;
use crate::ops::plan::{Go, Seen};

fn image(deployment: &Value) -> &str {
    deployment["spec"]["template"]["spec"]["containers"][0]["image"].text()
}

/// Such an agent has an identity in its cloud, and so is never shared.
fn is_for_machines(deployment: &Value) -> bool {
    let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].items();
    args.iter().any(|arg| arg.text().starts_with("--machines="))
}

impl Peering {
    /// The agents that Helm has installed beside this peering, the shared one among them.
    fn other_agents<'a>(&self, seen: &'a Seen) -> Go<impl Iterator<Item = &'a Value>> {
        let all = seen.list_in(Home, Kind::Deployment, &self.namespace, shared::agents())?.iter();
        Ok(all.filter(|it| {
            *label(it, marks::PEERING) != *self.order.config.node
                && installed::release_of(it).is_some()
                && !is_for_machines(it)
        }))
    }

    pub(super) fn find_company(&mut self, seen: &Seen) -> Go {
        let has_company = self.other_agents(seen)?.next().is_some();
        self.has_company = has_company;
        Ok(())
    }

    /// Before this peering gives up an agent of its own.
    pub(super) fn await_shared(&mut self, seen: &Seen) -> Go {
        let remedy = format!(
            "see `kubectl logs -n {} deployment/{}`, then run this again",
            self.namespace,
            shared::NAME
        );
        self.wait_for(seen, self.shortfall_of(seen, Home, shared::own())?, &remedy)
    }

    /// Another image means another version of the chart, whose remote half has to be upgraded first.
    pub(super) fn gather_others(&mut self, seen: &Seen) -> Go {
        let (shared, others): (Vec<&Value>, Vec<&Value>) =
            self.other_agents(seen)?.partition(|it| label(it, marks::PEERING).is_empty());
        for other in others {
            let node = label(other, marks::PEERING);
            self.then(match shared.first().is_some_and(|shared| image(shared) == image(other)) {
                true => Stage::Gather(self.sharing_release(installed::home_name(node), Vec::new())),
                false => Stage::Say(format!(
                    "Node {node} has an agent of its own, with another image. Upgrade it with `holdfast peer {node} --image IMAGE --remote-kubeconfig FILE`, and it shares this one."
                )),
            })?;
        }
        Ok(())
    }

    fn sharing_release(&self, name: String, fixed: Vec<(&'static str, String)>) -> Release {
        Release {
            side: Home,
            name,
            namespace: self.namespace.clone(),
            fixed,
            suggested: json!({"agent": {"shared": true}}),
        }
    }

    pub fn shared_release(&self) -> Release {
        let fixed = vec![
            ("side", "agent".into()),
            ("node", String::new()),
            ("homeId", self.order.config.home_id.to_string()),
        ];
        self.sharing_release(shared::NAME.into(), fixed)
    }
}
