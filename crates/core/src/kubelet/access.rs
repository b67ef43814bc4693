//! Who is calling, and whether they may. Both are home's word, asked as a kubelet asks.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use crate::api::{Instant, Json, Key, Kind, Request, Side, Verb};

pub const TOKEN_LIFE: Duration = Duration::from_secs(120);
pub const ALLOWED_LIFE: Duration = Duration::from_secs(300);
pub const DENIED_LIFE: Duration = Duration::from_secs(30);
const MOST_REMEMBERED: usize = 1024;

/// Reads the authority that signs home's client certificates.
pub fn client_authority() -> Request {
    Request::get(Side::Home, Kind::ConfigMap, &Key::new("kube-system", "extension-apiserver-authentication"))
}

/// A user, in the shape of a TokenReview's.
#[derive(Clone, Debug)]
pub struct Caller(Value);

impl Caller {
    /// From the subject of a certificate that has been verified.
    pub fn certified(name: &str, organizations: &[&str]) -> Option<Self> {
        let groups = [organizations, &["system:authenticated"]].concat();
        (!name.is_empty()).then(|| Self(json!({"username": name, "groups": groups})))
    }

    pub fn token_review(token: &str) -> Request {
        Request::create(Side::Home, Kind::TokenReview, &Key::default(), json!({"spec": {"token": token}}))
    }

    pub fn reviewed(review: &Value) -> Option<Self> {
        (review["status"]["authenticated"] == true).then(|| Self(review["status"]["user"].clone()))
    }

    pub fn name(&self) -> &str {
        self.0["username"].text()
    }

    pub fn access_review(&self, node: &str, verb: &str, subresource: &str) -> Request {
        let spec = json!({
            "user": self.name(), "uid": self.0["uid"], "groups": self.0["groups"], "extra": self.0["extra"],
            "resourceAttributes": {"version": "v1", "resource": "nodes", "name": node, "verb": verb, "subresource": subresource},
        });
        Request::create(Side::Home, Kind::SubjectReview, &Key::default(), json!({"spec": spec}))
    }
}

/// The verb, and the subresources of the Node of which any one will do.
pub fn needed(method: &str, path: &str) -> (&'static str, &'static [&'static str]) {
    let route = path.trim_start_matches('/').split('/').next().unwrap_or("");
    let subresources: &[&str] = match route {
        "stats" => &["stats"],
        "metrics" => &["metrics"],
        "pods" => &["pods", "proxy"],
        "healthz" => &["healthz", "proxy"],
        _ => &["proxy"],
    };
    // A WebSocket opens with GET, and must not turn the right to read into the right to run commands.
    let reads = method == "GET" && !matches!(route, "exec" | "attach" | "portForward");
    (if reads { "get" } else { "create" }, subresources)
}

/// Recent answers, by the SHA-256 of what was asked, so that no token is kept.
pub struct Recent<T>(BTreeMap<[u8; 32], (Instant, T)>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

fn digest(request: &Request) -> [u8; 32] {
    let body = if let Verb::Create(body) = &request.verb { body.to_string() } else { request.to_string() };
    Sha256::digest(body).into()
}

impl<T: Clone> Recent<T> {
    pub fn get(&self, now: Instant, request: &Request) -> Option<T> {
        self.0.get(&digest(request)).filter(|(until, _)| now < *until).map(|(_, answer)| answer.clone())
    }

    pub fn put(&mut self, until: Instant, request: &Request, answer: T) {
        // Refusals expire first, so a flood of them pushes out no caller that was let in.
        let soonest = self.0.iter().min_by_key(|(_, (until, _))| *until).map(|(key, _)| *key);
        soonest.filter(|_| self.0.len() >= MOST_REMEMBERED).inspect(|key| drop(self.0.remove(key)));
        self.0.insert(digest(request), (until, answer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_expire_and_stay_few() {
        let (mut recent, good) = (Recent::default(), Caller::token_review("good"));
        recent.put(Instant(120), &good, true);
        (0..2000).for_each(|n| recent.put(Instant(30), &Caller::token_review(&n.to_string()), false));
        assert_eq!((recent.get(Instant(119), &good), recent.get(Instant(120), &good)), (Some(true), None));
        assert_eq!(recent.0.len(), MOST_REMEMBERED);
    }
}
