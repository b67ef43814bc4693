//! The flags that name the two clusters.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use holdfast_agent::{Connection, Credentials};
use holdfast_core::api::Side;

#[derive(clap::Args)]
#[command(next_help_heading = "Clusters")]
pub struct Clusters {
    /// Home's kubeconfig [default: $KUBECONFIG, the pod's own identity, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Home's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The remote's kubeconfig [default: home's, if --remote-context is given]
    #[arg(long, value_name = "FILE")]
    remote_kubeconfig: Option<PathBuf>,
    /// The remote's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    remote_context: Option<String>,
}

impl Clusters {
    /// Home, then the remote.
    pub async fn open(&self) -> Result<[Arc<Connection>; 2]> {
        let file = self.kubeconfig.as_deref();
        let home = Credentials::new(Side::Home, file, self.context.as_deref());
        let remote =
            Credentials::remote(self.remote_kubeconfig.as_deref(), self.remote_context.as_deref(), file)?;
        Ok([Connection::open(home).await?, Connection::open(remote).await?])
    }
}
