//! Requests to an API server and their outcomes, as values.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::marks::ANCHOR;
use super::{Json, Key, Kind, Meta, Reason, fingerprint, includes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Side {
    Home,
    Remote,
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

    pub fn by_field(field: &'static str, value: &Arc<str>) -> Self {
        Self { field: Some((field, value.clone())), ..Self::default() }
    }

    pub fn named(name: &Arc<str>) -> Self {
        Self::by_field("metadata.name", name)
    }

    /// The Secrets in which Helm keeps a release's history.
    pub fn revisions_of(release: &str) -> Self {
        Self::default().label("owner", &"helm".into()).label("name", &release.into()).metadata()
    }

    pub fn on_node(node: &Arc<str>) -> Self {
        Self::by_field("spec.nodeName", node)
    }

    /// The Nodes that stand for the pools behind a virtual Node.
    pub fn pools_of(node: &Arc<str>) -> Self {
        Self::default().label(super::marks::NODE, node).with_label(super::marks::POOL)
    }

    pub fn metadata(self) -> Self {
        Self { metadata_only: true, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum Patch {
    #[strum(to_string = "patch")]
    Merge,
    /// Merges containers by name.
    #[strum(to_string = "edit")]
    Strategic,
    /// A merge patch of the status subresource.
    #[strum(to_string = "write the status of")]
    Status,
    /// A server-side apply of the status subresource, for the field manager that this number stands for.
    #[strum(to_string = "pass on the status of")]
    Report(u64),
    #[strum(to_string = "resize")]
    Resize,
    #[strum(to_string = "add an ephemeral container to")]
    Ephemeral,
    #[strum(to_string = "approve")]
    Approval,
}

impl Patch {
    pub fn subresource(self) -> Option<&'static str> {
        match self {
            Self::Merge | Self::Strategic => None,
            Self::Status | Self::Report(_) => Some("status"),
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
    /// A create that the server judges, perhaps as this other user's, and does not store.
    Rehearse(Value, Option<String>),
    /// The last lines of the pod's log, as a string.
    Log,
    /// A Binding of the pod to a node.
    Bind(Value),
    Delete(Deletion),
    Evict(Deletion),
}

/// A verb without its body. It prints as the words that follow "cannot".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Get,
    List,
    Create,
    #[strum(to_string = "{0}")]
    Patch(Patch),
    #[strum(to_string = "mint a token for")]
    Token,
    Bind,
    Delete,
    Evict,
}

impl Verb {
    pub fn action(&self) -> Action {
        match self {
            Self::Get | Self::Log => Action::Get,
            Self::List(_) => Action::List,
            Self::Create(_) | Self::Rehearse(..) => Action::Create,
            Self::Patch(how, _) => Action::Patch(*how),
            Self::Token(_) => Action::Token,
            Self::Bind(_) => Action::Bind,
            Self::Delete(_) => Action::Delete,
            Self::Evict(_) => Action::Evict,
        }
    }

    /// Whether the answer is evidence for the decision that asked for it.
    pub fn is_read(&self) -> bool {
        matches!(self, Self::Get | Self::List(_) | Self::Token(_) | Self::Rehearse(..) | Self::Log)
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

    /// Turns a create into its rehearsal.
    pub fn rehearsed(self, as_user: Option<String>) -> Self {
        let Verb::Create(body) = self.verb else { return self };
        Self { verb: Verb::Rehearse(body, as_user), ..self }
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

    /// A digest of the object, and the version of it, that the request holds for.
    pub(crate) fn premise(&self) -> u64 {
        let version = match &self.verb {
            Verb::Patch(_, order) if self.kind == Kind::Guest => order,
            Verb::Patch(_, body) | Verb::Bind(body) => &body["metadata"]["resourceVersion"],
            Verb::Delete(deletion) | Verb::Evict(deletion) => deletion.options(),
            _ => &Value::Null,
        };
        fingerprint(&(&self.key, version))
    }

    /// Whether it names the UID of whatever it changes. The name of a machine or a disk is its UID.
    pub(crate) fn is_conditional(&self) -> bool {
        match &self.verb {
            _ if matches!(self.kind, Kind::Machine | Kind::Disk | Kind::Guest) => true,
            Verb::Patch(_, body) | Verb::Bind(body) => body["metadata"]["uid"].is_string(),
            Verb::Delete(deletion) => deletion.options()["preconditions"]["uid"].is_string(),
            Verb::Evict(eviction) => eviction.options()["deleteOptions"]["preconditions"]["uid"].is_string(),
            verb => verb.is_read() || verb.action() == Action::Create,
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
        let is_anchor = self.kind == Kind::Secret && self.key.name.starts_with(ANCHOR);
        let key = if is_anchor { self.key.sibling(format!("{ANCHOR}…")) } else { self.key.clone() };
        write!(f, "{} {} {} {key}", self.verb.action(), self.side, self.kind.name())
    }
}

/// Bodies hold Secrets, so they are never printed.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The body of a delete. Only a proof makes one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Deletion {
    options: Value,
    reason: Reason,
}

impl Deletion {
    /// Clippy's configuration forbids any call but the one in `proof`, which lies above this layer.
    pub(crate) fn proven(options: Value, reason: Reason) -> Self {
        Self { options, reason }
    }

    pub fn options(&self) -> &Value {
        &self.options
    }

    pub fn reason(&self) -> Reason {
        self.reason
    }
}
