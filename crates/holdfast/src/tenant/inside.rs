//! The steps that run in a tenant's own pods.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use holdfast_core::api::{Timestamp, parse_duration};
use holdfast_core::config::Layout;
use holdfast_core::naming::tenants::DATA;
use holdfast_core::ops::tenant::Tenant;
use holdfast_runtime::tenant::snapshot;
use holdfast_runtime::tenant::steward::Steward;
use holdfast_runtime::{Connection, Credentials};

#[derive(clap::Subcommand)]
pub enum Step {
    /// Write the control plane's certificates
    Certify {
        name: String,
        #[arg(long, value_parser = parse_duration)]
        life: Duration,
        #[arg(long)]
        domain: String,
        #[arg(long)]
        pod_ip: IpAddr,
    },
    /// Take a snapshot from `holdfast tenant restore`
    Receive {
        /// The host's time, in milliseconds since 1970
        #[arg(long)]
        now: i64,
    },
    /// Put the data that was rebuilt from it in place
    Swap,
}

pub async fn run(step: Step) -> Result<()> {
    let stop = crate::stop_signal()?;
    let work = async {
        match step {
            Step::Certify { name, life, domain, pod_ip } => {
                let host = Connection::open(Credentials::own_pod()).await?;
                host.keep_to(&Layout::Single(host.namespace().into()));
                let tenant = Tenant { name, namespace: host.namespace() };
                Steward { tenant, clusters: vec![host], life, domain, pod_ip }.certify().await;
                Ok(())
            }
            Step::Receive { now } => snapshot::receive(DATA.as_ref(), Timestamp(now)).await,
            Step::Swap => snapshot::swap(DATA.as_ref()),
        }
    };
    tokio::select! {
        done = work => done,
        () = stop => anyhow::bail!("stopped"),
    }
}
