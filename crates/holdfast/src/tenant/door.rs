//! The door of a tenant that can sleep.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use holdfast_core::api::parse_duration;
use holdfast_core::proof::Order;
use holdfast_runtime::listen;
use holdfast_runtime::tenant::door;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Hosted;

/// The most that it asks the host.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    listen: SocketAddr,
    #[arg(long, value_parser = parse_duration)]
    after: Duration,
    #[arg(long)]
    keep_pods: bool,
}

pub(super) async fn run(tenant: Hosted, args: Args) -> Result<()> {
    let ((counter, mut calls), api) = (watch::channel(0), format!("{}:443", tenant.key("-api").name));
    tokio::spawn(door::serve(listen(args.listen, "--listen")?, api.into(), counter));
    loop {
        let outcome = match timeout(args.after, calls.changed()).await {
            Ok(_) => tenant.execute(|seen| tenant.wake(seen)).await,
            Err(_) if *calls.borrow() > 0 => Ok(()),
            Err(_) => doze(&tenant, &args, &calls).await,
        };
        outcome.unwrap_or_else(|error| tracing::warn!("{:?}", format!("{error:#}")));
        sleep(PAUSE).await;
    }
}

/// As `tenant pause` does it.
async fn doze(tenant: &Hosted, args: &Args, calls: &watch::Receiver<usize>) -> Result<()> {
    if !tenant.execute(|seen| tenant.may_sleep(seen, args.after)).await? {
        return Ok(());
    }
    let census = if args.keep_pods { None } else { tenant.replaceable().await?.1 };
    if calls.has_changed()? {
        return Ok(());
    }
    tenant.execute(|seen| tenant.fall_asleep(seen)).await?;
    match census.map(Order::Pause) {
        Some(order) => {
            // A caller does not wait for pods to stop.
            let mut calls = calls.clone();
            tokio::select! { done = tenant.execute(|seen| tenant.carry_out(seen, &order)) => done, _ = calls.changed() => Ok(()) }
        }
        None => Ok(()),
    }
}
