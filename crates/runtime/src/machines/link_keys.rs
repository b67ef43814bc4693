//! The keys of the links between gateways and machines. Each pod has a pair, which follows from one key in the gateways'
//! Secret. That key is of no use at a guest's own port.

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use holdfast_core::api::{Failure, Key, Kind, Side};
use holdfast_core::ops::plan::merge;
use holdfast_net::Identity;
use holdfast_net::tls::public_key;
use rcgen::KeyPair;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::keys::Root;
use super::pinned::Pair;
use crate::Connection;
use crate::preflight::patiently;

pub struct LinkRoot(Root);

/// A guest's key and the gateways' certificate, in Base64.
#[derive(Serialize, Deserialize)]
pub struct GuestKeys {
    key: String,
    gateway: String,
}

impl GuestKeys {
    pub fn identity(&self) -> Result<Identity> {
        let peer = public_key(&STANDARD.decode(&self.gateway)?.into())?.to_vec();
        Pair { own: KeyPair::try_from(STANDARD.decode(&self.key)?)?, peer }.identity()
    }
}

impl LinkRoot {
    /// For the agent. Nothing if no gateways are installed.
    pub async fn find(home: &Connection, secret: &Key) -> Result<Option<Self>, Failure> {
        let found = match home.get(Kind::Secret, secret).await {
            Err(Failure::NotFound) => return Ok(None),
            found => found?,
        };
        let why =
            || format!("no gateway has put a key in Secret {secret} yet; see why their pods do not run");
        Root::stored(&found).map(|root| Some(Self(root))).ok_or_else(|| Failure::refused(why()))
    }

    /// For a gateway. The first one makes the key.
    pub async fn fill_in(home: &Connection, secret: &Key) -> Result<Self> {
        let fresh = json!({"data": {"key": Root::fresh()?}});
        let filled = patiently(home, async || {
            let found = home.get(Kind::Secret, secret).await?;
            if !found["data"]["key"].is_null() {
                return Ok(found);
            }
            match home.ask(&merge(Side::Home, Kind::Secret, &found, fresh.clone())).await {
                Err(Failure::Conflict) => {
                    Err(Failure::Unknown("another gateway has just made the key".into()))
                }
                patched => patched,
            }
        });
        let filled = filled.await.with_context(|| format!("cannot read or fill in the Secret {secret}"))?;
        let root = Root::stored(&filled);
        root.map(Self)
            .with_context(|| format!("the Secret {secret} has a `key` of under 32 bytes; remove that"))
    }

    /// The gateways' end of the links with the machine of the pod that has this UID.
    pub fn towards(&self, pod: &str) -> Result<Identity> {
        self.0.pair("gateway", "outpost", pod)?.identity()
    }

    pub fn guest(&self, pod: &str) -> Result<GuestKeys> {
        let (key, gateway) = (self.0.derive("outpost", pod)?, self.towards(pod)?.certificate);
        Ok(GuestKeys { key: STANDARD.encode(key.serialized_der()), gateway: STANDARD.encode(gateway) })
    }
}
