//! What a gateway or a relay needs for a link. The agent keeps it in a Secret on each side, which they
//! follow through the API, since a mounted one lags by a minute.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_core::api::{Id, Input, Key, Kind, Query, Start, Watch, WatchEvent};
use holdfast_core::model::{Token, stored_text};
use holdfast_core::naming::how_to_peer;
use holdfast_core::ops::peering;
use holdfast_core::ops::peering::keys;
use holdfast_net::Identity;
use kube::config::{KubeConfigOptions, Kubeconfig};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;
use tokio::sync::{mpsc, watch};

use crate::{Connection, client};

const RETRY: Duration = Duration::from_secs(1);

/// All that a gateway has of the remote.
pub struct Access {
    pub identity: Identity,
    /// May list, watch and forward to the pods of `namespace`, and nothing else.
    pub remote: kube::Client,
    /// The relays'.
    pub namespace: Arc<str>,
}

/// Nothing until the agent has first written the Secret, and from then on the last good value. A change is
/// for new links: those that are up stay up.
pub type Latest<T> = watch::Receiver<Option<Arc<T>>>;

/// `namespace` is the relay's own.
pub fn of_relay(remote: Arc<Connection>, namespace: &str) -> Latest<Identity> {
    follow(remote, keys::relay_secret(namespace), identity)
}

/// `namespace` is the gateway's own, and `node` the virtual Node.
pub fn of_gateway(home: Arc<Connection>, namespace: &str, node: &str) -> Latest<Access> {
    follow(home, keys::gateway_secret(namespace, node), Access::read)
}

/// One side's self-signed certificate, and those of the other side that it accepts: two during a rotation.
fn identity(secret: &Value) -> Result<Identity> {
    let text = |name| stored_text(secret, name).context("the agent has not filled it in yet");
    let trusted: Vec<_> =
        CertificateDer::pem_slice_iter(text(keys::TRUSTED)?.as_bytes()).collect::<Result<_, _>>()?;
    ensure!(!trusted.is_empty(), "it trusts nobody");
    // The parser's own error could quote the key.
    let key = PrivateKeyDer::from_pem_slice(text(keys::KEY)?.as_bytes()).ok();
    let certificate = CertificateDer::from_pem_slice(text(keys::CERTIFICATE)?.as_bytes())?;
    Ok(Identity::new(key.context("its key is malformed")?, certificate, &trusted))
}

impl Access {
    fn read(secret: &Value) -> Result<Self> {
        let identity = identity(secret)?;
        let ((cluster, token), claims) = peering::stored_cluster(secret)
            .zip(stored_text(secret, "token"))
            .zip(Token::stored(secret))
            .context("the agent has not put a token in it yet")?;
        let kubeconfig: Kubeconfig = serde_json::from_value(peering::kubeconfig(&cluster, &token))?;
        let options = KubeConfigOptions::default();
        let mut config =
            futures::executor::block_on(kube::Config::from_custom_kubeconfig(kubeconfig, &options))?;
        let namespace = claims.account.namespace;
        config.default_namespace = namespace.to_string();
        Ok(Self {
            identity,
            remote: client::build(config.clone(), &client::Identity::of(&config)?)?,
            namespace,
        })
    }
}

fn follow<T: Send + Sync + 'static>(
    cluster: Arc<Connection>,
    secret: Key,
    read: fn(&Value) -> Result<T>,
) -> Latest<T> {
    let (latest, receiver) = watch::channel(None);
    let (inputs, mut events) = mpsc::channel(4);
    let wanted = Watch {
        node: None,
        id: Id(0),
        side: cluster.side,
        kind: Kind::Secret,
        namespace: secret.namespace.clone(),
        query: Query::named(&secret.name).into(),
        start: Start::List,
    };
    tokio::spawn(async move {
        while !inputs.is_closed() {
            crate::watch::run(&cluster, &wanted, &inputs).await;
            tokio::time::sleep(RETRY).await;
        }
    });
    tokio::spawn(async move {
        let (mut seen, mut complaint) = (None, String::new());
        while let Some(Input::Watch { event, .. }) = events.recv().await.filter(|_| !latest.is_closed()) {
            let outcome = match event {
                WatchEvent::Listed(now) | WatchEvent::Changed(now) if seen.as_ref() != Some(&now["data"]) => {
                    seen = Some(now["data"].clone());
                    read(&now).map(|value| drop(latest.send_replace(Some(Arc::new(value)))))
                }
                WatchEvent::Synced(_) if seen.is_none() => {
                    Err(anyhow::anyhow!("it does not exist; run {}", how_to_peer("NODE")))
                }
                WatchEvent::Broken(failure) => Err(failure.into()),
                _ => continue,
            };
            let why = outcome.err().map_or(String::new(), |error| format!("{error:#}"));
            if !why.is_empty() && why != complaint {
                tracing::warn!("cannot read the keys in Secret {secret}: {why:?}");
            }
            complaint = why;
        }
    });
    receiver
}
