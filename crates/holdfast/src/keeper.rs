//! `holdfast keeper`.

use std::path::PathBuf;
use std::pin::pin;

use anyhow::Result;
use holdfast_agent::preflight::check_rights;
use holdfast_agent::{Connection, Credentials, drive};
use holdfast_core::Keeper;
use holdfast_core::api::Side;
use holdfast_core::placement::parse_node_name;
use holdfast_core::preflight::KEEPER_RIGHTS;

#[derive(clap::Args)]
pub struct Args {
    /// The remote's kubeconfig [default: $KUBECONFIG, the pod's own identity, or ~/.kube/config]
    #[arg(long, value_name = "FILE", alias = "remote-kubeconfig")]
    kubeconfig: Option<PathBuf>,
    /// The remote's context [default: the current one]
    #[arg(long, value_name = "NAME", alias = "remote-context")]
    context: Option<String>,
    /// Keep only the twins of this virtual node [default: those of all]
    #[arg(long, value_name = "NAME", value_parser = parse_node_name)]
    node_name: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut stop = pin!(crate::stop_signal()?);
    let remote =
        Connection::open(Credentials::new(Side::Remote, args.kubeconfig.as_deref(), args.context.as_deref()))
            .await?;
    tokio::select! {
        checked = check_rights(&remote, KEEPER_RIGHTS) => checked?,
        () = &mut stop => return Ok(()),
    }
    drive(Keeper::new(args.node_name.as_deref()), &[remote], holdfast_agent::questions().1, stop).await;
    Ok(())
}
