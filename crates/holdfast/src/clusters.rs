//! The flags that name the two clusters, and the requests that several commands make.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use holdfast_core::api::{Failure, Json, Key, Kind, Query, Request, Side, cluster_id, marks};
use holdfast_core::config::Layout;
use holdfast_runtime::preflight::explain;
use holdfast_runtime::{Connection, Credentials};
use serde_json::Value;

#[derive(clap::Args)]
#[command(next_help_heading = "Clusters")]
pub struct Home {
    /// Home's kubeconfig [default: $KUBECONFIG, the pod's own identity, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Home's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Home {
    pub async fn open(&self) -> Result<Arc<Connection>> {
        self.open_as(Side::Home).await
    }

    /// The remote's owner has only that cluster, and names it with the usual flags.
    pub async fn open_as(&self, side: Side) -> Result<Arc<Connection>> {
        connect(side, self.kubeconfig.as_deref(), self.context.as_deref()).await
    }
}

pub async fn connect(side: Side, file: Option<&Path>, context: Option<&str>) -> Result<Arc<Connection>> {
    Connection::open(Credentials::new(side, file, context)).await
}

#[derive(clap::Args)]
#[command(next_help_heading = "Clusters")]
pub struct Clusters {
    #[command(flatten)]
    pub home: Home,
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
        let remote = self.remote_credentials()?;
        Ok([self.home.open().await?, Connection::open(remote).await?])
    }

    fn remote_credentials(&self) -> Result<Credentials> {
        Credentials::remote(
            self.remote_kubeconfig.as_deref(),
            self.remote_context.as_deref(),
            self.home.kubeconfig.as_deref(),
        )
    }

    pub async fn remote(&self) -> Result<Arc<Connection>> {
        Connection::open(self.remote_credentials()?).await
    }

    pub fn has_remote(&self) -> bool {
        self.remote_kubeconfig.is_some() || self.remote_context.is_some()
    }

    pub async fn remote_if_given(&self) -> Result<Option<Arc<Connection>>> {
        Ok(if self.has_remote() { Some(self.remote().await?) } else { None })
    }
}

/// Null if the object is absent.
pub async fn ask(connection: &Connection, request: &Request) -> Result<Arc<Value>> {
    match connection.ask(request).await {
        Ok(answer) => Ok(answer),
        Err(Failure::NotFound) => Ok(Arc::default()),
        Err(failure @ (Failure::Conflict | Failure::AlreadyExists)) => {
            bail!("cannot {request}: {failure}; run this again")
        }
        Err(failure) => Err(explain(connection, &failure)),
    }
}

pub async fn get(connection: &Connection, kind: Kind, key: &Key) -> Result<Arc<Value>> {
    ask(connection, &Request::get(connection.side, kind, key)).await
}

pub async fn list(connection: &Connection, kind: Kind, namespace: &str, query: Query) -> Result<Vec<Value>> {
    let list = ask(connection, &Request::list(connection.side, kind, namespace, query)).await?;
    Ok(list["items"].items().to_vec())
}

pub async fn identify(connection: &Connection) -> Result<String> {
    let answer = ask(connection, &connection.identify()).await?;
    Ok(cluster_id(&answer).context("the cluster lacks the namespace that identifies it")?.into())
}

/// Has a command look only where the agent of one of these nodes does, if that is one namespace of this remote.
pub async fn follow_layout(remote: &Connection, nodes: &[Value]) {
    for (node, layout) in
        nodes.iter().map(|node| (node, Layout::of(node))).filter(|(_, layout)| !layout.within().is_empty())
    {
        let answer = remote.ask(&Request::identify(Side::Remote, layout.within())).await;
        if answer.is_ok_and(|answer| {
            cluster_id(&answer) == node["metadata"]["annotations"][marks::REMOTE_ID].as_str()
        }) {
            return remote.keep_to(&layout);
        }
    }
}

pub async fn virtual_nodes(home: &Connection) -> Result<Vec<Value>> {
    let mut nodes = list(home, Kind::Node, "", Query::default().with_label(marks::NODE)).await?;
    nodes.retain(holdfast_core::naming::is_virtual);
    Ok(nodes)
}
