//! What a driver is asked, and what it answers.

use std::net::Ipv4Addr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::{Json, Key, Kind, Patch, Request, Shape, Side, Verb, marks};
use crate::config::Config;
use crate::guest::protocol::{Marks, Order};
use crate::model::HomePod;

/// In the order of a machine's life, so that a late answer can be told from a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Pending,
    Running,
    /// Without power. Its pod is lost, even if someone starts it again.
    Stopped,
    Terminating,
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    pub id: Arc<str>,
    pub state: State,
    #[serde(rename = "type")]
    pub kind: String,
    /// The guest's address, and its pod's.
    pub addresses: Option<[Ipv4Addr; 2]>,
    /// Whether the provider has taken back its spot capacity.
    pub interrupted: bool,
    pub tags: Marks,
    /// Where it is, which is where its disks must be.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub subnet: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<Notice>,
}

/// The provider's word that it will take a machine away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Notice {
    /// Otherwise its hardware is being retired.
    pub is_spot: bool,
    /// In milliseconds since 1970.
    pub at: i64,
}

impl Machine {
    /// One of which nothing more is known.
    pub fn new(id: &str, state: State) -> Self {
        let (kind, addresses, interrupted, tags, subnet, notice) = Default::default();
        Self { id: id.into(), state, kind, addresses, interrupted, tags, subnet, notice }
    }

    /// One that the driver has denied knowing for its whole settling time.
    pub(super) fn absent(id: &Arc<str>) -> Self {
        Self::new(id, State::Gone)
    }

    /// Whether a new pod that any of these would suit can have it.
    pub fn is_among(&self, shapes: &[Shape]) -> bool {
        self.notice.is_none()
            && shapes.iter().any(|shape| shape.kind == self.kind && shape.digest() == self.tag(marks::SHAPE))
    }

    pub fn tag(&self, key: &str) -> &str {
        self.tags.get(key).map_or("", String::as_str)
    }

    pub fn is(&self, config: &Config) -> bool {
        own_marks(config).iter().all(|(key, value)| self.tag(key) == value)
    }

    /// Where its guest listens, and the token that its credentials follow from.
    pub fn guest(&self) -> Option<Key> {
        Some(Key::new(self.addresses?[0].to_string(), self.tag(marks::LAUNCH)))
    }
}

/// The body of a create. A repeat with the same token gives the same machine.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Launch {
    pub token: String,
    pub shape: Shape,
    pub tags: Marks,
}

impl Launch {
    pub fn request(config: &Config, token: String, shape: &Shape, mut tags: Marks) -> Request {
        tags.extend(own_marks(config));
        tags.extend([(marks::LAUNCH.into(), token.clone()), (marks::SHAPE.into(), shape.digest())]);
        let (key, body) = (Key::global(&*token), json!(Self { token, shape: shape.clone(), tags }));
        Request { side: Side::Remote, kind: Kind::Machine, key, verb: Verb::Create(body) }
    }

    pub(super) fn kind_in(request: &Request) -> &str {
        if let Verb::Create(body) = &request.verb { body["shape"]["type"].text() } else { "" }
    }

    pub fn token(owner: &str, number: u64) -> String {
        format!("{owner}-{number}")
    }
}

pub(super) fn own_marks(config: &Config) -> [(String, String); 3] {
    let format = marks::CURRENT_FORMAT.to_string();
    [(marks::HOME, &*config.home_id), (marks::NODE, &*config.node), (marks::FORMAT, &*format)]
        .map(|(key, value)| (key.into(), value.into()))
}

impl HomePod {
    /// The tags that make a machine this pod's twin.
    pub fn machine_marks(&self, version: u64) -> Marks {
        let marks = [
            (marks::POD_UID, self.meta.uid.to_string()),
            (marks::HOME_NAMESPACE, self.meta.key.namespace.to_string()),
            (marks::HOME_NAME, self.meta.key.name.to_string()),
            (marks::HOME_CREATED, self.created.json().as_str().unwrap_or("").into()),
            (marks::HOME_VERSION, version.to_string()),
        ];
        marks.map(|(key, value)| (key.into(), value)).into()
    }
}

impl Request {
    pub fn order(guest: &Key, order: &Order) -> Self {
        Self {
            side: Side::Remote,
            kind: Kind::Guest,
            key: guest.clone(),
            verb: Verb::Patch(Patch::Merge, json!(order)),
        }
    }

    /// Tags have no compare-and-set, so these only ever repeat what the guest has accepted.
    pub fn tag(id: &Arc<str>, tags: &Marks) -> Self {
        let verb = Verb::Patch(Patch::Merge, json!(tags));
        Self { side: Side::Remote, kind: Kind::Machine, key: Key::global(id.clone()), verb }
    }
}
