//! Home's Services and EndpointSlices, as a gateway keeps them.

use serde_json::Value;

use crate::api::{Key, Meta, annotation, marks};
use crate::engine::cached;
use crate::naming::{SERVICE_NAME, pools};
use crate::network::catalogue::{Entry, Member};

#[derive(Clone, Hash)]
pub struct Service {
    pub meta: Meta,
    pub entry: Entry,
}

impl Service {
    /// Nothing for one that is to stay at home.
    pub fn read(object: &Value) -> Option<Self> {
        let stays = annotation(object, marks::REFLECT).eq_ignore_ascii_case("false");
        (!stays).then(|| Self { meta: Meta::read(object), entry: Entry::read(object) })
    }
}

#[derive(Clone, Hash)]
pub struct Slice {
    pub meta: Meta,
    pub service: Key,
    pub members: Vec<Member>,
}

impl Slice {
    /// Leaves out the pods of the virtual node `except`, and of its pools.
    pub fn read(object: &Value, except: Option<&str>) -> Option<Self> {
        let meta = Meta::read(object);
        let service = meta.key.sibling(object["metadata"]["labels"][SERVICE_NAME].as_str()?);
        let members = Member::all(object)
            .filter(|it| !except.zip(it.host.as_deref()).is_some_and(|(node, host)| pools::is_on(node, host)))
            .collect();
        Some(Self { meta, service, members })
    }
}

cached!(Service, Slice);
