//! Keeps the machine on the pod network, once its pod's manifest has come with keys for that.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_core::guest::protocol::Wiring;
use holdfast_core::network::Outpost;
use serde::Deserialize;
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::machines::LINK_KEYS;
use crate::machines::link_keys::GuestKeys;
use crate::network::outpost;
use crate::network::outpost::Invitation;
use crate::system::replace;

const FILE: &str = "network.json";
const RETRY: Duration = Duration::from_secs(10);

/// Keeps what an order brings for the network, if anything. The first stands, as a guest has only one pod.
pub fn note(dir: &Path, order: &Value) -> Result<()> {
    if order[LINK_KEYS].is_null() || dir.join(FILE).exists() {
        return Ok(());
    }
    let keys = GuestKeys::deserialize(&order[LINK_KEYS])?;
    let invitation = Invitation { keys, awaited: Outpost::awaited_by(&order["manifest"][1]) };
    Ok(replace(&dir.join(FILE), &serde_json::to_vec(&invitation)?)?)
}

pub struct Network {
    file: PathBuf,
    carrier: Option<JoinHandle<()>>,
    tried: Option<Instant>,
}

impl Network {
    pub fn new(dir: &Path) -> Self {
        Self { file: dir.join(FILE), carrier: None, tried: None }
    }

    /// A failure stops no pod, which may have its own routes home.
    pub async fn keep(&mut self, wiring: Option<&Wiring>) {
        let is_due = self.carrier.as_ref().is_none_or(JoinHandle::is_finished)
            && self.tried.is_none_or(|at| at.elapsed() >= RETRY);
        let Some(wiring) = wiring.filter(|_| is_due && self.file.exists()) else { return };
        let complain = |error| tracing::warn!("the pod cannot reach the gateways: {error:#}");
        self.tried = Some(Instant::now());
        match async { outpost::open(serde_json::from_slice(&std::fs::read(&self.file)?)?, wiring).await }
            .await
        {
            Ok(carry) => self.carrier = Some(tokio::spawn(async move { complain(carry.await) })),
            Err(error) => complain(error),
        }
    }
}
