//! The serving certificate, and its renewal.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use holdfast_core::api::{Failure, Kind, Meta};
use holdfast_core::kubelet::serving;
use rcgen::{CertificateParams, DistinguishedName, DnType};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::tls;
use crate::Connection;
use crate::crypto::{new_key, provider};
use crate::system::read_small;

const FILE_CHECK: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_secs(300);

/// Where the certificate comes from.
pub enum Issuer {
    Itself,
    Files {
        certificate: PathBuf,
        key: PathBuf,
    },
    /// A signer of home's CSR API. Until it has signed, a self-signed certificate serves.
    Signer(String),
}

#[derive(Debug)]
struct Current(RwLock<Arc<CertifiedKey>>);

impl Current {
    fn set(&self, certificate: CertifiedKey) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(certificate);
    }
}

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().unwrap_or_else(PoisonError::into_inner).clone())
    }
}

/// Editors add a byte order mark, indentation and UTF-16, which PEM readers do not expect.
pub fn read_pem(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = read_small(std::fs::File::open(file)?)?;
    bytes.retain(|byte| (1..0x80).contains(byte));
    let lines = bytes.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    Ok(lines.collect::<Vec<_>>().join(&b'\n'))
}

fn certified(chain: &[u8], key: &[u8]) -> Result<CertifiedKey> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(chain).flatten().collect();
    ensure!(!chain.is_empty(), "there is no PEM certificate");
    let key = PrivateKeyDer::from_pem_slice(key).ok().context("there is no unencrypted PEM key")?;
    CertifiedKey::from_der(chain, key, &provider()).context("the two are not a pair")
}

fn from_files(certificate: &Path, key: &Path) -> Result<CertifiedKey> {
    let read = |flag: &str, file: &Path| {
        read_pem(file).with_context(|| format!("cannot read {flag} {}", file.display()))
    };
    certified(&read("--tls-cert-file", certificate)?, &read("--tls-private-key-file", key)?)
        .with_context(|| format!("cannot serve with {} and {}", certificate.display(), key.display()))
}

fn parameters(node: &str, address: IpAddr) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new([address.to_string()])?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::OrganizationName, serving::ORGANIZATION);
    parameters.distinguished_name.push(DnType::CommonName, serving::common_name(node));
    Ok(parameters)
}

/// A server with a certificate of its own making for these names, and that certificate.
pub fn self_signed(names: Vec<String>) -> Result<(tokio_rustls::TlsAcceptor, String)> {
    let key = new_key()?;
    let certificate = CertificateParams::new(names)?.self_signed(&key)?.pem();
    let certified = certified(certificate.as_bytes(), key.serialize_pem().as_bytes())?;
    Ok((tls::acceptor(Arc::new(Current(RwLock::new(Arc::new(certified)))))?, certificate))
}

impl Issuer {
    /// Reports a mistake in the files before anything else is done.
    pub fn check(&self) -> Result<()> {
        if let Self::Files { certificate, key } = self {
            from_files(certificate, key)?;
        }
        Ok(())
    }

    pub(super) fn start(
        self,
        home: &Arc<Connection>,
        node: &Arc<str>,
        address: IpAddr,
        tasks: &mut JoinSet<()>,
    ) -> Result<Arc<dyn ResolvesServerCert>> {
        let (parameters, key) = (parameters(node, address)?, new_key()?);
        let first = match &self {
            Self::Files { certificate, key } => from_files(certificate, key)?,
            _ => certified(parameters.self_signed(&key)?.pem().as_bytes(), key.serialize_pem().as_bytes())?,
        };
        let current = Arc::new(Current(RwLock::new(Arc::new(first))));
        match self {
            Self::Itself => {}
            Self::Files { certificate, key } => {
                drop(tasks.spawn(follow_files(current.clone(), certificate, key)))
            }
            Self::Signer(signer) => {
                drop(tasks.spawn(renew(current.clone(), home.clone(), node.clone(), signer, parameters)))
            }
        }
        Ok(current)
    }
}

async fn follow_files(current: Arc<Current>, certificate: PathBuf, key: PathBuf) {
    let mut complaint = String::new();
    loop {
        sleep(FILE_CHECK).await;
        match from_files(&certificate, &key).map_err(|error| format!("{error:#}")) {
            Ok(fresh) => current.set(fresh),
            Err(error) if error != complaint => {
                tracing::warn!("keeping the earlier serving certificate: {error}");
                complaint = error;
            }
            Err(_) => {}
        }
    }
}

async fn renew(
    current: Arc<Current>,
    home: Arc<Connection>,
    node: Arc<str>,
    signer: String,
    parameters: CertificateParams,
) {
    loop {
        let pause = match obtain(&home, &node, &signer, &parameters).await {
            Ok((certificate, left)) => {
                tracing::info!("serving with a certificate from {signer}");
                current.set(certificate);
                serving::renewal(left)
            }
            Err(error) => {
                tracing::warn!("no serving certificate from {signer}: {:?}", format!("{error:#}"));
                AFTER_FAILURE
            }
        };
        sleep(pause).await;
    }
}

/// Also says how long the certificate is valid.
async fn obtain(
    home: &Connection,
    node: &str,
    signer: &str,
    parameters: &CertificateParams,
) -> Result<(CertifiedKey, Duration)> {
    let key = new_key()?;
    let mut request =
        home.ask(&serving::request(node, signer, &parameters.serialize_request(&key)?.pem()?)).await?;
    let name = Meta::read(&request).key;
    if home.ask(&serving::approval(&request)).await.is_err() {
        tracing::info!("waiting for `kubectl certificate approve {name}`");
    }
    let mut pause = Duration::from_millis(250);
    let chain = loop {
        if let Some(outcome) = serving::outcome(&request) {
            break outcome.map_err(Error::msg)?;
        }
        sleep(pause).await;
        pause = (pause * 2).min(FILE_CHECK);
        match home.get(Kind::SigningRequest, &name).await {
            Ok(now) => request = now,
            Err(Failure::NotFound) => anyhow::bail!("request {name} was removed"),
            Err(_) => {}
        }
    };
    let certificate = certified(&chain, key.serialize_pem().as_bytes())?;
    let (_, leaf) = x509_parser::parse_x509_certificate(certificate.end_entity_cert()?)?;
    let left = leaf.validity().time_to_expiration().map_or(Duration::ZERO, |left| left.unsigned_abs());
    Ok((certificate, left))
}
