//! HTTP clients. kube's own leaves Nagle's algorithm on and HTTP/2 off, and has no setting for either.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::builderstates::WantsProtocols1;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use tokio::io::{AsyncRead, AsyncWrite};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, service_fn};

use crate::crypto;
use crate::multiplex::Multiplexer;
use crate::pool::pool;

pub type Multiplexed = (Client, Arc<Multiplexer>);

/// Blocks, perhaps on a credential plugin.
pub fn build(config: Config) -> kube::Result<Client> {
    crypto::install();
    // Only kube knows the ways through a proxy.
    if config.proxy_url.is_some() {
        return Client::try_from(config);
    }
    let connector = tls(&config)?.enable_http1().wrap_connector(tcp(&config));
    addressed(config, pool().build::<_, Body>(connector))
}

/// Like [`build`], with requests that share connections. Nothing if there is a proxy.
pub fn multiplexed(config: Config) -> kube::Result<Option<Multiplexed>> {
    if config.proxy_url.is_some() {
        return Ok(None);
    }
    let multiplexer = Multiplexer::new(tls(&config)?.enable_all_versions().wrap_connector(tcp(&config)));
    let sender = multiplexer.clone();
    Ok(Some((addressed(config, service_fn(move |request| sender.clone().send(request)))?, multiplexer)))
}

/// Sends one request on a connection of its own.
pub async fn send_on(
    connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Full<Bytes>>,
) -> hyper::Result<Response<Incoming>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(connection)).await?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await
}

fn tls(config: &Config) -> kube::Result<HttpsConnectorBuilder<WantsProtocols1>> {
    let tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    let Some(name) = config.tls_server_name.clone() else { return Ok(tls) };
    let name = name.try_into().map_err(|error| kube::Error::Service(Box::new(error)))?;
    Ok(tls.with_server_name_resolver(FixedServerNameResolver::new(name)))
}

fn tcp(config: &Config) -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    tcp
}

/// Adds the server's address and the credentials to each request.
fn addressed<S, B>(config: Config, transport: S) -> kube::Result<Client>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let stack = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?);
    Ok(Client::new(stack.service(transport.map_err(Into::<BoxError>::into)), config.default_namespace))
}
