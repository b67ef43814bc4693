//! The steps that run in a tenant's own pods.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use holdfast_core::api::{Timestamp, parse_duration};
use holdfast_core::config::Layout;
use holdfast_core::naming::tenants::DATA;
use holdfast_core::ops::tenant::Tenant;
use holdfast_runtime::tenant::member::Member;
use holdfast_runtime::tenant::snapshot;
use holdfast_runtime::tenant::steward::Steward;
use holdfast_runtime::{Connection, Credentials};

use super::{Hosted, door};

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
        /// This pod, if it is one of several members of etcd
        #[arg(long)]
        member: Option<String>,
    },
    /// Wait until this member of etcd has a vote
    Promote {
        name: String,
        #[arg(long)]
        member: String,
    },
    /// Put the tenant to sleep while nobody calls its API
    Door {
        name: String,
        #[command(flatten)]
        door: door::Args,
    },
    /// Give a snapshot on a claim to `holdfast tenant restore`
    Offer { file: String },
    /// Take a snapshot from `holdfast tenant restore`
    Receive {
        /// The host's time, in milliseconds since 1970
        #[arg(long)]
        now: i64,
    },
    /// Put the data that was rebuilt from it in place
    Swap,
}

/// The tenant of the pod that this runs in.
async fn own(name: String) -> Result<Hosted> {
    let host = Connection::open(Credentials::own_pod()).await?;
    host.keep_to(&Layout::Single(host.namespace().into()));
    Ok(Hosted {
        tenant: Tenant { name, namespace: host.namespace() },
        host,
        timeout: Duration::from_secs(120),
    })
}

pub async fn run(step: Step) -> Result<()> {
    let stop = crate::stop_signal()?;
    let work = async {
        match step {
            Step::Certify { name, life, domain, pod_ip, member } => {
                let Hosted { tenant, host, .. } = own(name).await?;
                Steward { tenant: tenant.clone(), clusters: vec![host.clone()], life, domain, pod_ip }
                    .certify()
                    .await;
                if let Some(pod) = member {
                    Member { tenant, host, pod }.prepare().await;
                }
                Ok(())
            }
            Step::Promote { name, member } => {
                let Hosted { tenant, host, .. } = own(name).await?;
                Member { tenant, host, pod: member }.promote().await;
                Ok(())
            }
            Step::Door { name, door } => door::run(own(name).await?, door).await,
            Step::Offer { file } => snapshot::offer(DATA.as_ref(), &file).await,
            Step::Receive { now } => snapshot::receive(DATA.as_ref(), Timestamp(now)).await,
            Step::Swap => snapshot::swap(DATA.as_ref()),
        }
    };
    tokio::select! {
        done = work => done,
        () = stop => anyhow::bail!("stopped"),
    }
}
