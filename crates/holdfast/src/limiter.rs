//! `holdfast limiter`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use holdfast_core::api::Side;
use holdfast_core::config::flags;
use holdfast_core::limiter::{Cap, Limiter};
use holdfast_core::ops::rbac::LIMITER_RULES;
use holdfast_runtime::limiter::{Served, Webhook};
use holdfast_runtime::preflight::check_rights;
use holdfast_runtime::{drive, listen, questions};

use crate::clusters::connect;
use crate::options::Monitoring;

#[derive(clap::Args)]
pub struct Args {
    /// The remote's kubeconfig [default: $KUBECONFIG, the pod's own identity, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The virtual node whose namespaces are capped
    #[arg(long, value_name = "NAME", value_parser = flags::parse_node_name)]
    node_name: String,
    /// The UID of home's kube-system namespace
    #[arg(long, value_name = "UID", value_parser = flags::home_id)]
    home_id: String,
    /// The cap, as in cpu=64,memory=256Gi,nvidia.com/gpu=8,storage=1Ti
    #[arg(long, value_name = "LIST")]
    limits: Cap,
    /// Serve the admission webhook here
    #[arg(long, value_name = "IP:PORT")]
    listen: SocketAddr,
    #[command(flatten)]
    monitoring: Monitoring,
}

pub async fn run(args: Args) -> Result<()> {
    let mut stop = std::pin::pin!(crate::stop_signal()?);
    let listener = listen(args.listen, "--listen")?;
    let remote = connect(Side::Remote, args.kubeconfig.as_deref(), None).await?;
    let (connections, (asker, questions)) = ([remote.clone()], questions());
    let trusted = Arc::new(AtomicBool::new(false));
    let monitored = args.monitoring.start(&connections, Some(trusted.clone()))?;
    tokio::select! {
        checked = check_rights(&remote, LIMITER_RULES) => checked?,
        () = &mut stop => return Ok(()),
    }
    monitored.get_or_init(|| asker.clone());
    let limiter = Limiter::new(&args.node_name, &args.home_id, args.limits);
    tokio::spawn(Webhook { name: limiter.webhook(), remote, limiter: asker, trusted }.serve(listener));
    drive(Served::from(limiter), &connections, None, questions, stop).await;
    Ok(())
}
