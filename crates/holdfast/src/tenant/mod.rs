//! `holdfast tenant`: virtual clusters in one namespace of a host.

mod choices;
mod connect;
mod create;
mod data;
mod door;
mod inside;
mod list;
mod removal;
mod revoke;
mod store;

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use holdfast_core::api::{Side, marks, parse_duration};
use holdfast_core::config::{Layout, flags};

use holdfast_core::ops::plan::{Go, Seen};
use holdfast_core::ops::tenant;
use holdfast_core::ops::tenant::Tenant;
use holdfast_runtime::Connection;
use holdfast_runtime::plans::execute;

use crate::clusters::{self, identify};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a virtual cluster, or bring one up to date
    Create(Box<create::Args>),
    /// List them
    List(list::Args),
    /// Write a kubeconfig for one, or run a command with one
    Connect(connect::Args),
    /// Void all its kubeconfigs. This restarts its control plane, and no other pod
    Revoke(Confirmed),
    /// Stop its control plane and the pods that can start again, and keep all its data
    Pause(removal::Pause),
    /// Start a paused one again
    Resume(Named),
    /// Save its etcd to a file, a folder or a bucket
    Snapshot(data::Snapshot),
    /// Replace its etcd with such a snapshot, which with --clone may be another tenant's
    Restore(data::Restore),
    /// Remove it, with its pods and all its data
    Delete(Confirmed),
    /// The steps that the chart's own pods run
    #[command(subcommand, hide = true)]
    Inside(inside::Step),
}

#[derive(clap::Args)]
#[command(next_help_heading = "Host")]
pub struct Host {
    /// The host's kubeconfig [default: $KUBECONFIG, the pod's own identity, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The host's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace on the host [default: the context's]
    #[arg(long, short, value_parser = flags::namespace)]
    namespace: Option<String>,
}

impl Host {
    async fn open(&self) -> Result<Arc<Connection>> {
        let host =
            clusters::connect(Side::Remote, self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        host.keep_to(&Layout::Single(self.namespace.clone().unwrap_or(host.namespace()).into()));
        Ok(host)
    }
}

#[derive(clap::Args)]
pub struct Named {
    /// The tenant
    #[arg(value_parser = tenant::parse_name)]
    name: String,
    /// How long to wait for it
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    host: Host,
}

#[derive(clap::Args)]
pub struct Confirmed {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    named: Named,
}

/// A tenant, and the way to its host.
struct Hosted {
    tenant: Tenant,
    host: Arc<Connection>,
    timeout: Duration,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Create(args) => create::run(*args).await,
        Command::List(args) => list::run(args).await,
        Command::Connect(args) => connect::run(args).await,
        Command::Revoke(args) => revoke::run(args).await,
        Command::Pause(args) => removal::pause(args).await,
        Command::Resume(named) => named.open().await?.resume().await,
        Command::Snapshot(args) => data::snapshot(args).await,
        Command::Restore(args) => data::restore(args).await,
        Command::Delete(args) => removal::delete(args).await,
        Command::Inside(step) => inside::run(step).await,
    }
}

impl Named {
    async fn open(&self) -> Result<Hosted> {
        let host = self.host.open().await?;
        identify(&host)
            .await
            .with_context(|| format!("cannot use namespace {}, which -n chooses", host.within()))?;
        Ok(Hosted {
            tenant: Tenant { name: self.name.clone(), namespace: host.within().into() },
            host,
            timeout: self.timeout,
        })
    }
}

impl Deref for Hosted {
    type Target = Tenant;
    fn deref(&self) -> &Tenant {
        &self.tenant
    }
}

impl Hosted {
    async fn execute<T>(&self, plan: impl Fn(&Seen) -> Go<T>) -> Result<T> {
        let (namespace, label) = (&self.namespace, format!("{}={}", marks::TENANT, self.name));
        let remedy =
            format!("see `kubectl describe pods,pvc -n {namespace} -l {label}`, then run this again");
        execute(std::slice::from_ref(&self.host), (self.timeout, &remedy), plan).await
    }

    async fn stop(&self) -> Result<()> {
        self.execute(|seen| self.scale(seen, false)).await
    }

    /// Wakes one that is asleep, and refuses one that is paused.
    async fn rouse(&self) -> Result<()> {
        if self.execute(|seen| self.is_asleep(seen)).await? {
            self.execute(|seen| self.wake(seen)).await?;
            self.execute(|seen| self.await_start(seen)).await?;
        }
        self.execute(|seen| self.require_running(seen)).await
    }

    async fn resume(&self) -> Result<()> {
        self.execute(|seen| self.scale(seen, true)).await?;
        self.execute(|seen| self.await_start(seen)).await?;
        crate::output::line(&format!(
            "Tenant {0} is running. To use it: holdfast tenant connect {0} -n {1} -- kubectl get nodes",
            self.name, self.namespace
        ));
        Ok(())
    }
}
