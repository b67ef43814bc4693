//! What a remote that dials home needs, beyond the chart.

use super::progress::why_unready;
use super::{Peering, Stage};
use crate::api::Side::{Home, Remote};
use crate::api::{Json, Key, Kind, Query};
use crate::naming::installed::COMPONENT;
use crate::ops::checkup::health::because;
use crate::ops::peering::{direct, docks};
use crate::ops::plan::{Go, Seen};

/// An address that is found counts only if the operator has given none. Rendering with this one shows which it is.
pub(super) const TRIAL: &str = "found:1";

impl Peering {
    pub(super) fn dock(&self) -> Key {
        docks::dock(&self.namespace, &self.order.config.node)
    }

    /// Leaves them the keys of this credential and of the others that are still valid.
    pub(super) fn key_diallers(&mut self, seen: &Seen) -> Go {
        let (config, Some(credential)) = (&self.order.config, &self.order.credential) else { return Ok(()) };
        let Some(key) = &credential.link_key else { return Ok(()) };
        // In this order, no key is seen without its anchor.
        let held = seen.get(Remote, Kind::Secret, &docks::dialler(config))?;
        let request = key.for_diallers(config, held, &credential.claims, &self.anchors(seen)?);
        self.deliver(seen, Remote, "", request)
    }

    pub(super) fn key_docks(&mut self, seen: &Seen) -> Go {
        let (dock, Some(credential)) = (self.dock(), &mut self.order.credential) else { return Ok(()) };
        let Some(key) = &credential.link_key else { return Ok(()) };
        // The remote's owner does not know home's namespace.
        credential.cluster.set("server", docks::server(&dock));
        let request = key.for_docks(&self.order.config.node, &dock, seen.get(Home, Kind::Secret, &dock)?);
        self.deliver(seen, Home, "", request)
    }

    /// Gives the diallers the address of the docks' Service or, with two owners, tells it.
    pub(super) fn lead_home(&mut self, seen: &Seen) -> Go {
        let (dock, remote) = (self.dock(), self.order.sides[Remote as usize]);
        let service = seen.get(Home, Kind::Service, &dock)?;
        let is_given = remote && self.half(Remote).dials.as_deref() != Some(TRIAL);
        if is_given || !matches!(service["spec"]["type"].text(), "LoadBalancer" | "NodePort") {
            return Ok(());
        }
        let Some(address) = direct::address(service, seen.list(Home, Kind::Node, Query::default())?) else {
            let awaited = Some(format!("Service {dock} at home to get an address"));
            return self.wait_for(seen, awaited, "run this again, or pass --dial-home HOST:PORT too");
        };
        if remote
            && docks::dialled(seen.get(Remote, Kind::Deployment, &docks::dialler(&self.order.config))?)
                != Some(&address)
        {
            self.found[Remote as usize] = Some(address.clone());
            self.then(Stage::Install(Remote))?;
        }
        self.then(Stage::Say(format!("The docks take links at {address}.")))
    }

    /// All that is at home waits for this, and only a dialler knows why it fails.
    pub(super) fn await_dialler(&mut self, seen: &Seen) -> Go {
        let dialler = docks::dialler(&self.order.config);
        let deployment = seen.get(Remote, Kind::Deployment, &dialler)?;
        let is_ready = deployment["status"]["readyReplicas"].as_u64().is_some_and(|ready| ready > 0);
        let Some(address) = docks::dialled(deployment).filter(|_| !is_ready) else { return Ok(()) };
        let its = Query::default().label(COMPONENT, &dialler.name);
        let pod = seen.list_in(Remote, Kind::Pod, &dialler.namespace, its)?.first();
        let awaited =
            because(format!("the remote to dial home at {address}"), why_unready(seen, Remote, pod)?);
        let remedy = "the remote's pods must reach that address; --dial-home HOST:PORT gives another";
        self.wait_for(seen, Some(awaited), remedy)
    }
}
