//! Mutual TLS in which each end knows the other's public key. No authority, name or clock is involved.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use holdfast_core::api::Failure;
use holdfast_core::json::clip;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rcgen::{Certificate, CertificateParams, KeyPair};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::verify_tls13_signature;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::version::TLS13;
use rustls::{ClientConfig, DigitallySignedStruct, Error, ServerConfig, SignatureScheme};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::crypto::provider;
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
    pub fn certificate(&self) -> Result<Certificate, Error> {
        CertificateParams::default().self_signed(&self.own).map_err(|error| Error::General(error.to_string()))
    }

    fn chain(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), Error> {
        Ok((vec![self.certificate()?.into()], PrivateKeyDer::Pkcs8(self.own.serialize_der().into())))
    }

    pub fn acceptor(&self) -> Result<TlsAcceptor, Error> {
        let ((chain, key), pin) = (self.chain()?, Arc::new(Pin(self.peer.clone())));
        let config = ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13])?;
        Ok(Arc::new(config.with_client_cert_verifier(pin).with_single_cert(chain, key)?).into())
    }
}

/// Each request has a connection of its own, so none is ever found dead.
pub struct Client {
    address: SocketAddr,
    tls: TlsConnector,
}

impl Client {
    pub fn new(address: SocketAddr, pair: Pair) -> Result<Self, Error> {
        let ((chain, key), pin) = (pair.chain()?, Arc::new(Pin(pair.peer)));
        let config = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13])?;
        let config =
            config.dangerous().with_custom_certificate_verifier(pin).with_client_auth_cert(chain, key)?;
        Ok(Self { address, tls: Arc::new(config).into() })
    }

    pub async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Failure> {
        let connect = async {
            let socket = TcpStream::connect(self.address).await?;
            socket.set_nodelay(true)?;
            self.tls.connect(ServerName::IpAddress(self.address.ip().into()), socket).await
        };
        let socket = timeout(PATIENCE / 3, connect).await.map_err(|late| unknown(&late))?;
        let socket = TokioIo::new(socket.map_err(|error| unknown(&error))?);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(socket).await.map_err(|error| unknown(&error))?;
        tokio::spawn(connection.with_upgrades());
        request.headers_mut().insert(http::header::HOST, http::HeaderValue::from_static("machine"));
        sender.send_request(request).await.map_err(|error| unknown(&error))
    }

    pub async fn exchange(&self, method: Method, path: &str, body: String) -> Result<Value, Failure> {
        let request =
            Request::builder().method(method).uri(path).body(body.into()).map_err(|error| unknown(&error))?;
        let (head, body) = self.send(request).await?.into_parts();
        let body =
            Limited::new(body, LARGEST_ANSWER).collect().await.map_err(|error| unknown(&*error))?.to_bytes();
        let message = || clip(&String::from_utf8_lossy(&body), 500).into();
        match head.status {
            StatusCode::OK => serde_json::from_slice(&body).map_err(unreadable),
            StatusCode::CONFLICT => Err(Failure::Conflict),
            status if status.is_client_error() => Err(Failure::Refused(message())),
            _ => Err(Failure::Unknown(message())),
        }
    }

    pub async fn document(&self, path: &str) -> Result<Value, Failure> {
        self.exchange(Method::GET, path, String::new()).await
    }
}

#[derive(Debug)]
struct Pin(Vec<u8>);

impl Pin {
    fn check(&self, certificate: &CertificateDer) -> Result<(), Error> {
        let is_pinned = *ParsedCertificate::try_from(certificate)?.subject_public_key_info() == *self.0;
        if is_pinned { Ok(()) } else { Err(rustls::CertificateError::UnknownIssuer.into()) }
    }
}

/// The part that is the same for both of rustls's verifiers.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            by: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, by, signature, &provider().signature_verification_algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }
    };
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(certificate).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for Pin {
    fn root_hint_subjects(&self) -> &[rustls::DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(certificate).map(|()| ClientCertVerified::assertion())
    }

    verify_signatures!();
}
