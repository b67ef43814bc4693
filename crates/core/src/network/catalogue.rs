//! Home's Services and their endpoints, as gateways tell relays of them.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::passage::Port;
use crate::api::{Json, Key};

/// How many removed Services are remembered for readers that lag. One that lags further starts again.
const MOST_TOMBSTONES: usize = 1024;

/// What a Service on the remote stands for: one at home, or one member of a headless one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub service: Key,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<Arc<str>>,
}

/// A Service. Where twins may dial bare addresses, each offloaded pod is one too, under its address and no namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Entry {
    pub address: Option<Ipv4Addr>,
    /// The UID of that offloaded pod.
    pub pod: Option<Arc<str>>,
    pub ports: Vec<Port>,
    pub headless: bool,
    pub external_name: Option<Arc<str>>,
    /// For how many seconds a caller stays with its endpoint.
    pub affinity: Option<u32>,
    /// Whether callers get only the endpoints of their own node. A twin's is the virtual one.
    pub node_local: bool,
    pub prefers_close: bool,
    /// Those that are not this node's twins.
    pub members: Vec<Member>,
}

impl Entry {
    /// It has no members yet.
    pub fn read(service: &Value) -> Self {
        let (spec, annotations) = (&service["spec"], &service["metadata"]["annotations"]);
        let seconds = spec["sessionAffinityConfig"]["clientIP"]["timeoutSeconds"].as_u64();
        let is_auto = |key: &str| annotations[key].text().eq_ignore_ascii_case("auto");
        Self {
            address: spec["clusterIP"].text().parse().ok(),
            pod: None,
            ports: Port::all(&spec["ports"], "port").collect(),
            headless: spec["clusterIP"] == "None",
            external_name: (spec["type"] == "ExternalName").then(|| spec["externalName"].text().into()),
            affinity: (spec["sessionAffinity"] == "ClientIP")
                .then(|| seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(10_800)),
            node_local: spec["internalTrafficPolicy"] == "Local",
            prefers_close: !spec["trafficDistribution"].is_null()
                || is_auto("service.kubernetes.io/topology-mode"),
            members: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Health {
    Unready,
    /// Terminating, and good enough while none is ready.
    Draining,
    Ready,
}

impl Health {
    pub fn conditions(self) -> Value {
        serde_json::json!({"ready": self == Self::Ready, "serving": self != Self::Unready, "terminating": self == Self::Draining})
    }
}

/// One endpoint.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    pub address: IpAddr,
    /// Its label under the Service's name in DNS.
    pub name: Arc<str>,
    pub health: Health,
    /// The node whose gateway must dial it. With none, any will do.
    pub host: Option<Arc<str>>,
    /// The UID of its pod.
    pub pod: Option<Arc<str>>,
    pub ports: Arc<[Port]>,
}

impl Member {
    /// The IPv4 endpoints of an EndpointSlice.
    pub fn all(slice: &Value) -> impl Iterator<Item = Self> {
        let ports: Arc<[Port]> = Port::all(&slice["ports"], "port").collect();
        slice["endpoints"].items().iter().filter_map(move |endpoint| {
            let address = endpoint["addresses"][0].text().parse().ok().filter(IpAddr::is_ipv4)?;
            let (conditions, target) = (&endpoint["conditions"], &endpoint["targetRef"]);
            // A slice that no controller has written may name only the node, or a pod without its UID.
            let may_be_pod = target.is_null() || target["kind"] == "Pod";
            let told =
                |field: &Value| field.as_str().filter(|it| may_be_pod && !it.is_empty()).map(Into::into);
            Some(Self {
                address,
                name: endpoint["hostname"].as_str().map_or_else(|| dashed(address).into(), Into::into),
                health: match () {
                    () if conditions["ready"] != false => Health::Ready,
                    () if conditions["serving"] == true && conditions["terminating"] == true => {
                        Health::Draining
                    }
                    () => Health::Unready,
                },
                host: told(&endpoint["nodeName"]),
                pod: told(&target["uid"]),
                ports: ports.clone(),
            })
        })
    }
}

fn dashed(address: IpAddr) -> String {
    address.to_string().replace('.', "-")
}

/// A pod of a real node that has an address of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resident {
    pub address: Ipv4Addr,
    pub pod: Arc<str>,
}

/// One line of the catalogue's stream. It starts with every Service, and then says `Synced`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum News {
    Service(Key, Arc<Entry>),
    Gone(Key),
    Synced,
    /// All those of one host. Each gateway tells of its own, on a stream for that alone.
    Residents(Arc<str>, Vec<Resident>),
}

/// How far a reader has come.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Cursor(Option<u64>);

/// A gateway's catalogue, with the order of its changes.
#[derive(Clone, Default, Hash)]
pub struct Catalogue {
    entries: BTreeMap<Key, (u64, Option<Arc<Entry>>)>,
    changes: BTreeMap<u64, Key>,
    tombstones: usize,
    pub edition: u64,
    /// Removals up to this edition are forgotten.
    floor: u64,
}

impl Catalogue {
    pub fn get(&self, key: &Key) -> Option<&Arc<Entry>> {
        self.entries.get(key)?.1.as_ref()
    }

    pub fn put(&mut self, key: &Key, entry: Option<Entry>) {
        if self.get(key).map(|held| &**held) == entry.as_ref() {
            return;
        }
        self.edition += 1;
        self.tombstones += usize::from(entry.is_none());
        if let Some((edition, _)) = self.entries.insert(key.clone(), (self.edition, entry.map(Arc::new))) {
            self.changes.remove(&edition);
        }
        self.changes.insert(self.edition, key.clone());
        if self.tombstones > MOST_TOMBSTONES {
            self.entries.retain(|_, (_, entry)| entry.is_some());
            self.changes.retain(|_, key| self.entries.contains_key(key));
            (self.tombstones, self.floor) = (0, self.edition);
        }
    }

    /// Nothing for a reader that has fallen too far behind.
    pub fn news(&self, cursor: &mut Cursor) -> Option<Vec<News>> {
        let tell = |key: &Key| match self.get(key) {
            Some(entry) => News::Service(key.clone(), entry.clone()),
            None => News::Gone(key.clone()),
        };
        match cursor.0.replace(self.edition) {
            Some(read) if read < self.floor => None,
            Some(read) => Some(self.changes.range(read + 1..).map(|(_, key)| tell(key)).collect()),
            None => {
                let present = self.entries.keys().filter(|key| self.get(key).is_some());
                Some(present.map(tell).chain([News::Synced]).collect())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_that_may_be_a_pod_is_dialled_on_its_own_node() {
        for (target, host, pod) in [
            (serde_json::json!({"kind": "Pod", "uid": "u"}), Some("n"), Some("u")),
            (serde_json::json!({"kind": "Pod", "name": "p"}), Some("n"), None),
            (Value::Null, Some("n"), None),
            (serde_json::json!({"kind": "Node", "uid": "u"}), None, None),
        ] {
            let slice = serde_json::json!({"endpoints": [{"addresses": ["10.0.0.1"], "nodeName": "n", "targetRef": target}]});
            let member = Member::all(&slice).next().unwrap();
            assert_eq!((member.host.as_deref(), member.pod.as_deref()), (host, pod));
        }
    }

    #[test]
    fn a_reader_ends_up_with_the_catalogue_however_it_lags() {
        let (mut random, mut catalogue) = (fastrand::Rng::with_seed(1), Catalogue::default());
        let (mut cursor, mut held, mut restarts) = (Cursor::default(), BTreeMap::new(), 0);
        for _ in 0..300 {
            for _ in 0..random.usize(..60) {
                let entry = Entry { affinity: Some(random.u32(..3)), ..Entry::default() };
                catalogue.put(&Key::new("shop", random.u8(..40).to_string()), random.bool().then_some(entry));
            }
            let news = catalogue.news(&mut cursor).unwrap_or_else(|| {
                (cursor, held, restarts) = (Cursor::default(), BTreeMap::new(), restarts + 1);
                catalogue.news(&mut cursor).unwrap()
            });
            for news in news {
                match serde_json::from_str(&serde_json::to_string(&news).unwrap()).unwrap() {
                    News::Service(key, entry) => drop(held.insert(key, entry)),
                    News::Gone(key) => drop(held.remove(&key)),
                    News::Synced | News::Residents(..) => {}
                }
            }
            assert!(
                catalogue.entries.keys().chain(held.keys()).all(|key| held.get(key) == catalogue.get(key))
            );
        }
        assert!(restarts > 0);
    }
}
