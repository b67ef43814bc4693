//! HTTP between the agent and a guest, each of which knows the other's public key.

use std::net::SocketAddr;

use anyhow::Result;
use bytes::Bytes;
use holdfast_core::api::{Failure, clip};
use holdfast_net::Identity;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use rcgen::{Certificate, CertificateParams, KeyPair};
use rustls::pki_types::{PrivateKeyDer, ServerName};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::client;
use crate::rest::{unknown, unreadable};
use crate::server::PATIENCE;

/// A pod may have taken its guest over.
const LARGEST_ANSWER: usize = 1 << 20;

pub struct Pair {
    pub own: KeyPair,
    /// The other end's public key.
    pub peer: Vec<u8>,
}

impl Pair {
    pub fn certificate(&self) -> Result<Certificate> {
        Ok(CertificateParams::default().self_signed(&self.own)?)
    }

    pub fn identity(&self) -> Result<Identity> {
        let key = PrivateKeyDer::Pkcs8(self.own.serialize_der().into()).into();
        Ok(Identity { key, certificate: self.certificate()?.into(), trusted: vec![self.peer.clone().into()] })
    }
}

/// Each request has a connection of its own, so none is ever found dead.
pub struct Client {
    address: SocketAddr,
    tls: TlsConnector,
}

impl Client {
    pub fn new(address: SocketAddr, pair: Pair) -> Result<Self> {
        Ok(Self { address, tls: pair.identity()?.connector()? })
    }

    pub async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Failure> {
        let connect = async {
            let socket = TcpStream::connect(self.address).await?;
            socket.set_nodelay(true)?;
            self.tls.connect(ServerName::IpAddress(self.address.ip().into()), socket).await
        };
        let socket = timeout(PATIENCE / 3, connect).await.map_err(unknown)?.map_err(unknown)?;
        request.headers_mut().insert(http::header::HOST, http::HeaderValue::from_static("machine"));
        client::send_on(socket, request).await.map_err(unknown)
    }

    pub async fn exchange(&self, method: Method, path: &str, body: String) -> Result<Value, Failure> {
        let request = Request::builder().method(method).uri(path).body(body.into()).map_err(unknown)?;
        let (head, body) = self.send(request).await?.into_parts();
        let body = Limited::new(body, LARGEST_ANSWER).collect().await.map_err(unknown)?.to_bytes();
        let message = || clip(&String::from_utf8_lossy(&body), 500).into();
        match head.status {
            StatusCode::OK => serde_json::from_slice(&body).map_err(unreadable),
            StatusCode::CONFLICT => Err(Failure::Conflict),
            status if status.is_client_error() => Err(Failure::refused(message())),
            _ => Err(Failure::Unknown(message())),
        }
    }

    pub async fn document(&self, path: &str) -> Result<Value, Failure> {
        self.exchange(Method::GET, path, String::new()).await
    }
}
