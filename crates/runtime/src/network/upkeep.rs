//! What the chart's agent does for gateways and relays.

use anyhow::{Context, Result, bail};
use holdfast_core::api::{Failure, Json, Key, Kind, Outcome, Query, Request, Side, marks};
use holdfast_core::model::Token;
use holdfast_core::naming::DNS_SERVICE;
use holdfast_core::ops::peering::forwarder;
use holdfast_core::ops::peering::keys::{Keyring, Pair, gateway_secret, relay_secret};

use crate::{Connection, crypto};

/// Enough to finish one rotation and do another, with some writes lost to another replica.
const MOST_STEPS: usize = 40;

async fn read(cluster: &Connection, kind: Kind, key: &Key) -> Outcome {
    cluster.ask(&Request::get(cluster.side, kind, key)).await
}

/// `key` is the Secret with the agent's own credential. Does nothing if the chart has installed no gateways.
pub(crate) async fn keep_up(key: &Key, home: &Connection, remote: &Connection) -> Result<()> {
    for _ in 0..MOST_STEPS {
        let credential = &*read(home, Kind::Secret, key).await?;
        let node = credential["metadata"]["labels"][marks::PEERING].text();
        let gateway = match read(home, Kind::Secret, &gateway_secret(&key.namespace, node)).await {
            Err(Failure::NotFound) => return Ok(()),
            found => found?,
        };
        let Some(Token { account, .. }) = Token::stored(credential) else { return Ok(()) };
        let relay = read(remote, Kind::Secret, &relay_secret(&account.namespace)).await.context(
            "cannot read the relays' Secret; both halves of the chart need the same version and `network.enabled`",
        )?;
        let ring = Keyring { credential, gateway: &gateway, relay: &relay };
        let write = match (ring.step(&new_pair()?), ring.mint(remote.clocks().await?.0)) {
            (Some(step), _) => step,
            (None, Some(mint)) => ring.store(&*remote.ask(&mint).await?),
            (None, None) => return retire_forwarder(home, remote, node, &account.namespace).await,
        };
        match if write.side == Side::Home { home } else { remote }.ask(&write).await {
            Ok(_) | Err(Failure::Conflict) => {}
            Err(failure) => bail!("cannot {write}: {failure}"),
        }
    }
    bail!("something else keeps changing the Secrets with its keys; have that leave their data alone")
}

pub fn new_pair() -> Result<Pair> {
    let key = crypto::new_key()?;
    let certificate = rcgen::CertificateParams::new(["holdfast".into()])?.self_signed(&key)?.pem();
    Ok(Pair { key: key.serialize_pem(), certificate })
}

/// Removes a `holdfast dns` that served while there were no relays. `namespace` is theirs.
pub async fn retire_forwarder(
    home: &Connection,
    remote: &Connection,
    node: &str,
    namespace: &str,
) -> Result<()> {
    let deployments =
        remote.ask(&Request::list(Side::Remote, Kind::Deployment, namespace, Query::default())).await?;
    let deployments = deployments["items"].items();
    if forwarder::among(deployments).is_none() {
        return Ok(());
    }
    let service = read(remote, Kind::Service, &Key::new(namespace, DNS_SERVICE)).await?;
    let node = read(home, Kind::Node, &Key::global(node)).await?;
    let Some(request) = forwarder::remove(deployments, &service, &node) else { return Ok(()) };
    match remote.ask(&request).await {
        Ok(_) | Err(Failure::Conflict | Failure::NotFound) => Ok(()),
        Err(failure) => bail!("cannot {request}: {failure}"),
    }
}
