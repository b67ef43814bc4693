//! The keys of the pod network's links, and the gateways' token for the remote.
//!
//! The chart makes an empty Secret on each side, and the agent fills both in, one conditional write at a time.
//! A new key waits as the *next* one until the other side trusts it, so links can be made after any step. Keys and
//! token follow the anchor of the agent's own credential, and so change when that is rotated.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use super::token_request;
use crate::api::{Json, Key, Kind, Request, Side, Timestamp};
use crate::model::{Token, stored_text};
use crate::naming::installed::home_name;
use crate::ops::plan::merge;

pub const KEY: &str = "key";
pub const CERTIFICATE: &str = "certificate";
/// The other side's certificates.
pub const TRUSTED: &str = "trusted";
/// The last is the digest of the anchor under which the pair was made.
const CURRENT: [&str; 3] = [KEY, CERTIFICATE, "anchor"];
const NEXT: [&str; 3] = ["next-key", "next-certificate", "next-anchor"];

pub fn gateway_secret(namespace: &str, node: &str) -> Key {
    Key::new(namespace, format!("{}-gateway", home_name(node)))
}

pub fn relay_secret(namespace: &str) -> Key {
    Key::new(namespace, "relay")
}

/// A key and its self-signed certificate, in PEM.
pub struct Pair {
    pub key: String,
    pub certificate: String,
}

/// The Secrets as they were just read.
pub struct Keyring<'a> {
    /// The agent's own credential.
    pub credential: &'a Value,
    pub gateway: &'a Value,
    pub relay: &'a Value,
}

impl Keyring<'_> {
    /// The next write, which may use up `spare`. Nothing once both sides are as they should be.
    pub fn step(&self, spare: &Pair) -> Option<Request> {
        let anchor = Token::stored(self.credential)?.anchor_digest().unwrap_or_default();
        let fresh = [&spare.key, &spare.certificate, &anchor].map(|text| Some(text.clone()));
        let sides = [(Side::Home, self.gateway, self.relay), (Side::Remote, self.relay, self.gateway)];
        let make = sides.iter().find_map(|&(side, own, _)| {
            let slot = match (held(own, CURRENT), held(own, NEXT)) {
                (None, _) => CURRENT,
                (Some([.., made]), None) if made != anchor => NEXT,
                _ => return None,
            };
            Some(write(side, own, slot.into_iter().zip(fresh.clone())))
        });
        let trust = || {
            sides.iter().find_map(|&(side, own, other)| {
                let pairs = [CURRENT, NEXT].into_iter().filter_map(|slot| held(other, slot));
                let wanted = Some(pairs.map(|[_, certificate, _]| certificate).collect());
                (stored_text(own, TRUSTED) != wanted).then(|| write(side, own, [(TRUSTED, wanted)]))
            })
        };
        let promote = || {
            sides.iter().find_map(|&(side, own, _)| {
                let current = CURRENT.into_iter().zip(held(own, NEXT)?.map(Some));
                Some(write(side, own, current.chain(NEXT.map(|name| (name, None)))))
            })
        };
        make.or_else(trust).or_else(promote)
    }

    /// The request for the gateways' token, if they need one. `now` is the remote's.
    pub fn mint(&self, now: Timestamp) -> Option<Request> {
        let own = Token::stored(self.credential)?;
        let account = own.account.sibling("gateway");
        let is_good = Token::stored(self.gateway)
            .is_some_and(|held| held.account == account && held.anchor == own.anchor && !held.is_due(now));
        let is_alike = self.gateway["data"]["kubeconfig"] == self.credential["data"]["kubeconfig"];
        (!is_good || !is_alike).then(|| token_request(&account, own.anchor.as_deref()))
    }

    /// Stores the answer to [`Keyring::mint`], with the agent's own way to the remote.
    pub fn store(&self, answer: &Value) -> Request {
        let token = Some(answer["status"]["token"].text().into());
        let kubeconfig = stored_text(self.credential, "kubeconfig");
        write(Side::Home, self.gateway, [("token", token), ("kubeconfig", kubeconfig)])
    }
}

fn held(secret: &Value, slot: [&str; 3]) -> Option<[String; 3]> {
    let [key, certificate, anchor] = slot.map(|name| stored_text(secret, name));
    let is_pem = |text: &String| text.starts_with("-----BEGIN ");
    Some([key.filter(is_pem)?, certificate.filter(is_pem)?, anchor.unwrap_or_default()])
}

fn write(
    side: Side,
    secret: &Value,
    data: impl IntoIterator<Item = (&'static str, Option<String>)>,
) -> Request {
    let encode =
        |(name, text): (&str, Option<String>)| (name.into(), json!(text.map(|text| STANDARD.encode(text))));
    let data: Map<String, Value> = data.into_iter().map(encode).collect();
    merge(side, Kind::Secret, secret, json!({"data": data}))
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::URL_SAFE_NO_PAD;

    use super::*;
    use crate::api::Verb;

    fn token(account: &str, anchor: &str) -> String {
        let own =
            json!({"namespace": "peer", "serviceaccount": {"name": account}, "secret": {"name": anchor}});
        let claims = json!({"iat": 0, "exp": 1000, "kubernetes.io": own});
        format!("head.{}.signature", URL_SAFE_NO_PAD.encode(claims.to_string()))
    }

    fn credential(anchor: &str) -> Value {
        crate::ops::peering::credential("edge", &json!({"server": "https://remote"}), &token("agent", anchor))
    }

    fn apply(request: Request, secrets: &mut [Value; 2]) {
        let Verb::Patch(_, patch) = request.verb else { panic!("{request} is no patch") };
        for (name, value) in patch["data"].as_object().unwrap() {
            *secrets[usize::from(request.side == Side::Remote)].slot("data").slot(name) = value.clone();
        }
    }

    /// Returns the number of writes, which is at most `limit`.
    fn settle(anchor: &str, secrets: &mut [Value; 2], limit: usize, check: impl Fn(&[Value; 2])) -> usize {
        for writes in 0..limit {
            let [key, certificate] =
                ["key", "certificate"].map(|what| format!("-----BEGIN {what} {anchor} {writes}\n"));
            let ring = Keyring { credential: &credential(anchor), gateway: &secrets[0], relay: &secrets[1] };
            let Some(request) = ring.step(&Pair { key, certificate }) else { return writes };
            apply(request, secrets);
            check(secrets);
        }
        limit
    }

    fn can_link(secrets: &[Value; 2]) {
        for (own, other) in [(&secrets[0], &secrets[1]), (&secrets[1], &secrets[0])] {
            let text = |secret, name| stored_text(secret, name).unwrap();
            assert!(text(other, TRUSTED).contains(&text(own, CERTIFICATE)));
            assert!(!other.to_string().contains(own["data"][KEY].text()));
        }
    }

    #[test]
    fn a_link_can_be_made_at_every_step_of_a_rotation_even_if_another_interrupts_it() {
        for interrupted_after in 0..10 {
            let mut secrets = [Value::Null, Value::Null];
            assert_eq!(settle("anchor-a", &mut secrets, 20, |_| ()), 4);
            settle("anchor-b", &mut secrets, interrupted_after, can_link);
            assert!(settle("anchor-c", &mut secrets, 20, can_link) < 20);
            for (secret, name) in secrets.iter().flat_map(|secret| [(secret, KEY), (secret, TRUSTED)]) {
                let text = stored_text(secret, name).unwrap();
                assert!(text.contains("anchor-c") && text.lines().count() == 1, "{text}");
            }
        }
    }

    #[test]
    fn the_gateways_token_follows_the_agents_anchor_and_is_renewed() {
        let (mut secrets, old) = ([Value::Null, Value::Null], credential("anchor-a"));
        let ring = Keyring { credential: &old, gateway: &Value::Null, relay: &Value::Null };
        assert_eq!(ring.mint(Timestamp(0)).unwrap().key, Key::new("peer", "gateway"));
        apply(ring.store(&json!({"status": {"token": token("gateway", "anchor-a")}})), &mut secrets);
        let mints = |anchor, now| {
            Keyring { credential: &credential(anchor), gateway: &secrets[0], ..ring }
                .mint(Timestamp(now))
                .is_some()
        };
        assert_eq!(
            [mints("anchor-a", 0), mints("anchor-b", 0), mints("anchor-a", 100_000)],
            [false, true, true]
        );
    }
}
