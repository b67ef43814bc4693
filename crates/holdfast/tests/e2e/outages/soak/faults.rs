//! The faults of links, API servers and remote nodes. Each is undone before its lane ends.

use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use holdfast_core::api::{Json, marks};
use holdfast_lab::{Action, Component, HttpProxy, Method, Mode, Proxy, Rule, eventually};

use super::{Soak, pause};
use crate::kit::*;
use crate::outages::rig::{Link, Rig, SHOP, http_link};
use crate::outages::workloads::{REMOTE_NODES, drain};

const SLOW: Duration = Duration::from_secs(2);
const MODES: [Mode; 4] = [Mode::BlackHole, Mode::Drop, Mode::OneWay, Mode::Delay(SLOW)];
const ACTIONS: [Action; 4] =
    [Action::Respond(429), Action::Respond(500), Action::ForwardThenRespond(503), Action::Delay(SLOW)];

/// The second agent's links, and the keeper's.
pub struct Links {
    pub home: Link<HttpProxy>,
    pub remote: Link<HttpProxy>,
    pub keeper: Proxy,
}

impl Links {
    pub fn open(rig: &Rig) -> Result<Self> {
        Ok(Self { home: http_link(&rig.home)?, remote: http_link(&rig.remote)?, keeper: rig.remote.proxy()? })
    }
}

pub async fn break_links(soak: &Soak<'_>, links: &Links, mut rng: Rng) -> Result<()> {
    let rig = soak.rig;
    while soak.goes_on() {
        let sides = [(&rig.home, &rig.to_home, &links.home), (&rig.remote, &rig.to_remote, &links.remote)];
        let (cluster, tcp, http) = sides[rng.usize(..2)];
        let (side, mode, action) = (cluster.name(), MODES[rng.usize(..4)], ACTIONS[rng.usize(..4)]);
        let method =
            rng.choice([Method::GET, Method::POST, Method::PATCH, Method::DELETE]).filter(|_| rng.bool());
        match rng.u32(..10) {
            0 => {
                soak.fault(&format!("restart of {side}'s API server"));
                cluster.restart(Component::ApiServer).await?;
            }
            1 => {
                soak.fault(&format!("{mode:?} on the keeper's link"));
                links.keeper.set(mode)?;
            }
            // Each agent has one kind of link, and the leader's is the one worth breaking.
            _ if rig.leader().await.is_ok_and(|port| port == rig.port) => {
                soak.fault(&format!("{mode:?} on the link to {side}"));
                tcp.set(mode)?;
            }
            _ => {
                soak.fault(&format!("{action:?} from {side}"));
                http.add(method.into_iter().fold(Rule::new(action), Rule::method));
            }
        }
        pause(&mut rng, 1..25).await;
        http.clear();
        tcp.set(Mode::Pass)?;
        links.keeper.set(Mode::Pass)?;
        pause(&mut rng, 1..12).await;
    }
    Ok(())
}

pub async fn disrupt_twins(soak: &Soak<'_>, mut rng: Rng) -> Result<()> {
    while soak.goes_on() {
        if rng.u32(..6) == 0 {
            // The first node has the pods that must stay untouched.
            let node = REMOTE_NODES[rng.usize(1..3)];
            let drained = drain(&soak.rig.remote, node).await;
            soak.fault(if drained.is_ok() { "drain of a remote node" } else { "interrupted drain" });
            eventually(PATIENCE, "the uncordon", || cordon(&soak.rig.remote, node, false)).await?;
        } else if let Ok(what) = remove_twin(soak.rig, rng.fork()).await {
            soak.fault(what);
        }
        pause(&mut rng, 2..15).await;
    }
    Ok(())
}

/// Fails if the remote is down or the twin has just gone.
async fn remove_twin(rig: &Rig, mut rng: Rng) -> Result<&'static str> {
    let api = rig.remote.api();
    let mut twins = api.list(ALL_TWINS).await?;
    twins.retain(|twin| annotation(twin, marks::HOME_NAMESPACE).text() == SHOP);
    let twin = rng.choice(twins).context("there is no twin")?;
    if rng.bool() {
        return api.delete(&path_of(&twin)).await.map(|_| "delete of a twin");
    }
    api.create(&format!("{}/eviction", path_of(&twin)), &eviction(&twin)).await.map(|_| "eviction of a twin")
}
