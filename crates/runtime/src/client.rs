//! HTTP clients. kube's own leaves Nagle's algorithm on and HTTP/2 off, and has no setting for either.

use std::sync::Arc;

use bytes::Bytes;
use holdfast_core::api::clip;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::builderstates::WantsProtocols1;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use kube::client::middleware::AuthLayer;
use kube::client::{AuthError, Body, ConfigExt};
use kube::{Client, Config};
use tokio::io::{AsyncRead, AsyncWrite};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, service_fn};

use crate::crypto;
use crate::multiplex::Multiplexer;
use crate::pool::pool;

pub type Multiplexed = (Client, Arc<Multiplexer>);

/// What all the clients of one cluster show, so that a credential plugin need not prompt for each.
pub struct Identity {
    tls: rustls::ClientConfig,
    auth: Option<AuthLayer>,
}

impl Identity {
    /// Blocks, perhaps on a credential plugin.
    pub fn of(config: &Config) -> kube::Result<Self> {
        crypto::install();
        let (auth, mut config) = (config.auth_layer()?, config.clone());
        // A plugin that has given a token has no certificate to give.
        config.auth_info.exec.take_if(|_| auth.is_some());
        Ok(Self { tls: config.rustls_client_config()?, auth })
    }
}

/// Why a credential plugin has failed. Its standard output may hold a token, and is left out.
pub fn plugin_failure(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecRun { cmd, out } => {
            let said = String::from_utf8_lossy(&out.stderr);
            let said = Some(clip(said.trim(), 2000)).filter(|it| !it.is_empty());
            format!(
                "its credential plugin {cmd} failed ({}){}",
                out.status,
                said.map(|it| format!(": {it:?}")).unwrap_or_default()
            )
        }
        AuthError::AuthExecStart(why) => {
            format!("its credential plugin cannot be started, and may not be installed: {why}")
        }
        _ => "its credential plugin failed to give a credential".into(),
    }
}

/// Blocks if there is a proxy, perhaps on a credential plugin.
pub fn build(config: Config, identity: &Identity) -> kube::Result<Client> {
    // Only kube knows the ways through a proxy.
    if config.proxy_url.is_some() {
        return Client::try_from(config);
    }
    let connector = tls(&config, identity)?.enable_http1().wrap_connector(tcp(&config));
    addressed(config, identity, pool().build::<_, Body>(connector))
}

/// Like [`build`], with requests that share connections. Nothing if there is a proxy.
pub fn multiplexed(config: Config, identity: &Identity) -> kube::Result<Option<Multiplexed>> {
    if config.proxy_url.is_some() {
        return Ok(None);
    }
    let multiplexer =
        Multiplexer::new(tls(&config, identity)?.enable_all_versions().wrap_connector(tcp(&config)));
    let sender = multiplexer.clone();
    Ok(Some((
        addressed(config, identity, service_fn(move |request| sender.clone().send(request)))?,
        multiplexer,
    )))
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

fn tls(config: &Config, identity: &Identity) -> kube::Result<HttpsConnectorBuilder<WantsProtocols1>> {
    let tls = HttpsConnectorBuilder::new().with_tls_config(identity.tls.clone()).https_or_http();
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
fn addressed<S, B>(config: Config, identity: &Identity, transport: S) -> kube::Result<Client>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let stack = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(identity.auth.as_ref())
        .layer(config.extra_headers_layer()?);
    Ok(Client::new(stack.service(transport.map_err(Into::<BoxError>::into)), config.default_namespace))
}
