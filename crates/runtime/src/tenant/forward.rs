//! Reaching a port of a pod by way of its cluster's API server.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use holdfast_core::api::Key;
use holdfast_core::naming::tenants::{API_PORT, CONTROL_PLANE, DOOR};
use holdfast_core::ops::tenant::Tenant;
use holdfast_core::proof::Census;
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Pod;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsConnector;

use super::pki::Pki;
use crate::plans::{BRIEFLY, execute};
use crate::{Connection, client, server};

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

pub type Forwarded = Box<dyn Duplex>;

pub async fn dial(cluster: &Connection, pod: &Key, port: u16) -> Result<Forwarded> {
    let pods = kube::Api::<Pod>::namespaced(cluster.work(), &pod.namespace);
    let opened = tokio::time::timeout(Duration::from_secs(30), pods.portforward(&pod.name, &[port])).await?;
    let mut forwarder = opened.map_err(|error| match error {
        // A plugin's output may hold a token.
        kube::Error::Auth(_) => anyhow!("the credentials were rejected"),
        error => anyhow!("cannot port-forward to pod {pod}: {error}"),
    })?;
    let (stream, failure) =
        (forwarder.take_stream(port).context("the port-forward has no stream")?, forwarder.take_error(port));
    // Dropping either would end the stream.
    tokio::spawn(async move { drop((forwarder.join().await, failure)) });
    Ok(Box::new(stream))
}

/// To the first pod that can be reached of those that answer for these components. Another may be on a node that is lost.
pub async fn dial_any(
    host: &Arc<Connection>,
    tenant: &Tenant,
    components: &[&str],
    port: u16,
) -> Result<Forwarded> {
    let pods =
        execute(std::slice::from_ref(host), BRIEFLY, |seen| tenant.answering(seen, components)).await?;
    ensure!(!pods.is_empty(), "the control plane has no pod");
    let attempts: Vec<_> = pods.iter().map(|pod| Box::pin(dial(host, pod, port))).collect();
    Ok(futures::future::select_ok(attempts).await?.0)
}

/// The body of a successful answer from the other end of `stream`. Of a list it asks for the metadata alone.
pub async fn fetch(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    path: &str,
) -> Result<Bytes> {
    let request = http::Request::get(path)
        .header("host", "127.0.0.1")
        .header("accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1");
    let response = client::send_on(stream, request.body("".into())?).await?;
    ensure!(response.status().is_success(), "{path} answers {}", response.status());
    Ok(response.into_body().collect().await?.to_bytes())
}

/// Asks a tenant's API server which pods it has.
pub async fn census(host: &Arc<Connection>, tenant: &Tenant, pki: &Pki) -> Result<Census> {
    let (config, name) = pki.client()?;
    let stream = dial_any(host, tenant, &[CONTROL_PLANE], API_PORT).await?;
    let stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await?;
    let list = serde_json::from_slice(&fetch(stream, "/api/v1/pods").await?)?;
    Census::read(&list).context("its answer is not a list of its pods")
}

/// Each connection is forwarded afresh, so this outlasts the pod's restarts.
pub async fn relay(cluster: Arc<Connection>, tenant: Tenant, listener: TcpListener) {
    loop {
        let (mut caller, _) = server::accept(&listener, Duration::from_secs(1)).await;
        let (cluster, tenant, _) = (cluster.clone(), tenant.clone(), caller.set_nodelay(true));
        tokio::spawn(async move {
            match dial_any(&cluster, &tenant, &[DOOR, CONTROL_PLANE], API_PORT).await {
                Ok(mut stream) => drop(tokio::io::copy_bidirectional(&mut caller, &mut stream).await),
                Err(error) => tracing::warn!("{:?}", format!("{error:#}")),
            }
        });
    }
}
