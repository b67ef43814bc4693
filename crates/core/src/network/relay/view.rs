//! All that a relay knows, for its decisions to read.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::Post;
use super::objects::{Origin, Role, Service, Slice, Twin, Writer};
use crate::api::{Instant, Key, Kind};
use crate::engine::{Cache, Group, Reach};
use crate::model::{Carrier, ClusterIp, RemoteNamespace};
use crate::network::atlas::Atlas;
use crate::network::catalogue::Member;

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

    pub home: Atlas,
    /// The stand-ins that twins have lately asked for, and since when.
    pub asked: BTreeMap<Key, (Origin, Instant)>,
}

impl View {
    pub fn new(post: Post) -> Self {
        let of_twin = |twin: &Arc<Twin>| {
            // One that may run before it shows an address is under none.
            let may_run = twin.address.is_some() || (twin.host.is_some() && !twin.host_network);
            [Group::of(&twin.pod), Group::of(&(Kind::Namespace, &twin.home.namespace))]
                .into_iter()
                .chain(may_run.then(|| Group::of(&twin.address)))
                .collect()
        };
        let of_service = |service: &Arc<Service>| {
            let (origin, role, place) = (&service.origin.service, service.role, &service.meta.key.namespace);
            let near = (role == Role::Bridge).then(|| Group::of(&(origin, role, place)));
            [Group::of(origin), Group::of(&(origin, role))].into_iter().chain(near).collect()
        };
        Self {
            places: Cache::new(Reach::everywhere_if(post.within.is_empty())),
            twins: Cache::grouped(Reach::Confined, of_twin),
            relays: Cache::new(Reach::Confined),
            services: Cache::grouped(Reach::Confined, of_service),
            slices: Cache::grouped(Reach::Confined, |slice| vec![Group::of(&slice.service)]),
            cluster_ips: Cache::new(Reach::Confined),
            post,
            home: Atlas::default(),
            asked: BTreeMap::new(),
        }
    }

    /// By the home pod's UID.
    pub fn twins_for(&self, pod: &Arc<str>) -> impl Iterator<Item = &Arc<Twin>> + use<'_> {
        self.twins.group(Group::of(pod))
    }

    /// Whether any pod of this namespace at home has a twin.
    pub fn has_twins_from(&self, namespace: &Arc<str>) -> bool {
        self.twins.keys_in(Group::of(&(Kind::Namespace, namespace))).next().is_some()
    }

    fn twins_at(&self, address: Option<IpAddr>) -> impl Iterator<Item = &Arc<Twin>> {
        self.twins.group(Group::of(&address))
    }

    /// The Services here that stand for one at home, or for a member of it.
    pub fn standing_for(&self, service: &Key) -> impl Iterator<Item = &Arc<Service>> + use<'_> {
        self.services.group(Group::of(service))
    }

    /// Every namespace has a bridge to the same Service, so those are not looked at.
    pub fn copies(&self, service: &Key) -> impl Iterator<Item = &Arc<Service>> + use<'_> {
        self.services.group(Group::of(&(service, Role::Copy)))
    }

    /// A bridge to a Service at home: the one in this remote namespace, or else any.
    pub fn bridge(&self, service: &Key, place: Option<&Arc<str>>) -> Option<&Arc<Service>> {
        let near = place.map(|place| Group::of(&(service, Role::Bridge, place)));
        let groups = near.into_iter().chain([Group::of(&(service, Role::Bridge))]);
        groups.flat_map(|group| self.services.group(group)).find(|it| !it.meta.terminating)
    }

    pub fn slices_of(&self, service: &Key) -> impl Iterator<Item = &Arc<Slice>> + use<'_> {
        self.slices.group(Group::of(service))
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
        let mut twins: Vec<&Arc<Twin>> =
            self.twins_at(Some(address)).filter(|twin| !twin.host_network).collect();
        if twins.len() > 1 {
            twins.retain(|twin| !twin.meta.terminating);
        }
        let is_unseen = |place: &Arc<RemoteNamespace>| self.twins.loaded_in(&place.meta.key.name).is_err();
        match twins[..] {
            [twin] => Ok(twin),
            [] => Err(self.twins.loaded().is_err()
                || self.twins_at(None).next().is_some()
                || self.places.values().any(is_unseen)),
            _ => Err(true),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Meta;
    use crate::engine::{Changes, Engine};
    use crate::naming::home_endpoints;

    fn view() -> View {
        let (node, home_id, namespace, pod, within, domain) = Default::default();
        View::new(Post { node, home_id, namespace, pod, ip: [0; 4].into(), within, domain })
    }

    /// Adds a Service that stands for home's API server.
    fn add(view: &mut View, place: &str, role: Role) -> Changes {
        let (address, ports, external_name, affinity, public) = Default::default();
        let meta = Meta { key: Key::new(place, "a"), ..Meta::read(&serde_json::Value::Null) };
        let (key, origin) = (meta.key.clone(), Origin { service: home_endpoints(), member: None });
        let service = Service { meta, origin, role, address, ports, external_name, affinity, public };
        let mut changes = Changes::default();
        view.services.put(key, Some(service.into()), &mut changes);
        changes
    }

    #[test]
    fn the_bridge_of_the_callers_namespace_goes_before_any_other() {
        let mut view = view();
        for (place, role) in [("a", Role::Copy), ("b", Role::Bridge), ("c", Role::Bridge)] {
            add(&mut view, place, role);
        }
        let found = |place: Option<&str>| {
            view.bridge(&home_endpoints(), place.map(Arc::from).as_ref()).map(|it| &*it.meta.key.namespace)
        };
        assert_eq!([Some("c"), Some("a"), None].map(found), [Some("c"), Some("b"), Some("b")]);
        assert!(view.bridge(&Key::new("shop", "web"), Some(&"c".into())).is_none());
    }

    #[test]
    fn a_new_bridge_is_no_news_to_the_others() {
        let (mut view, mut engine) = (view(), Engine::default());
        engine.hold(0_usize, true);
        engine.set_running(true);
        let (subject, turn) = engine.next(Instant(0)).unwrap();
        assert_eq!(view.copies(&home_endpoints()).count(), 0);
        engine.finish(subject, turn, Ok(()), Vec::new());
        for role in [Role::Bridge, Role::Copy] {
            engine.take(Instant(0), &mut add(&mut view, "a", role));
            assert_eq!(engine.next(Instant(0)).is_some(), role == Role::Copy);
        }
    }
}
