//! What the manifests of one half of the chart call for. Only Helm knows what the operator's values come to.

use ipnet::Ipv4Net;
use serde_json::Value;

use super::Peering;
use crate::api::{Json, Side, name_of};
use crate::config::flags;
use crate::ops::checkup::health::component;
use crate::ops::peering::docks;

#[derive(Default)]
pub(super) struct Half {
    /// Nothing if it has no gateways.
    pub range: Option<Ipv4Net>,
    /// Gateways are. The remote's half has such only if its owner asks for that.
    pub is_privileged: bool,
    pub follows_liqo: bool,
    /// Whether it leaves its Node to the shared agent.
    pub shares: bool,
    /// The address that its diallers have.
    pub dials: Option<String>,
}

impl Peering {
    /// A value that only home's half took would seem to be in force, be it a limit on what the agent may do.
    pub fn spares_remote(before: &[Value], after: &[Value]) -> Result<(), String> {
        let only_in = |one: &[Value], other: &[Value]| one.iter().find(|it| !other.contains(it)).cloned();
        let Some(object) = only_in(after, before).or_else(|| only_in(before, after)) else { return Ok(()) };
        Err(format!(
            "these values also change the remote's half, such as its {} {}; add --remote-kubeconfig FILE. \
             If that half has another owner, add --half home, and have that owner pass the same values",
            object["kind"].text(),
            name_of(&object)
        ))
    }

    /// Finds mistakes before anything is changed.
    pub fn rendered(&mut self, side: Side, manifests: &[Value]) -> Result<(), String> {
        let pods = manifests.iter().map(|object| &object["spec"]["template"]["spec"]);
        let containers: Vec<_> =
            pods.flat_map(|pod| [&pod["initContainers"], &pod["containers"]]).flat_map(Json::items).collect();
        let settings =
            manifests.iter().find(|object| object["kind"] == "ConfigMap" && component(object) == "agent");
        let flags: Value =
            settings.and_then(|it| serde_json::from_str(it["data"]["flags"].text()).ok()).unwrap_or_default();
        let args = || containers.iter().flat_map(|it| it["args"].items()).chain(flags.items());
        let flag = |name| args().find_map(|arg| arg.text().strip_prefix(name));
        let range = flag("--pod-range=").map(flags::pod_range).transpose();
        let half = Half {
            range: range.map_err(|why| format!("network.podRange: {why}"))?,
            is_privileged: self.order.fleet.is_some()
                || containers.iter().any(|it| it["securityContext"]["privileged"] == true),
            follows_liqo: flag("--liqo").is_some(),
            shares: settings.is_some(),
            dials: manifests.iter().find_map(docks::dialled).map(Into::into),
        };
        let layout = flag("--layout=").unwrap_or("");
        if layout.strip_prefix("single:").is_some_and(|only| only != self.order.config.layout.within()) {
            return Err(format!("pass --layout {layout}, since it also says where the remote's half goes"));
        }
        let has = |part| manifests.iter().any(|object| component(object) == part);
        let is_keyed =
            self.order.credential.as_ref().filter(|_| side == Side::Home).map(|it| it.link_key.is_some());
        Err(match () {
            () if has("dialler") && self.order.server.is_some() => {
                "this remote dials home, so home does not dial it; drop --remote-server"
            }
            () if has("dialler") && half.dials.is_none() => {
                "the remote's half needs the address to dial, which this run cannot look up at home; pass --dial-home HOST:PORT"
            }
            () if is_keyed == Some(true) && !has("dock") => "that credential's remote dials home; pass --dial-home",
            () if is_keyed == Some(false) && has("dock") => {
                "that credential's remote does not dial home; have its owner pass --dial-home HOST:PORT"
            }
            () => {
                self.halves[side as usize] = half;
                return Ok(());
            }
        }
        .into())
    }
}
