//! A cluster's certificate authority.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SignatureAlgorithm, SigningKey,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) struct Authority {
    params: CertificateParams,
    pub key: KeyPair,
    pub cert: Certificate,
}

/// A certificate and its key.
pub(crate) struct Credential {
    der: Vec<u8>,
    key: KeyPair,
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, which loopback does not need")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Not the library's P-384: checking that on every request would take a quarter of an API server's time.
pub(crate) fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn params(name: &str, hosts: Vec<String>, expired: bool) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    let now = SystemTime::now();
    params.not_before = (now - 2 * DAY).into();
    params.not_after = if expired { now - DAY } else { now + 365 * DAY }.into();
    Ok(params)
}

impl Authority {
    pub fn new(cluster: &str) -> Result<Self> {
        let mut params = params(&format!("{cluster}-ca"), vec![], false)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let key = new_key()?;
        Ok(Self { cert: params.self_signed(&key)?, params, key })
    }

    pub fn server(&self, hosts: &[&str]) -> Result<Credential> {
        let mut params = params("kube-apiserver", hosts.iter().map(|&host| host.into()).collect(), false)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        self.sign(&params)
    }

    pub fn client(&self, user: &str, groups: &[String], expired: bool) -> Result<Credential> {
        ensure!(groups.len() <= STAND_INS.len(), "a user can have at most {} groups", STAND_INS.len());
        let mut params = params(user, vec![], expired)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        for (group, arc) in groups.iter().zip(STAND_INS) {
            params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, arc.into()]), group.as_str());
        }
        self.sign(&params)
    }

    fn sign(&self, params: &CertificateParams) -> Result<Credential> {
        let key = new_key()?;
        let cert = params.signed_by(&key, &Issuer::from_params(&self.params, GroupSigner(&self.key)))?;
        Ok(Credential { der: name_groups(cert.der()), key })
    }

    /// TLS settings that trust only this authority.
    pub fn client_tls(&self, credential: Option<&Credential>) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.cert.der().clone())?;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        Ok(match credential {
            Some(credential) => builder.with_client_auth_cert(credential.chain(), credential.key_der())?,
            None => builder.with_no_client_auth(),
        })
    }
}

impl Credential {
    pub fn cert_pem(&self) -> String {
        let lines: Vec<_> = self.der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
    }

    pub fn key_pem(&self) -> String {
        self.key.serialize_pem()
    }

    pub fn server_tls(&self) -> Result<ServerConfig> {
        Ok(ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(self.chain(), self.key_der())?)
    }

    fn chain(&self) -> Vec<CertificateDer<'static>> {
        vec![self.der.clone().into()]
    }

    fn key_der(&self) -> PrivateKeyDer<'static> {
        PrivatePkcs8KeyDer::from(self.key.serialize_der()).into()
    }
}

/// Kubernetes reads groups from repeated Organization attributes (OID 2.5.4.10), but rcgen keeps one
/// value per OID. So each group is written under a stand-in, 2.5.4.N, and renamed before signing.
const STAND_INS: std::ops::Range<u8> = 108..128;

fn name_groups(der: &[u8]) -> Vec<u8> {
    let mut der = der.to_vec();
    for at in 4..der.len() {
        if der[at - 4..at] == [0x06, 0x03, 0x55, 0x04] && STAND_INS.contains(&der[at]) {
            der[at] = 10;
        }
    }
    der
}

struct GroupSigner<'a>(&'a KeyPair);

impl PublicKeyData for GroupSigner<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0.der_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.0.algorithm()
    }
}

impl SigningKey for GroupSigner<'_> {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.0.sign(&name_groups(message))
    }
}
