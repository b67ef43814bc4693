//! Each machine has a key, and the agent has one for each machine. All follow from one root key in a Secret at
//! home, so an agent with no disk has them again, and what one machine holds is useless for any other.

use anyhow::{Context, Result, bail};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use holdfast_core::api::{Failure, Json, Key, Kind, Request, Side};
use rcgen::{KeyPair, PublicKeyData};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::pinned::Pair;
use crate::preflight::patiently;
use crate::{Connection, rest};

/// What comes before an Ed25519 seed in PKCS #8.
const PKCS8: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

pub struct Root(hmac::Key);

/// What a guest is given at its launch, in Base64.
#[derive(Serialize, Deserialize)]
pub struct Identity {
    key: String,
    agent: String,
    /// Whether the hardware is this machine's alone.
    pub dedicated: bool,
}

impl Identity {
    pub(crate) fn pair(&self) -> Result<Pair> {
        Ok(Pair { own: KeyPair::try_from(STANDARD.decode(&self.key)?)?, peer: STANDARD.decode(&self.agent)? })
    }
}

impl Root {
    /// Reads the Secret, or makes it. Also says whether it was made just now.
    pub async fn open(home: &Connection, secret: &Key) -> Result<(Self, bool)> {
        let fresh = Self::fresh()?;
        let body = json!({"immutable": true, "data": {"key": fresh}});
        let found = patiently(home, async || match home.get(Kind::Secret, secret).await {
            Err(Failure::NotFound) => {
                match home.ask(&Request::create(Side::Home, Kind::Secret, secret, body.clone())).await {
                    Err(Failure::AlreadyExists) => {
                        Err(Failure::Unknown("another agent has just made the key".into()))
                    }
                    made => made,
                }
            }
            found => found,
        });
        let found = found
            .await
            .with_context(|| format!("cannot read or make the Secret {secret}; see --machine-secret"))?;
        match Self::stored(&found) {
            Some(root) => Ok((root, found["data"]["key"] == fresh)),
            None => bail!(
                "the Secret {secret} has no `key` of 32 bytes or more; restore it, or pass another --machine-secret"
            ),
        }
    }

    /// A new key, in Base64.
    pub(super) fn fresh() -> Result<String> {
        let mut fresh = [0; 32];
        SystemRandom::new().fill(&mut fresh).ok().context("the system gives no random numbers")?;
        Ok(STANDARD.encode(fresh))
    }

    pub(super) fn stored(secret: &Value) -> Option<Self> {
        let key = STANDARD.decode(secret["data"]["key"].text()).ok().filter(|key| key.len() >= 32)?;
        Some(Self(hmac::Key::new(hmac::HMAC_SHA256, &key)))
    }

    pub(super) fn derive(&self, role: &str, token: &str) -> Result<KeyPair, Failure> {
        let seed = hmac::sign(&self.0, format!("holdfast {role} {token}").as_bytes());
        KeyPair::try_from([&PKCS8, seed.as_ref()].concat()).map_err(rest::unknown)
    }

    /// What the holder of the role `own` needs to talk with that of `peer`.
    pub(super) fn pair(&self, own: &str, peer: &str, token: &str) -> Result<Pair, Failure> {
        Ok(Pair { own: self.derive(own, token)?, peer: self.derive(peer, token)?.subject_public_key_info() })
    }

    pub(super) fn guest(&self, token: &str, dedicated: bool) -> Result<Identity, Failure> {
        let Pair { own, peer } = self.pair("guest", "agent", token)?;
        Ok(Identity { key: STANDARD.encode(own.serialized_der()), agent: STANDARD.encode(peer), dedicated })
    }

    pub(super) fn towards(&self, token: &str) -> Result<Pair, Failure> {
        self.pair("agent", "guest", token)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::super::pinned::Client;
    use super::*;
    use crate::server::{self, Body, Peer, Port};

    struct Open;

    impl Port for Open {
        async fn respond(
            &self,
            _: http::Request<hyper::body::Incoming>,
            _: Arc<Peer>,
        ) -> http::Response<Body> {
            server::json(&true)
        }
    }

    #[tokio::test]
    async fn the_keys_of_one_machine_open_no_other() {
        let root = Root(hmac::Key::new(hmac::HMAC_SHA256, &[1; 32]));
        let guest = |token| root.guest(token, false).unwrap().pair().unwrap();
        let listener = server::listen(([127, 0, 0, 1], 0).into(), "").unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(server::serve(
            Arc::new(Open),
            listener,
            Some(guest("a").identity().unwrap().acceptor().unwrap()),
        ));
        let opens =
            async |own, peer| Client::new(address, Pair { own, peer }).unwrap().document("/").await.is_ok();
        let (a, b) = (|| root.towards("a").unwrap(), || root.towards("b").unwrap());

        assert!(opens(a().own, a().peer).await);
        assert!(!opens(a().own, b().peer).await, "one guest passed for another");
        for key in [b().own, guest("b").own, guest("a").own] {
            assert!(!opens(key, a().peer).await);
        }
    }
}
