//! The evidence on which an earlier credential is revoked.

use serde_json::Value;

use super::Proof;
use crate::api::{Key, Reason, Request};
use crate::model::Token;
use crate::naming::installed::ANCHOR;

/// The key in the agent's receipt for the digest of an anchor.
pub(crate) const IN_USE: &str = "inUse";

/// That one anchor has taken the place of all others.
pub struct Succession {
    anchor: Key,
    reason: Reason,
}

impl Succession {
    /// An anchor's name is secret, so only a holder of the new token can have written its digest.
    pub fn acknowledged(token: &Token, receipt: &Value) -> Option<Self> {
        let is_in_use = receipt["data"][IN_USE] == token.anchor_digest()?;
        let anchor = token.account.sibling(token.anchor.as_deref()?);
        is_in_use.then_some(Self { anchor, reason: Reason::Rotated })
    }

    /// The operator has said `--revoke-now`, and accepts that the link is down until the agent has `token`.
    pub fn ordered(token: &Token) -> Option<Self> {
        let anchor = token.account.sibling(token.anchor.as_deref()?);
        Some(Self { anchor, reason: Reason::Revoked })
    }

    pub(crate) fn displaces(&self, secret: &Key) -> bool {
        secret.namespace == self.anchor.namespace && secret.name.starts_with(ANCHOR) && *secret != self.anchor
    }

    pub(crate) fn reason(&self) -> Reason {
        self.reason
    }

    /// A link outlives the key that it was made with, so after a leak the relay that holds it must go.
    pub fn replace(&self, relay: &Value) -> Option<Request> {
        Proof::compromised(self, relay).map(|proof| proof.delete(Some(UNDRAINED)))
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.anchor.namespace
    }

    /// Revokes every token that is bound to an earlier anchor.
    pub fn revoke(&self, anchor: &Value) -> Option<Request> {
        Proof::rotated(self, anchor).map(|proof| proof.delete(None))
    }
}

/// The grace period, in seconds, in which a gateway or a relay can leave its Service and cannot drain.
pub const UNDRAINED: u64 = 5;
