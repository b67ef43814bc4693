//! A tenant's authorities, which are in its Secret, and the short-lived certificates that they sign.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use holdfast_core::model::stored_text;
use holdfast_core::ops::peering::named_kubeconfig;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};

use crate::crypto::{new_key, provider};

const AUTHORITY_LIFE: Duration = Duration::from_secs(10 * 365 * 86_400);
/// For a reader whose clock is behind.
const BACKDATED: Duration = Duration::from_secs(3600);
/// Every serving certificate has this name, so a kubeconfig holds for any address.
const SERVER_NAME: &str = "kubernetes";
const CLIENTS: &str = "client-ca";

/// Times here are spans since 1970.
fn parameters(name: &str, hosts: Vec<String>, now: Duration, life: Duration) -> Result<CertificateParams> {
    let (mut parameters, epoch) = (CertificateParams::new(hosts)?, rcgen::date_time_ymd(1970, 1, 1));
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    (parameters.not_before, parameters.not_after) =
        (epoch + now.saturating_sub(BACKDATED), epoch + now + life.min(AUTHORITY_LIFE));
    Ok(parameters)
}

fn expiry(pem: &str) -> Option<Duration> {
    let (_, pem) = x509_parser::pem::parse_x509_pem(pem.as_bytes()).ok()?;
    Some(Duration::from_secs(pem.parse_x509().ok()?.validity().not_after.timestamp().try_into().ok()?))
}

fn key_in(secret: &Value, name: &str) -> Result<KeyPair> {
    match stored_text(secret, name) {
        Some(pem) => KeyPair::from_pem(&pem)
            .ok()
            .with_context(|| format!("{name} in the tenant's Secret is not a PKCS #8 key")),
        None => Ok(new_key()?),
    }
}

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pub certificate: String,
}

impl Authority {
    /// Halfway through its life it is signed anew with the same key, so all that trusts the old one goes on working.
    fn open(secret: &Value, name: &str, now: Duration) -> Result<Self> {
        let (key, mut parameters) = (
            key_in(secret, &format!("{name}.key"))?,
            parameters(&format!("holdfast-{name}"), Vec::new(), now, AUTHORITY_LIFE)?,
        );
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let stored =
            stored_text(secret, &format!("{name}.key")).and(stored_text(secret, &format!("{name}.crt")));
        let certificate = match stored.filter(|pem| expiry(pem) > Some(now + AUTHORITY_LIFE / 2)) {
            Some(pem) => pem,
            None => parameters.self_signed(&key)?.pem(),
        };
        Ok(Self { issuer: Issuer::new(parameters, key), certificate })
    }

    fn stored(&self, name: &str) -> [(String, String); 2] {
        [
            (format!("{name}.crt"), self.certificate.clone()),
            (format!("{name}.key"), self.issuer.key().serialize_pem()),
        ]
    }

    /// The certificate, and its key.
    fn sign(
        &self,
        mut parameters: CertificateParams,
        purposes: &[ExtendedKeyUsagePurpose],
    ) -> Result<[String; 2]> {
        let key = new_key()?;
        (parameters.extended_key_usages, parameters.use_authority_key_identifier_extension) =
            (purposes.to_vec(), true);
        Ok([parameters.signed_by(&key, &self.issuer)?.pem(), key.serialize_pem()])
    }

    fn admin(&self, name: &str, now: Duration, life: Duration) -> Result<[String; 2]> {
        let mut parameters = parameters(name, Vec::new(), now, life)?;
        parameters.distinguished_name.push(DnType::OrganizationName, "system:masters");
        self.sign(parameters, &[ClientAuth])
    }
}

pub struct Pki {
    cluster: Authority,
    /// Signs the users' certificates from the first revocation on, in place of the cluster's, which pods go on trusting.
    clients: Option<Authority>,
    /// For the API server's word to aggregated APIs, which no user's certificate may pass for.
    proxy: Authority,
    /// For the members of its etcd, whom no certificate that a tenant can have signed may pass for.
    etcd: Authority,
    accounts: KeyPair,
    now: Duration,
}

impl Pki {
    /// Makes what the Secret lacks.
    pub fn open(secret: &Value, now: Duration) -> Result<Self> {
        let (cluster, proxy) =
            (Authority::open(secret, "ca", now)?, Authority::open(secret, "proxy-ca", now)?);
        let clients = stored_text(secret, "client-ca.key")
            .map(|_| Authority::open(secret, CLIENTS, now))
            .transpose()?;
        Ok(Self {
            cluster,
            clients,
            proxy,
            etcd: Authority::open(secret, "etcd-ca", now)?,
            accounts: key_in(secret, "accounts.key")?,
            now,
        })
    }

    /// The patch of the Secret that voids every client certificate, once the control plane has started anew.
    pub fn revocation(now: Duration) -> Result<Value> {
        let data = Authority::open(&Value::Null, CLIENTS, now)?.stored(CLIENTS);
        let mut data: Value = data.into_iter().map(|(name, pem)| (name, STANDARD.encode(pem))).collect();
        data["kubeconfig"] = Value::Null;
        Ok(json!({"data": data}))
    }

    fn clients(&self) -> &Authority {
        self.clients.as_ref().unwrap_or(&self.cluster)
    }

    /// For a few requests of an admin's to the API server.
    pub fn client(&self) -> Result<(ClientConfig, ServerName<'static>)> {
        let [certificate, key] = self.clients().admin("admin", self.now, BACKDATED)?;
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.cluster.certificate.as_bytes())?)?;
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes())?];
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?;
        Ok((config, SERVER_NAME.try_into()?))
    }

    /// What the Secret is to hold.
    pub fn lasting(&self) -> Vec<(String, String)> {
        let clients = self.clients.iter().flat_map(|clients| clients.stored(CLIENTS));
        let accounts = ("accounts.key".into(), self.accounts.serialize_pem());
        self.cluster
            .stored("ca")
            .into_iter()
            .chain(self.proxy.stored("proxy-ca"))
            .chain([accounts])
            .chain(clients)
            .chain(self.etcd.stored("etcd-ca"))
            .collect()
    }

    /// An admin's, which stands alone.
    pub fn kubeconfig(&self, name: &str, server: &str, life: Duration) -> Result<Value> {
        let [certificate, key] =
            self.clients().admin("admin", self.now, life)?.map(|pem| STANDARD.encode(pem));
        let cluster = json!({"server": server, "tls-server-name": SERVER_NAME, "certificate-authority-data": STANDARD.encode(&self.cluster.certificate)});
        let user = json!({"client-certificate-data": certificate, "client-key-data": key});
        Ok(named_kubeconfig((name, &cluster), (name, user)))
    }

    /// What the control plane reads. A certificate and its key share a file, so that they change together.
    pub fn files(
        &self,
        mut hosts: Vec<String>,
        peer_hosts: Vec<String>,
        life: Duration,
    ) -> Result<Vec<(String, String)>> {
        hosts.push(SERVER_NAME.into());
        let server =
            self.cluster.sign(parameters("kube-apiserver", hosts, self.now, life)?, &[ServerAuth])?;
        let peer =
            self.etcd.sign(parameters("etcd", peer_hosts, self.now, life)?, &[ServerAuth, ClientAuth])?;
        let passing = [
            ("peer.pem", peer.concat()),
            ("accounts.pub", self.accounts.public_key_pem()),
            ("server.pem", server.concat()),
        ];
        let passing = passing.map(|(name, text)| (name.into(), text));
        Ok(self.lasting().into_iter().chain(passing).collect())
    }

    /// What the control plane's own clients read, and their authority. These last as long as their pod: they never leave it, and a
    /// client ends all its connections when its certificate changes.
    pub fn client_files(&self) -> Result<Vec<(String, String)>> {
        let proxy = self
            .proxy
            .sign(parameters("front-proxy", Vec::new(), self.now, AUTHORITY_LIFE)?, &[ClientAuth])?;
        let client = self.clients().admin("system:control-plane", self.now, AUTHORITY_LIFE)?;
        let cluster = json!({"server": format!("https://127.0.0.1:{}", holdfast_core::naming::tenants::API_PORT), "certificate-authority": "ca.crt"});
        let user = json!({"client-certificate": "client.pem", "client-key": "client.pem"});
        let own = named_kubeconfig(("tenant", &cluster), ("tenant", user));
        let files =
            [("proxy.pem", proxy.concat()), ("client.pem", client.concat()), ("kubeconfig", own.to_string())];
        Ok(files
            .map(|(name, text)| (name.into(), text))
            .into_iter()
            .chain(self.clients().stored("clients"))
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_authority_is_signed_anew_at_half_life_and_keeps_its_key() {
        let year = AUTHORITY_LIFE / 10;
        let first = Pki::open(&Value::Null, year * 50).unwrap().lasting();
        let secret =
            json!({"data": first.iter().map(|(name, pem)| (name, STANDARD.encode(pem))).collect::<Value>()});
        assert_eq!(Pki::open(&secret, year * 54).unwrap().lasting(), first);
        let renewed = Pki::open(&secret, year * 56).unwrap().lasting();
        assert_eq!(
            (expiry(&renewed[0].1), &renewed[1], &renewed[4]),
            (Some(year * 66), &first[1], &first[4])
        );
    }
}
