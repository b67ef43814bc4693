//! Requests to an API server and their outcomes, as values.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::json::{Json, clip, includes};
pub use crate::kind::{Kind, Resource};
use crate::object::{Key, Meta};
use crate::proof::Deletion;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    Home,
    Remote,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Home { "home" } else { "remote" })
    }
}

/// Which objects a list or a watch covers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Query {
    pub labels: Vec<(&'static str, Option<Arc<str>>)>,
    /// A label that must not have this value.
    pub unlike: Option<(&'static str, Arc<str>)>,
    pub field: Option<(&'static str, Arc<str>)>,
    pub metadata_only: bool,
    /// A word that every object of interest has in its JSON. The shell may leave out the spec of any other.
    pub cue: Option<&'static str>,
}

impl Query {
    pub fn label(mut self, key: &'static str, value: &Arc<str>) -> Self {
        self.labels.push((key, Some(value.clone())));
        self
    }

    pub fn with_label(mut self, key: &'static str) -> Self {
        self.labels.push((key, None));
        self
    }

    pub fn named(name: &Arc<str>) -> Self {
        Self { field: Some(("metadata.name", name.clone())), ..Self::default() }
    }

    /// The Secrets in which Helm keeps a release's history.
    pub fn revisions_of(release: &str) -> Self {
        Self::default().label("owner", &"helm".into()).label("name", &release.into()).metadata()
    }

    pub fn on_node(node: &Arc<str>) -> Self {
        Self { field: Some(("spec.nodeName", node.clone())), ..Self::default() }
    }

    pub fn metadata(self) -> Self {
        Self { metadata_only: true, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Patch {
    Merge,
    /// Merges containers by name.
    Strategic,
    /// A merge patch of the status subresource.
    Status,
    Resize,
    Ephemeral,
    Approval,
}

impl Patch {
    pub fn subresource(self) -> Option<&'static str> {
        match self {
            Self::Merge | Self::Strategic => None,
            Self::Status => Some("status"),
            Self::Resize => Some("resize"),
            Self::Ephemeral => Some("ephemeralcontainers"),
            Self::Approval => Some("approval"),
        }
    }

    pub fn is_strategic(self) -> bool {
        matches!(self, Self::Strategic | Self::Resize | Self::Ephemeral)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Verb {
    /// A consistent read, like `List`.
    Get,
    List(Query),
    Create(Value),
    Patch(Patch, Value),
    /// A TokenRequest for the service account.
    Token(Value),
    /// A Binding of the pod to a node.
    Bind(Value),
    Delete(Deletion),
    Evict(Deletion),
}

impl Verb {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List(_) => "list",
            Self::Create(_) => "create",
            Self::Patch(Patch::Merge, _) => "patch",
            Self::Patch(Patch::Strategic, _) => "edit",
            Self::Patch(Patch::Status, _) => "write the status of",
            Self::Patch(Patch::Resize, _) => "resize",
            Self::Patch(Patch::Ephemeral, _) => "add an ephemeral container to",
            Self::Patch(Patch::Approval, _) => "approve",
            Self::Bind(_) => "bind",
            Self::Token(_) => "mint a token for",
            Self::Delete(_) => "delete",
            Self::Evict(_) => "evict",
        }
    }

    /// Whether the answer is evidence for the decision that asked for it.
    pub fn is_read(&self) -> bool {
        matches!(self, Self::Get | Self::List(_) | Self::Token(_))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub side: Side,
    pub kind: Kind,
    /// The name is empty for a list, and the namespace for what is cluster-wide.
    pub key: Key,
    pub verb: Verb,
}

impl Request {
    pub fn get(side: Side, kind: Kind, key: &Key) -> Self {
        Self { side, kind, key: key.clone(), verb: Verb::Get }
    }

    pub fn list(side: Side, kind: Kind, namespace: &str, query: Query) -> Self {
        Self { side, kind, key: Key::new(namespace, ""), verb: Verb::List(query) }
    }

    pub fn create(side: Side, kind: Kind, key: &Key, mut body: Value) -> Self {
        body.set("apiVersion", kind.api_version());
        body.set("kind", kind.name());
        if !key.name.is_empty() {
            body.slot("metadata").set("name", &*key.name);
        }
        Self { side, kind, key: key.clone(), verb: Verb::Create(body) }
    }

    /// Creates the object, or patches `held`, which is what was read. Nothing if that includes `wanted` already.
    pub fn upsert(side: Side, kind: Kind, key: &Key, held: &Value, wanted: Value) -> Option<Self> {
        if held.is_null() {
            return Some(Self::create(side, kind, key, wanted));
        }
        (!includes(held, &wanted)).then(|| Self::patch(side, kind, &Meta::read(held), Patch::Merge, wanted))
    }

    /// The only way to build a patch: it holds only for the UID and version that it was decided on.
    pub fn patch(side: Side, kind: Kind, of: &Meta, how: Patch, mut body: Value) -> Self {
        body.slot("metadata").set("uid", &*of.uid);
        body.slot("metadata").set("resourceVersion", of.version.to_string());
        Self { side, kind, key: of.key.clone(), verb: Verb::Patch(how, body) }
    }

    /// Sets one annotation, or removes it if `value` is null.
    pub fn annotate(side: Side, kind: Kind, of: &Meta, key: &str, value: impl Into<Value>) -> Self {
        let mut body = Value::Null;
        *body.slot("metadata").slot("annotations").slot(key) = value.into();
        Self::patch(side, kind, of, Patch::Merge, body)
    }

    /// Whether it names the UID of whatever it changes. A machine's name is its UID.
    pub(crate) fn is_conditional(&self) -> bool {
        match &self.verb {
            _ if matches!(self.kind, Kind::Machine | Kind::Guest) => true,
            Verb::Patch(_, body) | Verb::Bind(body) => body["metadata"]["uid"].is_string(),
            Verb::Delete(deletion) => deletion.options()["preconditions"]["uid"].is_string(),
            Verb::Evict(eviction) => eviction.options()["deleteOptions"]["preconditions"]["uid"].is_string(),
            Verb::Get | Verb::List(_) | Verb::Create(_) | Verb::Token(_) => true,
        }
    }

    /// Asks who a cluster is. A list also tells its current resource version. Whoever may look only `within`
    /// one namespace takes that namespace for the cluster: a Role can allow getting it, and twins end with it.
    pub fn identify(side: Side, within: &str) -> Self {
        if side == Side::Remote && !within.is_empty() {
            return Self::get(side, Kind::Namespace, &Key::global(within));
        }
        Self::list(side, Kind::Namespace, "", Query::named(&"kube-system".into()).metadata())
    }
}

/// The cluster's ID in the answer to [`Request::identify`].
pub fn cluster_id(answer: &Value) -> Option<&str> {
    answer.pointer("/items/0").unwrap_or(answer)["metadata"]["uid"].as_str()
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.verb.name(), self.side, self.kind.name(), self.key)
    }
}

/// Bodies hold Secrets, so they are never printed.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Failure {
    #[error("not found")]
    NotFound,
    #[error("it already exists")]
    AlreadyExists,
    #[error("it changed meanwhile")]
    Conflict,
    #[error("the resource version has expired")]
    Expired,
    #[error("the server is throttling requests")]
    Throttled(Duration),
    #[error("the credentials were rejected")]
    Unauthorized,
    /// The server understood, and did nothing.
    #[error("{0}")]
    Refused(Arc<str>),
    /// The request may have been carried out, or may yet be.
    #[error("{0}")]
    Unknown(Arc<str>),
}

impl Failure {
    /// Reads an error reply to a request about the object `name`.
    pub fn from_status(code: u16, status: &Value, name: &str) -> Self {
        let message = || match status["message"].text() {
            "" => format!("HTTP status {code}").into(),
            message => clip(message, 1000).into(),
        };
        match (code, status["reason"].text()) {
            // Any proxy can answer 404. Only the API server's word about this very name is absence.
            (404, "NotFound") if status["details"]["name"] == name => Self::NotFound,
            (409, "AlreadyExists") => Self::AlreadyExists,
            (409, _) => Self::Conflict,
            (410, _) => Self::Expired,
            (401, _) => Self::Unauthorized,
            (429, _) => {
                let seconds = status["details"]["retryAfterSeconds"].as_u64().unwrap_or(1);
                Self::Throttled(Duration::from_secs(seconds.min(60)))
            }
            (400..=407 | 411..=422, _) => Self::Refused(message()),
            _ => Self::Unknown(message()),
        }
    }

    /// Whether the server has no such group, version or kind. A missing group gets a 404 with no Status.
    pub fn is_unserved(&self) -> bool {
        const ANSWERS: [&str; 2] = ["HTTP status 404", "the server could not find the requested resource"];
        matches!(self, Self::Refused(why) if ANSWERS.iter().any(|answer| why.starts_with(answer)))
    }
}

pub type Outcome = Result<Arc<Value>, Failure>;

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_kind_is_not_missing_for_being_refused() {
        let unserved =
            [404, 403, 400, 503].map(|code| Failure::from_status(code, &Value::Null, "").is_unserved());
        assert_eq!(unserved, [true, false, false, false]);
    }

    #[test]
    fn only_the_api_servers_word_is_absence() {
        let status = json!({"reason": "NotFound", "details": {"name": "web"}});
        assert_eq!(Failure::from_status(404, &status, "web"), Failure::NotFound);
        assert!(matches!(Failure::from_status(404, &status, "other"), Failure::Refused(_)));
        assert!(matches!(Failure::from_status(404, &Value::Null, "web"), Failure::Refused(_)));
        assert!(matches!(Failure::from_status(504, &Value::Null, "web"), Failure::Unknown(_)));
    }
}
