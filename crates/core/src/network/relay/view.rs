//! All that a relay knows, for its decisions to read.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::Post;
use super::objects::{Origin, Role, Service, Slice, Twin, Writer};
use crate::cache::Cache;
use crate::network::atlas::Atlas;
use crate::network::catalogue::Member;
use crate::network::path::{Carrier, ClusterIp};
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
    /// Those of every Service in the twins' namespaces and in our own.
    pub cluster_ips: Cache<ClusterIp>,
    pub slices: Cache<Slice>,

    /// An address, and a twin that has it. A twin that may run before it shows one is under nothing.
    pub by_address: BTreeSet<(Option<IpAddr>, Key)>,
    /// A home pod's UID, and a twin of it.
    pub by_pod: BTreeSet<(Arc<str>, Key)>,
    /// A home Service, and one here that stands for it or for a member.
    pub by_origin: BTreeSet<(Key, Key)>,
    /// A Service, and a slice of it.
    pub sliced: BTreeSet<(Key, Key)>,

    pub home: Atlas,
    /// The stand-ins that twins have lately asked for, and since when.
    pub asked: BTreeMap<Key, (Origin, Instant)>,
}

impl View {
    pub fn new(post: Post) -> Self {
        let (by_address, by_pod, by_origin, sliced, home, asked) = Default::default();
        Self {
            places: Cache::optional(post.within.is_empty()),
            twins: Cache::new(true),
            relays: Cache::new(true),
            services: Cache::new(true),
            slices: Cache::new(true),
            cluster_ips: Cache::new(true),
            post,
            by_address,
            by_pod,
            by_origin,
            sliced,
            home,
            asked,
        }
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
