//! What the chart's agent does for gateways and relays.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use holdfast_core::api::{Failure, Key, Kind, Side, label, marks};
use holdfast_core::model::Token;
use holdfast_core::ops::peering::forwarder;
use holdfast_core::ops::peering::keys::{Keyring, Pair, gateway_secret, relay_secret};

use crate::plans::{BRIEFLY, execute};
use crate::{Connection, crypto};

/// Enough to finish one rotation and do another, with some writes lost to another replica.
const MOST_STEPS: usize = 40;

/// `key` is the Secret with the agent's own credential. Does nothing if the chart has installed no gateways.
pub(crate) async fn keep_up(key: &Key, home: &Arc<Connection>, remote: &Arc<Connection>) -> Result<()> {
    for _ in 0..MOST_STEPS {
        let credential = &*home.get(Kind::Secret, key).await?;
        let node = label(credential, marks::PEERING);
        let gateway = match home.get(Kind::Secret, &gateway_secret(&key.namespace, node)).await {
            Err(Failure::NotFound) => return Ok(()),
            found => found?,
        };
        let Some(Token { account, .. }) = Token::stored(credential) else { return Ok(()) };
        let relay = remote.get(Kind::Secret, &relay_secret(&account.namespace)).await.context(
            "cannot read the relays' Secret; both halves of the chart need the same version and `network.enabled`",
        )?;
        let ring = Keyring { credential, gateway: &gateway, relay: &relay };
        let write = match (ring.step(&new_pair()?), ring.mint(remote.clocks().await?.0)) {
            (Some(step), _) => step,
            (None, Some(mint)) => ring.store(&*remote.ask(&mint).await?),
            (None, None) => {
                let both = [home.clone(), remote.clone()];
                return execute(&both, BRIEFLY, |seen| forwarder::retire(seen, node, &account.namespace))
                    .await;
            }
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
