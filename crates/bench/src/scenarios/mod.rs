//! What is measured. Each run starts clusters of its own.

mod burst;
mod churn;
mod core;
mod fairness;
mod far;
mod large;
pub mod network;
mod remotes;
mod secrets;
mod single;
mod streams;
mod tenant;

use std::fmt;

use anyhow::Result;

use crate::Setup;
use crate::figures::Figures;

const PODS: usize = 1500;
const NAMESPACES: usize = 200;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Scenario {
    /// As installed: one pod, a burst of 1,500 in 200 namespaces, and a restart; needs root
    Burst,
    /// Likewise with ten such bursts in a row; needs root
    Growth,
    /// 1,000 pods in one namespace, 50 ms from the remote
    Far,
    /// 100 copies of 1 MB
    Large,
    /// A new pod and a delete, during a burst in another namespace
    Fairness,
    /// 20 peerings in one agent, and a pod that spills from a full home
    Remotes,
    /// 10,000 Secrets that no pod uses
    Secrets,
    /// `exec` and `port-forward`, on a real node; needs root
    Streams,
    /// The pod network beside plain routing, on real nodes; needs root
    Network,
    /// `holdfast move` with 5 GiB, on real nodes; needs root and 16 GiB of disk
    Moves,
    /// A tenant, from its creation to its first pod and at rest, on a real node; needs root
    Tenant,
    /// The core alone, with 150,000 pods on the simulator's model clusters
    Core,
    /// An hour of pods being replaced
    Churn,
}

impl Scenario {
    pub fn runs(self) -> u16 {
        if matches!(self, Self::Growth | Self::Core | Self::Churn | Self::Moves) { 1 } else { 3 }
    }

    pub fn possible(self) -> Result<()> {
        if matches!(
            self,
            Self::Burst | Self::Growth | Self::Streams | Self::Network | Self::Moves | Self::Tenant
        ) {
            holdfast_lab::real_nodes_possible()
        } else {
            Ok(())
        }
    }

    pub async fn run(self, setup: &Setup, figures: &mut Figures) -> Result<()> {
        match self {
            Self::Burst => burst::run(setup, figures).await,
            Self::Growth => burst::grow(setup, figures).await,
            Self::Far => far::run(setup, figures).await,
            Self::Large => large::run(setup, figures).await,
            Self::Fairness => fairness::run(setup, figures).await,
            Self::Remotes => remotes::run(setup, figures).await,
            Self::Secrets => secrets::run(setup, figures).await,
            Self::Streams => streams::run(setup, figures).await,
            Self::Network => network::run(setup, figures).await,
            Self::Moves => network::moves::run(setup, figures).await,
            Self::Tenant => tenant::run(setup, figures).await,
            Self::Core => core::run(setup, figures),
            Self::Churn => churn::run(setup, figures).await,
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
