//! A tenant's authorities, which are in its Secret, and the short-lived certificates that they sign.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use holdfast_core::peering::stored_text;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use serde_json::{Value, json};

use crate::crypto::new_key;

const AUTHORITY_LIFE: Duration = Duration::from_secs(10 * 365 * 86_400);
/// For a reader whose clock is behind.
const BACKDATED: Duration = Duration::from_secs(3600);
/// Every serving certificate has this name, so a kubeconfig holds for any address.
const SERVER_NAME: &str = "kubernetes";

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

    /// The certificate, and its key.
    fn sign(
        &self,
        mut parameters: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
    ) -> Result<[String; 2]> {
        let key = new_key()?;
        (parameters.extended_key_usages, parameters.use_authority_key_identifier_extension) =
            (vec![purpose], true);
        Ok([parameters.signed_by(&key, &self.issuer)?.pem(), key.serialize_pem()])
    }

    fn admin(&self, name: &str, now: Duration, life: Duration) -> Result<[String; 2]> {
        let mut parameters = parameters(name, Vec::new(), now, life)?;
        parameters.distinguished_name.push(DnType::OrganizationName, "system:masters");
        self.sign(parameters, ExtendedKeyUsagePurpose::ClientAuth)
    }
}

pub struct Pki {
    pub cluster: Authority,
    /// For the API server's word to aggregated APIs, which no user's certificate may pass for.
    proxy: Authority,
    accounts: KeyPair,
    now: Duration,
}

fn kubeconfig(name: &str, cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    })
}

impl Pki {
    /// Makes what the Secret lacks.
    pub fn open(secret: &Value, now: Duration) -> Result<Self> {
        let (cluster, proxy) =
            (Authority::open(secret, "ca", now)?, Authority::open(secret, "proxy-ca", now)?);
        Ok(Self { cluster, proxy, accounts: key_in(secret, "accounts.key")?, now })
    }

    /// What the Secret is to hold.
    pub fn lasting(&self) -> [(&'static str, String); 5] {
        [
            ("ca.crt", self.cluster.certificate.clone()),
            ("ca.key", self.cluster.issuer.key().serialize_pem()),
            ("proxy-ca.crt", self.proxy.certificate.clone()),
            ("proxy-ca.key", self.proxy.issuer.key().serialize_pem()),
            ("accounts.key", self.accounts.serialize_pem()),
        ]
    }

    /// An admin's, which stands alone.
    pub fn kubeconfig(&self, name: &str, server: &str, life: Duration) -> Result<Value> {
        let [certificate, key] = self.cluster.admin("admin", self.now, life)?.map(|pem| STANDARD.encode(pem));
        let cluster = json!({"server": server, "tls-server-name": SERVER_NAME, "certificate-authority-data": STANDARD.encode(&self.cluster.certificate)});
        Ok(kubeconfig(name, cluster, json!({"client-certificate-data": certificate, "client-key-data": key})))
    }

    /// What the control plane reads. A certificate and its key share a file, so that they change together.
    pub fn files(&self, mut hosts: Vec<String>, life: Duration) -> Result<Vec<(&'static str, String)>> {
        hosts.push(SERVER_NAME.into());
        let server = self.cluster.sign(
            parameters("kube-apiserver", hosts, self.now, life)?,
            ExtendedKeyUsagePurpose::ServerAuth,
        )?;
        let passing = [("accounts.pub", self.accounts.public_key_pem()), ("server.pem", server.concat())];
        Ok(self.lasting().into_iter().chain(passing).collect())
    }

    /// What the control plane's own clients read. These last as long as their pod: they never leave it, and a
    /// client ends all its connections when its certificate changes.
    pub fn client_files(&self) -> Result<[(&'static str, String); 3]> {
        let proxy = self.proxy.sign(
            parameters("front-proxy", Vec::new(), self.now, AUTHORITY_LIFE)?,
            ExtendedKeyUsagePurpose::ClientAuth,
        )?;
        let client = self.cluster.admin("system:control-plane", self.now, AUTHORITY_LIFE)?;
        let cluster = json!({"server": format!("https://127.0.0.1:{}", holdfast_core::tenant::API_PORT), "certificate-authority": "ca.crt"});
        let own = kubeconfig(
            "tenant",
            cluster,
            json!({"client-certificate": "client.pem", "client-key": "client.pem"}),
        );
        Ok([("proxy.pem", proxy.concat()), ("client.pem", client.concat()), ("kubeconfig", own.to_string())])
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
            json!({"data": first.iter().map(|(name, pem)| (*name, STANDARD.encode(pem))).collect::<Value>()});
        assert_eq!(Pki::open(&secret, year * 54).unwrap().lasting(), first);
        let renewed = Pki::open(&secret, year * 56).unwrap().lasting();
        assert_eq!(
            (expiry(&renewed[0].1), &renewed[1], &renewed[4]),
            (Some(year * 66), &first[1], &first[4])
        );
    }
}
