//! The agent's credential for the remote.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::Value;

use crate::api::{Key, Timestamp, short_hash};

const LONGEST_USE: Duration = Duration::from_secs(24 * 3600);

/// What a service account token says of itself. Nothing here is verified, or needs to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    pub account: Key,
    /// The Secret on the remote whose deletion revokes it.
    pub anchor: Option<String>,
    pub issued: Timestamp,
    pub expires: Timestamp,
}

impl Token {
    pub fn read(token: &str) -> Option<Self> {
        let payload = URL_SAFE_NO_PAD.decode(token.trim().split('.').nth(1)?).ok()?;
        let claims: Value = serde_json::from_slice(&payload).ok()?;
        let (own, time) = (&claims["kubernetes.io"], |claim: &str| {
            Some(Timestamp(claims[claim].as_i64()?.checked_mul(1000)?))
        });
        Some(Self {
            account: Key::new(own["namespace"].as_str()?, own["serviceaccount"]["name"].as_str()?),
            anchor: own["secret"]["name"].as_str().map(Into::into),
            issued: time("iat")?,
            expires: time("exp")?,
        })
    }

    /// The one in the agent's Secret at home.
    pub fn stored(secret: &Value) -> Option<Self> {
        Self::read(&stored_text(secret, "token")?)
    }

    /// Tells anchors apart without giving their names away.
    pub fn anchor_digest(&self) -> Option<String> {
        self.anchor.as_deref().map(short_hash)
    }

    /// Early, so that most of its life is left when an outage begins. `now` is the remote's.
    pub fn is_due(&self, now: Timestamp) -> bool {
        now - self.issued >= ((self.expires - self.issued) / 10).min(LONGEST_USE)
    }
}

pub fn stored_text(secret: &Value, key: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok()
}
