//! `holdfast keeper`.

use std::path::PathBuf;
use std::pin::pin;

use anyhow::Result;
use holdfast_core::Keeper;
use holdfast_core::api::Side;
use holdfast_core::config::flags::parse_node_name;
use holdfast_core::config::{Layout, flags};
use holdfast_core::ops::rbac::{CONFINED_KEEPER_RULES, KEEPER_RULES, SINGLE_RULES};
use holdfast_runtime::preflight::check_rights;
use holdfast_runtime::{drive, questions};

use crate::clusters::connect;
use crate::options::Monitoring;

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
    /// Look only into the namespaces of this home's node, and need no permissions in any other
    #[arg(long, value_name = "UID", requires = "node_name", value_parser = flags::home_id)]
    home_id: Option<String>,
    /// Look only into this namespace, for the layout `single`
    #[arg(long, short, value_parser = flags::namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    monitoring: Monitoring,
}

pub async fn run(args: Args) -> Result<()> {
    let mut stop = pin!(crate::stop_signal()?);
    let remote = connect(Side::Remote, args.kubeconfig.as_deref(), args.context.as_deref()).await?;
    remote.keep_to(&args.namespace.as_deref().map_or(Layout::Suffixed, |only| Layout::Single(only.into())));
    let (connections, (asker, questions)) = ([remote], questions());
    let monitored = args.monitoring.start(&connections, None)?;
    let permissions = match () {
        () if args.namespace.is_some() => &[&KEEPER_RULES[1..], &SINGLE_RULES[..1]].concat(),
        () if args.home_id.is_some() => CONFINED_KEEPER_RULES,
        () => KEEPER_RULES,
    };
    tokio::select! {
        checked = check_rights(&connections[0], permissions) => checked?,
        () = &mut stop => return Ok(()),
    }
    monitored.get_or_init(|| asker);
    let keeper = Keeper::new(args.node_name.as_deref(), args.home_id.as_deref(), connections[0].within());
    drive(keeper, &connections, None, questions, stop).await;
    Ok(())
}
