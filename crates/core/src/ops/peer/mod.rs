//! `holdfast peer`, as an agenda of plans and of Helm's runs. Each can be repeated, so a second run finishes or updates
//! the first.

mod credential;
mod dial_home;
mod half;
mod install;
mod network;
mod progress;
mod sharing;
mod single;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

pub use credential::Credential;
use half::Half;

use super::peering::keys::Pair;

use super::plan::{Go, Seen};
use crate::api::Side::{Home, Remote};
use crate::api::{Json, Key, Kind, Query, Side, marks};
use crate::config::{Config, Driver};
use crate::naming::installed::{self, COMPONENT};

/// What the operator has asked for, and what only the shell can come by.
pub struct Order {
    pub config: Config,
    /// The agent's namespace at home, if one is named.
    pub namespace: Option<String>,
    /// Whether this run does home's half, and the remote's.
    pub sides: [bool; 2],
    /// Whether the remote's half is left out only because no remote was named, and not by `--half`.
    pub lacks_remote: bool,
    pub dry_run: bool,
    pub credential_only: bool,
    pub rotate: bool,
    pub revoke_now: bool,
    pub timeout: Duration,
    /// If the remote is a fleet, which has no half of its own.
    pub fleet: Option<Driver>,
    /// Values of the chart that flags stand for.
    pub values: Vec<(&'static str, String)>,
    /// The remote's entry in the operator's kubeconfig, and the host that it names.
    pub way: (Value, String),
    /// Where home's pods are to reach the remote instead.
    pub server: Option<(String, u16)>,
    /// Whether the remote's half has a file to write the credential to.
    pub has_file: bool,
    /// What home's half was given.
    pub credential: Option<Credential>,
    /// Of OffloadPolicy, and of Liqo's NamespaceOffloading.
    pub definitions: [Value; 2],
    /// For a new anchor and a new link key, if they are needed.
    pub spare: (u128, Pair),
}

pub struct Release {
    pub side: Side,
    pub name: String,
    pub namespace: String,
    /// Values that win over all others.
    pub fixed: Vec<(&'static str, String)>,
    /// Values that take the place of the chart's defaults, and give way to all others.
    pub suggested: Value,
}

pub enum Stage {
    /// To be given to an executor.
    Plan(fn(&mut Peering, &Seen) -> Go),
    /// Have Helm take up the values of the release's last run.
    Recall(Side),
    /// Tell [`Peering::rendered`] what Helm would install.
    Render(Side),
    /// Tell [`Peering::spares_remote`] what the remote's half would be, with home's earlier values and with this run's.
    Compare,
    Install(Side),
    /// Install or update the agent that peerings share. If it is new, it starts from the values of home's half.
    InstallShared,
    /// Update another peering's release, with none of this run's values.
    Gather(Release),
    /// Write the credential to its file.
    Save,
    /// Fail as `holdfast doctor` would.
    Verify,
    Say(String),
}

pub struct Peering {
    pub order: Order,
    agenda: VecDeque<Stage>,
    namespace: String,
    halves: [Half; 2],
    /// The address at which each side is to dial the other, if this run has looked it up.
    found: [Option<String>; 2],
    /// The pod range to suggest, which is the Node's own or a free one.
    range: Option<Ipv4Net>,
    /// Whether this run has changed a Secret, and not yet told the pods.
    is_untold: bool,
    /// Whether home has an agent besides this peering's.
    has_company: bool,
    /// The value `remote.rights`, if this run has looked at what the owner of the one namespace may do.
    rights: Option<&'static str>,
    /// The UIDs of the relays that were there when the keys had been changed.
    exposed: Option<Vec<Arc<str>>>,
}

impl Peering {
    /// `sees_home` is false if this run has no way to home.
    pub fn new(order: Order, sees_home: bool) -> Self {
        let ([home, remote], changes) = (order.sides, !order.dry_run);
        let renders = |side| order.sides[side as usize] && !order.credential_only;
        let agenda = chosen([
            (sees_home, Stage::Plan(Self::locate)),
            (changes, Stage::Plan(Self::check)),
            (changes && remote, Stage::Plan(Self::find_rights)),
            (renders(Home) && changes && order.fleet.is_none(), Stage::Plan(Self::find_company)),
            (renders(Remote) && changes, Stage::Recall(Remote)),
            (renders(Remote), Stage::Render(Remote)),
            (renders(Home) && changes, Stage::Recall(Home)),
            (renders(Home), Stage::Render(Home)),
            (order.lacks_remote, Stage::Compare),
            (changes, Stage::Plan(Self::lay_out)),
        ]);
        let namespace = order.namespace.clone().unwrap_or(installed::HOME_NAMESPACE.into());
        let found = [None, (home && remote && changes).then(|| dial_home::TRIAL.into())];
        let (halves, range, is_untold, has_company, rights, exposed) = Default::default();
        Self { order, agenda, namespace, halves, found, range, is_untold, has_company, rights, exposed }
    }

    /// All that is to be done, now that it is known what the halves hold.
    fn lay_out(&mut self, _: &Seen) -> Go {
        use Stage::{Install, InstallShared, Plan, Save, Say, Verify};
        self.found = [None, None];
        let Order { sides: [home, remote], rotate, revoke_now, .. } = self.order;
        let (installs, has_gateways) = (!self.order.credential_only, self.half(Home).range.is_some());
        let (waits, revokes, shares) = (self.waits(), remote && revoke_now, self.half(Home).shares);
        let (is_single, has_credential) = (self.order.config.is_single(), home && self.order.fleet.is_none());
        // With two owners, the agent cannot have the new one before this run has ended.
        let is_undelivered = !home && rotate && !revoke_now;
        let links_stay = format!(
            "Links that were made with the earlier keys stay up. Once the agent has the new credential, end them on the remote: \
             kubectl delete pod -n {} -l '{COMPONENT} in (relay,capture)' --grace-period=5",
            installed::remote_namespace(&self.order.config)
        );
        let credentials_stay = "Earlier credentials stay valid. Once home has the new one, run this again without --rotate to revoke them.";
        self.agenda = chosen([
            (has_gateways, Plan(Self::suggest_range)),
            (has_gateways, Plan(Self::check_range)),
            (remote && installs && !is_single, Plan(|peering, seen| peering.make_namespace(seen, Remote))),
            (remote && installs, Install(Remote)),
            (remote && installs, Plan(Self::find_direct)),
            (remote && !is_single, Plan(Self::verify_guard)),
            (remote, Plan(Self::issue)),
            (remote, Plan(Self::key_diallers)),
            (home, Plan(|peering, seen| peering.make_namespace(seen, Home))),
            (has_credential, Plan(Self::key_docks)),
            (has_credential, Plan(Self::store)),
            (home && installs, Plan(Self::define)),
            (shares, InstallShared),
            (shares && waits, Plan(Self::await_shared)),
            (home && installs, Install(Home)),
            (home, Plan(Self::call_off_unpeering)),
            (has_credential && installs, Plan(Self::lead_home)),
            (!home && self.order.has_file, Save),
            (revokes, Plan(Self::revoke_now)),
            (revokes, Plan(Self::key_diallers)),
            (waits && home && remote, Plan(Self::await_dialler)),
            (waits && home, Plan(|peering, seen| peering.await_half(seen, Home))),
            (waits && remote, Plan(|peering, seen| peering.await_half(seen, Remote))),
            (waits && has_gateways && revokes, Plan(Self::end_links)),
            (waits && has_gateways, Plan(Self::await_path)),
            (waits && has_gateways && remote, Plan(Self::retire_forwarder)),
            (revokes && !(waits && home), Say(links_stay)),
            (is_undelivered, Say(credentials_stay.into())),
            (remote && !is_undelivered, Plan(Self::succeed)),
            (remote && !is_undelivered, Plan(Self::key_diallers)),
            (shares && waits, Plan(Self::gather_others)),
            (waits && home, Verify),
        ]);
        Ok(())
    }

    pub fn next_stage(&mut self) -> Option<Stage> {
        self.agenda.pop_front()
    }

    /// Puts a stage before all others. A plan does this last, since its passes begin at the top.
    fn then(&mut self, stage: Stage) -> Go {
        self.agenda.push_front(stage);
        Ok(())
    }

    pub fn waits(&self) -> bool {
        !self.order.timeout.is_zero() && !self.order.credential_only
    }

    /// Waits for as long as the operator allows.
    fn wait_for(&self, seen: &Seen, awaited: Option<String>, remedy: &str) -> Go {
        seen.wait_within(self.order.timeout, remedy, awaited)
    }

    fn half(&self, side: Side) -> &Half {
        &self.halves[side as usize]
    }

    pub fn release(&self, side: Side) -> Release {
        let config = &self.order.config;
        let (name, namespace, found) = match side {
            Home => (installed::home_name(&config.node), self.namespace.clone(), "network.direct.found"),
            Remote => (installed::remote_name(config), installed::remote_namespace(config), "dialHome.found"),
        };
        let own = [
            ("side", self.order.fleet.map_or(side.to_string(), |_| "machines".into())),
            ("node", config.node.to_string()),
            ("homeId", config.home_id.to_string()),
        ];
        let found = self.found[side as usize].clone().map(|address| (found, address));
        let rights = self.rights.map(|rights| ("remote.rights", rights.into()));
        let fixed = own.into_iter().chain(self.order.values.clone()).chain(found).chain(rights).collect();
        let range = self.range.filter(|_| side == Home);
        let mut suggested =
            range.map_or(json!({}), |range| json!({"network": {"podRange": range.to_string()}}));
        suggested.set("agent", (self.has_company && side == Home).then(|| json!({"shared": true})));
        Release { side, name, namespace, fixed, suggested }
    }

    /// The release without the values that this run's flags stand for.
    pub fn earlier_release(&self, side: Side) -> Release {
        let mut release = self.release(side);
        release.fixed.retain(|value| !self.order.values.contains(value));
        release
    }

    fn secret(&self) -> Key {
        Key::new(&*self.namespace, installed::secret_name(&self.order.config.node))
    }

    /// What the chart has installed on that side.
    fn ours(&self, side: Side) -> Query {
        Query::default().label(marks::PEERING, &installed::label(&self.order.config, side))
    }

    fn node<'a>(&self, seen: &'a Seen) -> Go<&'a Value> {
        seen.get(Home, Kind::Node, &Key::global(self.order.config.node.clone()))
    }
}

fn chosen<const N: usize>(stages: [(bool, Stage); N]) -> VecDeque<Stage> {
    stages.into_iter().filter_map(|(is_chosen, stage)| is_chosen.then_some(stage)).collect()
}
