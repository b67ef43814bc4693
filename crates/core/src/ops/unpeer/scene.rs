//! What one pass of an unpeering has read.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Unpeering;
use crate::api::{
    Failure, Key, Kind, Meta, Phase, Query, Recorded, Request, Side, is_terminating, marks, name_of, selects,
};
use crate::config::{Config, Layout};
use crate::model::fleet::Summary;
use crate::model::inventory::Inventory;
use crate::model::{HomePod, Mode, Node, Owner, Placeholder, Twin, Volume};
use crate::naming::{is_virtual, pools};
use crate::ops::plan::{Go, Seen, Step, require};

/// A projection, with the object that it was read from.
pub struct Whole<'a, T: Clone> {
    read: Cow<'a, T>,
    pub object: &'a Value,
}

impl<'a, T: Clone> Whole<'a, T> {
    fn new(read: &'a T, object: &'a Value) -> Self {
        Self { read: Cow::Borrowed(read), object }
    }
}

impl<T: Clone> Deref for Whole<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.read
    }
}

pub type Pod<'a> = Whole<'a, HomePod>;

impl Pod<'_> {
    pub fn is_daemon(&self) -> bool {
        self.controller.as_deref() == Some("DaemonSet")
    }

    /// A DaemonSet puts a pod on the node for as long as that exists. One with no twin is in nobody's way.
    pub fn is_idle_daemon(&self) -> bool {
        self.is_daemon() && self.record().is_none() && !self.started
    }
}

pub struct Scene<'a> {
    pub order: &'a Unpeering,
    pub seen: &'a Seen,
    /// Only its identity is the agent's.
    pub config: Config,
    pub node: Node,
    /// Whether the credential for the remote is the agent's, which reaches only its own namespaces and cannot uninstall.
    pub confined: bool,
    /// Read before the pods, so that the pod of each is among those unless it is gone.
    pub twins: Vec<Whole<'a, Twin>>,
    pub pods: Vec<Pod<'a>>,
}

impl<'a> Scene<'a> {
    /// Nothing once the Node is gone.
    pub fn survey(order: &'a Unpeering, seen: &'a Seen) -> Go<Option<Self>> {
        let (name, mut config) = (&order.node, Config::new(&order.node, seen.id(Side::Home, "")?));
        let node = seen.get(Side::Home, Kind::Node, &Key::global(name.clone()))?;
        if node.is_null() {
            return Ok(None);
        }
        require(is_virtual(node), || {
            format!("{name} is not a holdfast node; `holdfast status` lists those")
        })?;
        if Summary::of(node).is_some() && (order.has_remote || order.mode == Mode::Handover) {
            return Err(Step::Refuse(format!(
                "the remote of node {name} is machines, not a cluster; pass --drain, --keep or --abandon, and no --remote-kubeconfig"
            )));
        }
        config.layout = Layout::of(node);
        let (node, (twins, pods)) = (Node::read(&Arc::new(node.clone())), Default::default());
        let mut scene = Self { order, seen, config, node, confined: false, twins, pods };
        if scene.reaches_remote() {
            let found = seen.id(Side::Remote, scene.config.layout.within())?;
            let expected = scene.node.standing.remote_id.as_deref().unwrap_or("none");
            if found != expected {
                return Err(Step::Refuse(format!(
                    "the remote of node {name} is cluster {expected}, but --remote-kubeconfig leads to cluster {found}; \
                     correct it or, if that cluster is gone for good, pass --abandon"
                )));
            }
            let everywhere = Request::list(Side::Remote, Kind::Pod, "", scene.marked());
            scene.confined = match scene.config.layout.only() {
                Some(only) => {
                    seen.is_forbidden(Request::list(Side::Remote, Kind::Role, only, scene.marked()))?
                }
                None => order.mode == Mode::Drain && seen.is_forbidden(everywhere)?,
            };
            let objects: Vec<&Value> = scene.ours(Kind::Pod)?.collect();
            let twins = seen.twins.get_or_init(|| objects.iter().map(|object| Twin::read(object)).collect());
            let whole = |(twin, object): (&'a Option<Twin>, _)| Some(Whole::new(twin.as_ref()?, object));
            scene.twins = twins.iter().zip(objects).filter_map(whole).collect();
        } else if order.mode == Mode::Handover {
            return Err(Step::Refuse("a handover writes to the remote; pass --remote-kubeconfig".into()));
        }
        let objects = seen.pods_on(name)?;
        let pods = seen.pods.get_or_init(|| objects.iter().map(|pod| HomePod::read(pod)).collect());
        scene.pods = pods.iter().zip(objects).map(|(pod, object)| Whole::new(pod, object)).collect();
        if let Some(pod) = scene.pods.iter().find(|pod| matches!(pod.recorded, Recorded::Newer(_))) {
            let key = &pod.meta.key;
            return Err(Step::Refuse(format!("pod {key} was recorded by a newer holdfast; use that one")));
        }
        if matches!(order.mode, Mode::Drain | Mode::Keep) && scene.pods.iter().any(|pod| pod.handed_over) {
            return Err(Step::Refuse("a handover of this node has begun; finish it with --handover".into()));
        }
        Ok(Some(scene))
    }

    /// Nothing if the remote is a cluster.
    pub fn fleet(&self) -> Option<Summary> {
        Summary::of(&self.node.whole)
    }

    /// Whether this names the Node that is leaving, or one of its pool Nodes.
    pub fn is_own(&self, node: &str) -> bool {
        pools::is_on(&self.config.node, node)
    }

    pub fn reaches_remote(&self) -> bool {
        self.order.has_remote && self.order.mode != Mode::Abandon
    }

    /// Lists wherever the agent could have put something.
    pub fn list(&self, side: Side, kind: Kind, query: Query) -> Go<&'a [Value]> {
        let within = if side == Side::Remote { self.config.layout.within() } else { "" };
        if kind == Kind::Namespace && !within.is_empty() {
            return Ok(&[]);
        }
        self.seen.list_in(side, kind, within, query)
    }

    fn marked(&self) -> Query {
        Query::default().label(marks::HOME, &self.config.home_id).label(marks::NODE, &self.config.node)
    }

    /// Where on the remote to look for what is ours. No name means everywhere.
    fn reach(&self) -> Go<Vec<&str>> {
        if !self.confined || self.config.is_single() {
            return Ok(vec![self.config.layout.within()]);
        }
        let open = self.ours(Kind::Namespace)?.filter(|place| !is_terminating(place));
        Ok(open.map(name_of).collect())
    }

    /// The remote's objects that bear this node's marks.
    pub fn ours(&self, kind: Kind) -> Go<impl Iterator<Item = &'a Value> + use<'a>> {
        let list = |namespace| self.seen.list_in(Side::Remote, kind, namespace, self.marked());
        let lists: Vec<&[Value]> = match kind {
            Kind::Namespace => vec![self.list(Side::Remote, kind, self.marked())?],
            _ => self.reach()?.into_iter().map(list).collect::<Go<_>>()?,
        };
        // A controller passes a Service's labels on to its slices, but not its annotations.
        Ok(lists.into_iter().flatten().filter(|object| Owner::read(object).is_some()))
    }

    /// The admin of one namespace may not list them. That matters only while a keeper could revive a twin.
    pub fn templates(&self) -> Go<Vec<&'a Value>> {
        if let Some(only) = self.config.layout.only().filter(|_| !self.twins.iter().any(|twin| twin.keepable))
        {
            let listing = Request::list(Side::Remote, Kind::PodTemplate, only, self.marked());
            if matches!(self.seen.outcome(&listing)?, Err(Failure::Refused(_))) {
                return Ok(Vec::new());
            }
        }
        Ok(self.ours(Kind::PodTemplate)?.collect())
    }

    pub fn placeholders(&self) -> Go<impl Iterator<Item = &'a Value> + use<'a>> {
        Ok(self.ours(Kind::Pod)?.filter(|pod| Placeholder::read(pod).is_some()))
    }

    fn marked_inventories(&self) -> Go<Vec<Inventory<'a>>> {
        self.reach()?.into_iter().map(|namespace| self.seen.inventory(namespace, self.marked())).collect()
    }

    /// The copies that `--reflect` has made. Only discovery can tell their kinds, since the agent's flags may have changed.
    pub fn listed_copies(&self) -> Go<Vec<(Kind, &'a Value)>> {
        Ok(self.marked_inventories()?.iter().flat_map(|found| found.listed_copies(&self.config)).collect())
    }

    /// Where [`Self::listed_copies`] could not look.
    pub fn unsearched(&self) -> Go<Option<String>> {
        let gap = self.marked_inventories()?.iter().find_map(Inventory::unknown);
        Ok(gap.map(|gap| format!("on the remote, any copy that --reflect has made of {gap}")))
    }

    pub fn volumes(&self) -> Go<Vec<Whole<'a, Volume>>> {
        let all =
            self.list(Side::Home, Kind::Volume, Query::default().label(marks::NODE, &self.config.node))?;
        let whole = |object| Some(Whole { read: Cow::Owned(Volume::read(object)?), object });
        Ok(all.iter().filter_map(whole).collect())
    }

    /// Every object of a kind in a namespace of home's.
    pub fn at_home(&self, kind: Kind, namespace: &str) -> Go<&'a [Value]> {
        self.seen.list_in(Side::Home, kind, namespace, Query::default())
    }

    pub fn labels_of(&self, namespace: &str) -> Go<&'a Value> {
        Ok(&self.seen.get(Side::Home, Kind::Namespace, &Key::global(namespace))?["metadata"]["labels"])
    }

    /// Home's other virtual nodes.
    pub fn other_nodes(&self) -> Go<impl Iterator<Item = &'a Value>> {
        let nodes = self.list(Side::Home, Kind::Node, Query::default().with_label(marks::NODE))?;
        Ok(nodes.iter().filter(|node| *name_of(node) != *self.config.node && pools::parent(node).is_none()))
    }

    /// The unfinished pods that a home controller or budget selects, on any node.
    pub fn selected_by(&self, object: &Value) -> Go<impl Iterator<Item = &'a Value>> {
        let pods = self.at_home(Kind::Pod, &Meta::read(object).key.namespace)?;
        Ok(pods.iter().filter(|pod| {
            !Phase::read(&pod["status"]).is_final()
                && !is_terminating(pod)
                && selects(&object["spec"]["selector"], &pod["metadata"]["labels"])
        }))
    }

    /// The former twins that a handover has given to the remote.
    pub fn given(&self) -> Go<&'a [Value]> {
        let given = Query::default().label(marks::HANDED_OVER, &self.config.suffix().into());
        self.list(Side::Remote, Kind::Pod, given)
    }

    pub fn live_pods(&self) -> impl Iterator<Item = &Pod<'a>> {
        self.pods.iter().filter(|pod| !pod.phase.is_final() && !pod.is_idle_daemon())
    }

    /// The home namespace of each pod that has a record, and the remote one that is recorded.
    pub fn recorded_places(&self) -> impl Iterator<Item = (Arc<str>, Arc<str>)> {
        self.pods
            .iter()
            .filter_map(|pod| Some((pod.meta.key.namespace.clone(), pod.record()?.namespace.clone())))
    }

    pub fn twins_of<'s>(&'s self, pod: &'s HomePod) -> impl Iterator<Item = &'s Whole<'a, Twin>> {
        self.twins.iter().filter(|twin| twin.pod_uid == pod.meta.uid)
    }

    /// The mark of a home object that has been handed over. It names the Node too, since that can happen more than once.
    pub fn mark(&self, object: &Meta) -> String {
        format!("{}/{}", object.uid, self.node.meta.uid)
    }

    /// The patch that sets one field of a home object's spec for the handover, and keeps what it was.
    pub fn handed_over(&self, object: &Value, field: &str, value: Value) -> Value {
        let (mark, before) =
            (self.mark(&Meta::read(object)), json!({field: object["spec"][field]}).to_string());
        let annotations = json!({marks::HANDED_OVER: mark, marks::BEFORE_HANDOVER: before});
        json!({"metadata": {"annotations": annotations}, "spec": {field: value}})
    }

    /// An orphan that runs is nobody's to move, so it stays with all that surrounds it.
    pub fn is_spared(&self, twin: &Twin) -> bool {
        twin.is_viable() && !twin.released && self.is_orphan(twin) && !self.order.force
    }

    pub fn is_orphan(&self, twin: &Twin) -> bool {
        let namesake = self.pods.iter().map(|pod| &pod.meta).find(|pod| pod.key == twin.owner.home);
        crate::model::is_orphan(twin, namesake)
    }

    /// A command for the remote that lists what bears this node's marks.
    pub fn listing(&self) -> String {
        let Config { home_id, node, .. } = &self.config;
        let what = match self.config.layout.within() {
            "" => "namespaces,pods,pvc,secrets -A".into(),
            only => format!("pods,pvc,secrets,services -n {only}"),
        };
        format!("kubectl get {what} -l {}={home_id},{}={node}", marks::HOME, marks::NODE)
    }
}
