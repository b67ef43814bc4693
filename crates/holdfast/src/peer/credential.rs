//! The agent's credential for the remote: issuing it, carrying it home, and revoking earlier ones.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use holdfast_core::Config;
use holdfast_core::api::{Json, Key, Kind, Meta, Query, Request, Side, marks};
use holdfast_core::config::flags;
use holdfast_core::model::{Token, stored_text};
use holdfast_core::naming::installed;
use holdfast_core::naming::installed::ANCHOR;
use holdfast_core::ops::peering;
use holdfast_core::ops::peering::docks::LinkKey;
use holdfast_core::proof::Succession;
use holdfast_runtime::{Connection, Credentials};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::clusters::{ask, get, list, name_of};
use crate::output::{Private, progress};
use crate::waiting::until;

pub struct Credential {
    /// A kubeconfig's entry for the remote.
    pub cluster: Value,
    token: String,
    pub claims: Token,
    /// For a remote that dials home.
    pub link_key: Option<LinkKey>,
}

/// How a pod at home is to reach and recognise the remote.
async fn cluster_entry(remote: &Connection, given: Option<&(String, u16)>) -> Result<Value> {
    let (mut entry, (host, _)) = (remote.cluster_entry(), remote.server());
    let is_local =
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified());
    let mut server = given.cloned();
    if is_local && given.is_none() {
        let slice = get(remote, Kind::EndpointSlice, &Key::new("default", "kubernetes")).await?;
        let port = slice["ports"][0]["port"].as_u64().and_then(|port| port.try_into().ok());
        let advertised = slice["endpoints"][0]["addresses"][0].as_str().map(String::from).zip(port);
        server = Some(advertised.with_context(|| {
            format!("home's pods cannot reach the remote at {host}; pass --remote-server")
        })?);
    }
    if let Some(server) = &server {
        entry = json!({"server": flags::url(server), "certificate-authority-data": entry["certificate-authority-data"]});
    }
    // The agent always verifies the server, even if the operator's kubeconfig does not.
    let is_insecure = !entry.remove("insecure-skip-tls-verify").is_null();
    if entry["certificate-authority-data"].is_null() && (is_insecure || server.is_some()) {
        let published = get(remote, Kind::ConfigMap, &Key::new("kube-system", "kube-root-ca.crt")).await?;
        entry.set("certificate-authority-data", STANDARD.encode(published["data"]["ca.crt"].text()));
    }
    Ok(entry)
}

/// Oldest first.
pub async fn anchors(remote: &Connection, config: &Config) -> Result<Vec<Value>> {
    let ours = Query::default().label(marks::PEERING, &config.suffix().into()).metadata();
    let mut secrets = list(remote, Kind::Secret, &installed::remote_name(config), ours).await?;
    secrets.retain(|secret| name_of(secret).starts_with(ANCHOR));
    secrets.sort_by_key(|secret| Meta::read(secret).version);
    Ok(secrets)
}

/// Goes on once the remote refuses the agent's identity what lies outside its own namespaces.
pub async fn verify_guard(remote: &Connection, config: &Config) -> Result<()> {
    let account = installed::agent_account(config);
    let user = format!("system:serviceaccount:{}:{}", account.namespace, account.name);
    let trespass =
        Request::create(Side::Remote, Kind::Namespace, &Key::global("kube-holdfast-probe"), json!({}));
    let remedy = "no credential is issued, since it would not be confined. The remote's half of the chart must be installed, \
        ValidatingAdmissionPolicy enabled there, and you allowed to impersonate a service account";
    until(Duration::from_secs(60), remedy, async || {
        let refusal = remote.rehearse(&trespass, Some(&user)).await.err().map(|failure| failure.to_string());
        let is_guarded = refusal
            .is_some_and(|why| why.contains(&format!("ValidatingAdmissionPolicy '{}'", account.namespace)));
        Ok((!is_guarded).then(|| "the remote's admission policy to take effect".into()))
    })
    .await
}

impl Credential {
    fn new(cluster: Value, token: String) -> Option<Self> {
        Some(Self { claims: Token::read(&token)?, cluster, token, link_key: None })
    }

    /// A token under the newest anchor or, to rotate, under a new one. `stored` is kept if that is what it is.
    pub async fn issue(
        remote: &Connection,
        config: &Config,
        server: Option<&(String, u16)>,
        rotate: bool,
        stored: &Value,
    ) -> Result<Self> {
        let (cluster, account) = (cluster_entry(remote, server).await?, installed::agent_account(config));
        let anchor = match anchors(remote, config).await?.last().filter(|_| !rotate) {
            Some(newest) => name_of(newest).to_owned(),
            None => {
                let mut random = [0; 16];
                getrandom::fill(&mut random).ok().context("this machine has no source of randomness")?;
                name_of(&*ask(remote, &peering::anchor(config, u128::from_le_bytes(random))).await?).into()
            }
        };
        // An address that was given once holds until another is.
        let cluster =
            peering::stored_cluster(stored).filter(|_| server.is_none()).map_or(cluster.clone(), |earlier| {
                if earlier["certificate-authority-data"] == cluster["certificate-authority-data"] {
                    earlier
                } else {
                    cluster
                }
            });
        let (now, _) = remote.clocks().await?;
        let kept = stored_text(stored, "token").and_then(|token| Self::new(cluster.clone(), token));
        if let Some(kept) =
            kept.filter(|kept| kept.claims.anchor.as_ref() == Some(&anchor) && !kept.claims.is_due(now))
        {
            return Ok(kept);
        }
        let answer = ask(remote, &peering::token_request(&account, Some(&anchor))).await?;
        Self::new(cluster, answer["status"]["token"].text().into()).with_context(|| {
            format!("the remote has no service account {account}; install its half of the chart")
        })
    }

    pub fn save(&self, file: &Path) -> Result<()> {
        let mut kubeconfig = peering::kubeconfig(&self.cluster, json!({"token": self.token}));
        self.link_key.iter().for_each(|key| key.put_in(&mut kubeconfig));
        Private::yaml(file, &kubeconfig)
    }

    pub async fn load(file: &Path, config: &Config) -> Result<Self> {
        let connection = Connection::open(Credentials::issued(file)).await?;
        let credential = connection.token().and_then(|token| Self::new(connection.cluster_entry(), token));
        let credential = credential
            .with_context(|| format!("{} is not from `holdfast peer --half remote`", file.display()))?;
        let Config { node, home_id, .. } = config;
        ensure!(
            credential.claims.account == installed::agent_account(config),
            "{} is for another home or node; have the remote's owner run `holdfast peer {node} --half remote --home-id {home_id}`",
            file.display()
        );
        // The parser's own error could quote the file.
        let whole: Value = serde_saphyr::from_str(&std::fs::read_to_string(file)?).unwrap_or_default();
        Ok(Self { link_key: LinkKey::carried(&whole), ..credential })
    }

    /// Returns whether that changed the Secret.
    pub async fn store(&self, home: &Connection, node: &str, key: &Key) -> Result<bool> {
        let (wanted, stored) =
            (peering::credential(node, &self.cluster, &self.token), get(home, Kind::Secret, key).await?);
        let Some(request) = Request::upsert(Side::Home, Kind::Secret, key, &stored, wanted) else {
            return Ok(false);
        };
        ask(home, &request).await.map(|_| true)
    }

    /// Revokes all other credentials, once the agent has shown that it uses this one.
    pub async fn succeed(&self, remote: &Connection, config: &Config, limit: Duration) -> Result<()> {
        if anchors(remote, config)
            .await?
            .iter()
            .all(|anchor| Some(name_of(anchor)) == self.claims.anchor.as_deref())
        {
            return Ok(());
        }
        let remedy = "earlier credentials are still valid. See `holdfast doctor`, then run this again without --rotate; \
            if one has leaked, pass --rotate --revoke-now";
        until(limit, remedy, async || {
            let receipt = ask(remote, &peering::receipt(&self.claims)).await?;
            let shown = Succession::acknowledged(&self.claims, &receipt);
            let awaited = shown.is_none().then(|| "the agent to use its new credential".into());
            revoke_others(remote, config, shown).await.map(|()| awaited)
        })
        .await
    }
}

pub async fn revoke_others(remote: &Connection, config: &Config, by: Option<Succession>) -> Result<()> {
    let Some(succession) = by else { return Ok(()) };
    for request in anchors(remote, config).await?.iter().filter_map(|anchor| succession.revoke(anchor)) {
        ask(remote, &request).await.context("an earlier credential is still valid")?;
        progress("Revoked an earlier credential.");
    }
    Ok(())
}

/// A way to the remote as the chart's agent, and the file that it reads. Nothing if home holds no such credential.
pub async fn borrow(home: &Connection, node: &str) -> Result<Option<(Arc<Connection>, NamedTempFile)>> {
    // Anyone could put a Secret of that name in a namespace of their own. Only an admin can write this.
    let binding = get(home, Kind::ClusterRoleBinding, &Key::global(installed::home_name(node))).await?;
    let namespace = binding["subjects"][0]["namespace"].as_str().unwrap_or(installed::HOME_NAMESPACE);
    let secret = get(home, Kind::Secret, &Key::new(namespace, installed::secret_name(node))).await?;
    let parts = peering::stored_cluster(&secret).zip(stored_text(&secret, "token"));
    let Some((cluster, token)) = parts else { return Ok(None) };
    let file = NamedTempFile::new().context("cannot make a temporary file; check TMPDIR")?;
    serde_json::to_writer(&file, &peering::kubeconfig(&cluster, json!({"token": token})))?;
    Ok(Some((Connection::open(Credentials::issued(file.path())).await?, file)))
}
