//! `holdfast tenant connect`.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_core::api::{Kind, Timestamp, parse_duration};
use holdfast_core::config::flags;

use holdfast_runtime::listen;
use holdfast_runtime::system::read_small;
use holdfast_runtime::tenant::forward;
use holdfast_runtime::tenant::pki::Pki;

use super::Named;
use crate::clusters::get;
use crate::output;
use crate::output::{Exit, Private};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the kubeconfig [default: tenant-NAME.kubeconfig]
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    file: Option<PathBuf>,
    /// An address that passes TCP on to the tenant's Service [default: a port-forward]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = flags::server)]
    server: Option<(String, u16)>,
    /// The local port of the port-forward [default: a free one]
    #[arg(long, conflicts_with = "server")]
    port: Option<u16>,
    /// How long the kubeconfig's certificate lasts. `holdfast tenant revoke` ends it sooner
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_duration)]
    valid_for: Duration,
    #[command(flatten)]
    named: Named,
    /// A command to run with KUBECONFIG set
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args) -> Result<()> {
    let (tenant, stop) = (args.named.open().await?, crate::stop_signal()?);
    tenant.execute(|seen| tenant.require_running(seen)).await?;
    let (key, (now, _)) = (tenant.key(""), tenant.host.clocks().await?);
    let secret = get(&tenant.host, Kind::Secret, &key).await?;
    ensure!(
        !secret["data"]["ca.key"].is_null(),
        "tenant {} has not started yet; `holdfast tenant create` waits for it",
        tenant.name
    );
    let server = match &args.server {
        Some(server) => flags::url(server),
        None => {
            let listener = listen((Ipv4Addr::LOCALHOST, args.port.unwrap_or(0)).into(), "--port")?;
            let address = listener.local_addr()?;
            tokio::spawn(forward::relay(tenant.host.clone(), tenant.tenant.clone(), listener));
            format!("https://{address}")
        }
    };
    let kubeconfig =
        Pki::open(&secret, now - Timestamp(0))?.kubeconfig(&key.name, &server, args.valid_for)?;

    let Some((program, words)) = args.command.split_first() else {
        let file = args.file.unwrap_or(format!("{}.kubeconfig", key.name).into());
        let held = Private::predecessor(&file)?.map_or(Ok(Vec::new()), read_small);
        let held = held.with_context(|| format!("cannot replace {}; pass another --file", file.display()))?;
        let held = String::from_utf8_lossy(&held);
        let is_earlier = held.trim().is_empty()
            || serde_saphyr::from_str::<serde_json::Value>(&held)
                .is_ok_and(|held| held["contexts"] == kubeconfig["contexts"]);
        ensure!(
            is_earlier,
            "{} holds something else, and would be overwritten; pass another --file",
            file.display()
        );
        Private::yaml(&file, &kubeconfig)?;
        output::line(&format!("Wrote {}.", file.display()));
        if args.server.is_none() {
            output::progress("It works while this runs; Ctrl-C ends it.");
            stop.await;
        }
        return Ok(());
    };
    let dir = tempfile::tempdir()?;
    let file = dir.path().join("kubeconfig");
    Private::yaml(&file, &kubeconfig)?;
    // Ctrl-C reaches the command by itself, and that may be a shell which goes on.
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    let mut command = tokio::process::Command::new(program);
    let status = tokio::select! {
        status = command.args(words).env("KUBECONFIG", file).kill_on_drop(true).status() => status.with_context(|| format!("cannot run {}", program.display()))?,
        _ = terminate.recv() => return Err(Exit(143).into()),
    };
    match status.code().or(status.signal().map(|signal| 128 + signal)) {
        Some(0) => Ok(()),
        code => Err(Exit(code.and_then(|code| code.try_into().ok()).unwrap_or(1)).into()),
    }
}
