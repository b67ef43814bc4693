//! Mutual TLS in which each end knows the other's public key. No authority, name or clock is involved.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::{self, cipher_suite, kx_group};
use rustls::crypto::{CryptoProvider, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::version::TLS13;
use rustls::{ClientConfig, DigitallySignedStruct, Error, ServerConfig, SignatureScheme};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// One end of a link.
#[derive(Clone)]
pub struct Identity {
    pub key: Arc<PrivateKeyDer<'static>>,
    pub certificate: CertificateDer<'static>,
    /// The other end must hold one of these keys.
    pub trusted: Vec<PublicKey>,
}

pub type PublicKey = SubjectPublicKeyInfoDer<'static>;

impl Identity {
    /// It trusts the keys in those of `peers` that can be read.
    pub fn new(
        key: PrivateKeyDer<'static>,
        certificate: CertificateDer<'static>,
        peers: &[CertificateDer],
    ) -> Self {
        Self { key: key.into(), certificate, trusted: peers.iter().flat_map(public_key).collect() }
    }

    pub fn acceptor(&self) -> Result<TlsAcceptor, Error> {
        let config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(Arc::new(Pin(self.trusted.clone())))
            .with_single_cert(vec![self.certificate.clone()], self.key.clone_key())?;
        Ok(Arc::new(config).into())
    }

    pub fn connector(&self) -> Result<TlsConnector, Error> {
        let config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pin(self.trusted.clone())))
            .with_client_auth_cert(vec![self.certificate.clone()], self.key.clone_key())?;
        Ok(Arc::new(config).into())
    }
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the Kubernetes client uses it already"
)]
fn provider() -> Arc<CryptoProvider> {
    let cipher_suites = vec![cipher_suite::TLS13_AES_128_GCM_SHA256, cipher_suite::TLS13_AES_256_GCM_SHA384];
    Arc::new(CryptoProvider { cipher_suites, kx_groups: vec![kx_group::X25519], ..ring::default_provider() })
}

pub fn public_key(certificate: &CertificateDer) -> Result<PublicKey, Error> {
    Ok(ParsedCertificate::try_from(certificate)?.subject_public_key_info())
}

/// The keys that the other end may have.
#[derive(Debug)]
struct Pin(Vec<PublicKey>);

impl Pin {
    fn check(&self, certificate: &CertificateDer) -> Result<(), Error> {
        let is_pinned = self.0.contains(&public_key(certificate)?);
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
            provider().signature_verification_algorithms.supported_schemes()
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
