//! An earlier credential is revoked only once the agent has shown that it works with the new one.
//!
//! It shows that on the remote, where either owner can look, by writing a receipt with the new token.

use serde_json::{Value, json};

use super::{ANCHOR, Token};
use crate::api::{Kind, Patch, Request, Side};
use crate::object::{Key, Meta};
use crate::proof::{Proof, Reason};

/// A ConfigMap of the chart's, and its key for the digest of an anchor.
const RECEIPT: &str = "credential";
const IN_USE: &str = "inUse";

/// Reads the receipt of this token's peering.
pub fn receipt(token: &Token) -> Request {
    Request::get(Side::Remote, Kind::ConfigMap, &token.account.sibling(RECEIPT))
}

/// The write that says that `token` is in use, unless the receipt does. It must be sent with that token.
pub fn acknowledge(token: &Token, receipt: &Value) -> Option<Request> {
    let digest = token.anchor_digest().filter(|digest| receipt["data"][IN_USE] != *digest)?;
    let patch = json!({"data": {IN_USE: digest}});
    Some(Request::patch(Side::Remote, Kind::ConfigMap, &Meta::read(receipt), Patch::Merge, patch))
}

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
        Proof::compromised(self, relay).map(|proof| proof.delete(Some(super::UNDRAINED)))
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.anchor.namespace
    }

    /// Revokes every token that is bound to an earlier anchor.
    pub fn revoke(&self, anchor: &Value) -> Option<Request> {
        Proof::rotated(self, anchor).map(|proof| proof.delete(None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Verb;

    #[test]
    fn only_a_receipt_for_the_new_token_revokes_and_only_the_earlier_anchors() {
        let (account, (issued, expires)) = (Key::new("peer", "agent"), Default::default());
        let token =
            |anchor: &str| Token { account: account.clone(), anchor: Some(anchor.into()), issued, expires };
        let written = |anchor| match acknowledge(&token(anchor), &Value::Null).map(|request| request.verb) {
            Some(Verb::Patch(_, receipt)) => receipt,
            _ => panic!("there is no receipt"),
        };
        let new = token("anchor-new");
        assert!(
            [Value::Null, written("anchor-old")]
                .iter()
                .all(|one| Succession::acknowledged(&new, one).is_none())
        );
        assert!(acknowledge(&new, &written("anchor-new")).is_none());
        let succession = Succession::acknowledged(&new, &written("anchor-new")).unwrap();
        let secrets =
            [("peer", "anchor-old"), ("peer", "anchor-new"), ("peer", "pull"), ("other", "anchor-old")];
        let revoked = secrets.map(|(namespace, name)| {
            succession.revoke(&json!({"metadata": {"namespace": namespace, "name": name}}))
        });
        assert_eq!(revoked.map(|request| request.is_some()), [true, false, false, false]);
        let replaced = [("peer", "relay"), ("peer", "keeper"), ("other", "relay")].map(|(namespace, part)| {
            succession.replace(&json!({"metadata": {"namespace": namespace, "labels": {crate::peering::COMPONENT: part}}}))
        });
        assert_eq!(replaced.map(|request| request.is_some()), [true, false, false]);
    }
}
