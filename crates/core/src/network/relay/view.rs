//! All that a relay knows, for its decisions to read.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::Post;
use super::objects::{Origin, Role, Service, Slice, Twin, Writer};
use crate::cache::Cache;
use crate::network::catalogue::{Entry, Health, Member};
use crate::network::path::Carrier;
use crate::object::{Key, RemoteNamespace};
use crate::time::Instant;
use crate::world::paired;

#[derive(Clone, Hash)]
pub struct View {
    pub post: Post,
    pub places: Cache<RemoteNamespace>,
    pub twins: Cache<Twin>,
    pub relays: Cache<Carrier>,
    pub services: Cache<Service>,
    pub slices: Cache<Slice>,

    /// An address, and a twin that has it. A twin that may run before it shows one is under nothing.
    pub by_address: BTreeSet<(Option<IpAddr>, Key)>,
    /// A home pod's UID, and a twin of it.
    pub by_pod: BTreeSet<(Arc<str>, Key)>,
    /// A home Service, and one here that stands for it or for a member.
    pub by_origin: BTreeSet<(Key, Key)>,
    /// A Service, and a slice of it.
    pub sliced: BTreeSet<(Key, Key)>,

    /// The last whole one. Nothing if this process has never had one.
    pub catalogue: Option<BTreeMap<Key, Arc<Entry>>>,
    /// Whether a gateway is keeping that current.
    pub live: bool,
    /// The hosts whose gateways have a link to us.
    pub hosts: BTreeSet<Arc<str>>,
    /// The stand-ins that twins have lately asked for, and since when.
    pub asked: BTreeMap<Key, (Origin, Instant)>,
}

impl View {
    pub fn new(post: Post) -> Self {
        let (by_address, by_pod, by_origin, sliced, hosts, asked) = Default::default();
        Self {
            places: Cache::optional(post.within.is_empty()),
            twins: Cache::new(true),
            relays: Cache::new(true),
            services: Cache::new(true),
            slices: Cache::new(true),
            catalogue: None,
            live: false,
            post,
            by_address,
            by_pod,
            by_origin,
            sliced,
            hosts,
            asked,
        }
    }

    pub fn entry(&self, service: &Key) -> Option<&Arc<Entry>> {
        self.catalogue.as_ref()?.get(service)
    }

    pub fn standing_for(&self, service: &Key) -> impl Iterator<Item = &Arc<Service>> + use<'_> {
        paired(&self.by_origin, service).filter_map(|key| self.services.last_known(key))
    }

    pub fn copies(&self, service: &Key) -> impl Iterator<Item = &Arc<Service>> + use<'_> {
        self.standing_for(service).filter(|it| it.role == Role::Copy)
    }

    pub fn slices_of(&self, service: &Key) -> impl Iterator<Item = &Arc<Slice>> + use<'_> {
        paired(&self.sliced, service).filter_map(|key| self.slices.last_known(key))
    }

    /// The twins behind a copy.
    pub fn twins_of<'a>(&'a self, copy: &Service) -> impl Iterator<Item = &'a Member> + use<'a> {
        self.slices_of(&copy.meta.key).flat_map(|slice| match &slice.writer {
            Writer::Controller(members) => &members[..],
            Writer::Relay { .. } => &[],
        })
    }

    /// The endpoints at home that a twin may be given for an origin, and that we have a way to.
    pub fn choices(&self, origin: &Origin) -> (Health, Vec<&Member>) {
        let entry = self.entry(&origin.service);
        let members = entry.into_iter().flat_map(|entry| &entry.members).filter(|member| {
            member.host.as_ref().map_or(!self.hosts.is_empty(), |host| self.hosts.contains(host))
        });
        // A pod's own address answers whether or not it is ready.
        let (health, chosen): (_, Vec<&Member>) = if let Some(name) = &origin.member {
            let named = members.filter(|member| member.name == *name);
            (Health::Ready, named.max_by_key(|member| member.health).into_iter().collect())
        } else {
            let members = members.filter(|_| entry.is_some_and(|entry| !entry.node_local));
            let best = members.clone().map(|member| member.health).max().unwrap_or(Health::Unready);
            (best, members.filter(|member| member.health == best && best != Health::Unready).collect())
        };
        (if chosen.is_empty() { Health::Unready } else { health }, chosen)
    }

    /// The one twin that is calling from an address. An error says whether it may yet turn out to be one.
    pub fn caller(&self, address: IpAddr) -> Result<&Arc<Twin>, bool> {
        let twins = paired(&self.by_address, &Some(address)).filter_map(|key| self.twins.last_known(key));
        let mut twins: Vec<&Arc<Twin>> = twins.filter(|twin| !twin.host_network).collect();
        if twins.len() > 1 {
            twins.retain(|twin| !twin.meta.terminating);
        }
        let is_unseen = |place: &Arc<RemoteNamespace>| self.twins.loaded_in(&place.meta.key.name).is_err();
        match twins[..] {
            [twin] => Ok(twin),
            [] => Err(self.twins.loaded().is_err()
                || paired(&self.by_address, &None).next().is_some()
                || self.places.values().any(is_unseen)),
            _ => Err(true),
        }
    }
}
