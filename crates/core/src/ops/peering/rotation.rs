//! An earlier credential is revoked only once the agent has shown that it works with the new one.
//!
//! It shows that on the remote, where either owner can look, by writing a receipt with the new token.

use serde_json::{Value, json};

use crate::api::{Kind, Request, Side};
use crate::model::Token;
use crate::ops::plan::merge;
use crate::proof::IN_USE;

/// A ConfigMap of the chart's.
const RECEIPT: &str = "credential";

/// Reads the receipt of this token's peering.
pub fn receipt(token: &Token) -> Request {
    Request::get(Side::Remote, Kind::ConfigMap, &token.account.sibling(RECEIPT))
}

/// The write that says that `token` is in use, unless the receipt does. It must be sent with that token.
pub fn acknowledge(token: &Token, receipt: &Value) -> Option<Request> {
    let digest = token.anchor_digest().filter(|digest| receipt["data"][IN_USE] != *digest)?;
    let patch = json!({"data": {IN_USE: digest}});
    Some(merge(Side::Remote, Kind::ConfigMap, receipt, patch))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Key;
    use crate::api::Verb;
    use crate::proof::Succession;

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
            succession.replace(&json!({"metadata": {"namespace": namespace, "labels": {crate::naming::installed::COMPONENT: part}}}))
        });
        let is_lasting = |request: Request| matches!(request.verb, Verb::Delete(it) if it.options()["preconditions"]["resourceVersion"].is_null());
        assert_eq!(replaced.map(|request| request.is_some_and(is_lasting)), [true, false, false]);
        assert!(Succession::ordered(&new).is_some());
    }
}
