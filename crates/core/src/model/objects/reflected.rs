//! Projections of the objects that are reflected, on both sides.

use std::sync::Arc;

use serde_json::Value;

use super::Owner;
use super::liqo::Liqo;
use crate::api::{Json, Key, Kind, Meta, Packed, Request, Side, annotation, fingerprint, marks};
use crate::config::Config;
use crate::engine::cached;
use crate::naming::{BRIDGE, SIGNPOST, home_endpoints};
use crate::spec::metadata;

/// How one kind is reflected.
#[derive(Clone, Copy)]
pub struct Reflection {
    pub kind: Kind,
    crosses: fn(&Config, &Original) -> bool,
    reads_status: bool,
    /// Whether its copies must be there before a twin starts.
    pub precedes_twins: bool,
    /// The fields of its spec to which the remote may add nothing, not even defaults.
    pub exact: &'static [&'static str],
}

/// The kinds that are reflected unasked. Unless `supply::reflection` translates it, an object is copied as it is.
const REFLECTIONS: [Reflection; 5] = [
    Reflection {
        // Each cluster has an API Service of its own under that name.
        crosses: |_, service| service.meta.key != home_endpoints(),
        precedes_twins: true,
        exact: &["selector", "externalIPs"],
        ..Reflection::plain(Kind::Service)
    },
    Reflection {
        crosses: |config, slice| slice.meta.key != home_endpoints() && config.network.routes.exist(),
        ..Reflection::plain(Kind::EndpointSlice)
    },
    Reflection {
        precedes_twins: true,
        exact: &["podSelector", "ingress", "egress"],
        ..Reflection::plain(Kind::NetworkPolicy)
    },
    Reflection { reads_status: true, ..Reflection::plain(Kind::PodDisruptionBudget) },
    Reflection { crosses: |config, ingress| ingress.is_public(config), ..Reflection::plain(Kind::Ingress) },
];

impl Reflection {
    const fn plain(kind: Kind) -> Self {
        Self { kind, crosses: |_, _| true, reads_status: false, precedes_twins: false, exact: &[] }
    }

    pub fn of(kind: Kind) -> Self {
        let listed = Self { reads_status: true, ..Self::plain(kind) };
        match REFLECTIONS.into_iter().find(|usual| usual.kind == kind) {
            Some(usual) => usual,
            None if is_gateway_api(kind) => {
                Self { crosses: |config, route| route.is_public(config), ..listed }
            }
            None => listed,
        }
    }

    pub fn usual() -> impl Iterator<Item = Kind> + Clone {
        REFLECTIONS.into_iter().map(|usual| usual.kind)
    }

    /// With those that the operator has listed.
    pub fn all(config: &Config) -> impl Iterator<Item = Kind> {
        Self::usual().chain(config.listed.iter().copied())
    }
}

/// Like an Ingress, an object of such a kind makes something public.
pub fn is_gateway_api(kind: Kind) -> bool {
    matches!(kind.names().0, "gateway.networking.k8s.io" | "gateway.networking.x-k8s.io")
}

fn generation(object: &Value) -> u64 {
    object["metadata"]["generation"].as_u64().unwrap_or(0)
}

/// The part of its status that says where it is public, if it is of a kind that has one.
fn balancer(kind: Kind, object: &Value) -> Option<Packed> {
    let has_one =
        kind == Kind::Ingress || (kind == Kind::Service && object["spec"]["type"] == "LoadBalancer");
    has_one.then(|| Packed::new(&object["status"].only(|field| field == "loadBalancer")))
}

/// All of an object that is not the cluster's own account of it.
fn content(object: &Value) -> Value {
    object.only(|field| !["apiVersion", "kind", "metadata", "status"].contains(&field))
}

/// The object at home.
#[derive(Clone, Debug, Default, Hash)]
pub struct Original {
    pub meta: Meta,
    pub opted_out: bool,
    pub exposed: bool,
    /// Whether it is a LoadBalancer Service or an Ingress, and does not ask to be kept from the public.
    pub is_outward: bool,
    /// Whether the copy of a public Service is to have the same.
    pub keeps_node_ports: bool,
    /// An annotation of ours that is neither true nor false.
    pub unclear: Option<&'static str>,
    pub passed_on: Packed,
    pub content: Packed,
    pub status: Option<Packed>,
    pub generation: u64,
}

impl Original {
    /// Whether it is to have a copy at all.
    pub fn crosses(&self, config: &Config, kind: Kind) -> bool {
        let id = ReflectionId { kind, home: self.meta.key.clone(), place: Arc::default() };
        !self.opted_out && !id.is_reserved() && (Reflection::of(kind).crosses)(config, self)
    }

    /// Whether it asks to be public on the remote, and the operator allows that.
    pub fn is_public(&self, config: &Config) -> bool {
        (self.exposed && config.network.exposure) || (self.is_outward && config.network.exposes_all)
    }

    /// For a copy of our own making, which lasts as long as this namespace.
    pub fn standing_in(namespace: &Meta, passed_on: &Value, content: &Value) -> Self {
        let (passed_on, content) = (Packed::new(passed_on), Packed::new(content));
        Self { meta: namespace.clone(), passed_on, content, ..Self::default() }
    }

    pub fn read(liqo: Liqo, kind: Kind, object: &Value) -> Self {
        let word = |key: &str| object["metadata"]["annotations"][key].as_str();
        let says = |key: &str, answer| word(key).is_some_and(|word| word.eq_ignore_ascii_case(answer));
        let is_unclear = |key: &&str| word(key).is_some() && !says(key, "true") && !says(key, "false");
        Self {
            meta: Meta::read(object),
            opted_out: says(marks::REFLECT, "false") || liqo.skips(object),
            keeps_node_ports: liqo.keeps_node_ports(object),
            exposed: says(marks::EXPOSE, "true"),
            is_outward: balancer(kind, object).is_some() && word(marks::EXPOSE).is_none(),
            unclear: [marks::REFLECT, marks::EXPOSE].into_iter().find(is_unclear),
            passed_on: Packed::new(&metadata::passed_on_to_copy(&object["metadata"])),
            content: Packed::new(&content(object)),
            status: Reflection::of(kind)
                .reads_status
                .then(|| Packed::new(&object["status"]))
                .or_else(|| balancer(kind, object)),
            generation: generation(object),
        }
    }
}

/// A Service's address, if it has one.
pub fn cluster_ip(service: &Value) -> Option<&str> {
    service["spec"]["clusterIP"].as_str().filter(|address| !matches!(*address, "" | "None"))
}

/// Its copy on the remote.
#[derive(Clone, Debug, Hash)]
pub struct Reflected {
    pub meta: Meta,
    pub owner: Owner,
    pub synced: Arc<str>,
    /// A digest of the labels and annotations that came from home.
    pub passed_on: u64,
    pub content: Packed,
    /// A Service's address in the cluster.
    pub cluster_ip: Option<Arc<str>>,
    /// The address of its load balancer, or else its node ports.
    pub public: Option<Arc<str>>,
    /// That of a listed kind or of a load balancer, and the generation of the copy.
    pub status: Option<(Packed, u64)>,
}

impl Reflected {
    pub fn read(kind: Kind, object: &Value) -> Option<Self> {
        let first = &object["status"]["loadBalancer"]["ingress"][0];
        let ports: Vec<String> =
            object["spec"]["ports"].items().iter().map(|port| port["nodePort"].to_string()).collect();
        let node_ports =
            (object["spec"]["type"] == "NodePort").then(|| format!("node port {}", ports.join(", ")).into());
        Some(Self {
            meta: Meta::read(object),
            owner: Owner::read(object)?,
            synced: annotation(object, marks::SYNCED).into(),
            passed_on: fingerprint(&metadata::from_home(&object["metadata"])),
            content: Packed::new(&content(object)),
            cluster_ip: cluster_ip(object).map(Into::into),
            status: object
                .get("status")
                .filter(|_| matches!(kind, Kind::Listed(_)))
                .map(Packed::new)
                .or_else(|| balancer(kind, object))
                .map(|it| (it, generation(object))),
            public: first["hostname"].as_str().or(first["ip"].as_str()).map(Into::into).or(node_ports),
        })
    }
}

/// One reflected object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReflectionId {
    pub kind: Kind,
    pub home: Key,
    pub place: Arc<str>,
}

impl ReflectionId {
    /// What a namespace's bridge to home's API server stands for. Namespaces that share a place share one.
    pub fn bridge(config: &Config, kind: Kind, namespace: &Arc<str>, place: &Arc<str>) -> Self {
        let namespace = if config.is_single() { home_endpoints().namespace } else { namespace.clone() };
        Self { kind, home: Key::new(namespace, BRIDGE), place: place.clone() }
    }

    pub fn is_bridge(&self) -> bool {
        matches!(self.kind, Kind::Service | Kind::EndpointSlice) && *self.home.name == *BRIDGE
    }

    pub fn is_signpost(&self) -> bool {
        self.kind == Kind::Service && *self.home.name == *SIGNPOST
    }

    /// Whether the copy is of our own making, with no original at home.
    pub fn is_reserved(&self) -> bool {
        self.is_bridge() || self.is_signpost()
    }

    /// The consistent read of what the copy stands for.
    pub fn source(&self) -> Request {
        if self.is_reserved() {
            Request::get(Side::Home, Kind::Namespace, &Key::global(self.home.namespace.clone()))
        } else {
            Request::get(Side::Home, self.kind, &self.home)
        }
    }

    pub fn remote(&self, config: &Config) -> Key {
        let home = if config.is_single() && self.is_bridge() { &home_endpoints() } else { &self.home };
        Key::new(self.place.clone(), config.remote_name(home))
    }

    pub fn of(kind: Kind, copy: &Reflected) -> Self {
        let (home, key) = (&copy.owner.home, &copy.meta.key);
        Self {
            kind,
            home: home.sibling(if copy.owner.hashed { &home.name } else { &key.name }.clone()),
            place: key.namespace.clone(),
        }
    }
}

cached!(Original, Reflected);
