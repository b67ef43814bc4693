//! All that a remote namespace holds, of every kind that discovery shows. Deleting a namespace deletes all of it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Owner, Reflection};
use crate::api::{Json, Kind, Query, Request, Resource, Side, is_name, marks, name_of};
use crate::config::Config;

/// The aggregated discovery documents, and how to ask for them.
pub const DISCOVERY: [&str; 2] = ["/api", "/apis"];
pub const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// The kinds that have rules of their own here. Any other is a [`Kind::Listed`].
const KNOWN: [Kind; 6] =
    [Kind::Pod, Kind::Claim, Kind::Secret, Kind::ConfigMap, Kind::PodTemplate, Kind::ServiceAccount];
const MOST_NAMED: usize = 3;

/// With no namespace, it covers the cluster.
pub fn request(namespace: &str, query: Query) -> Request {
    Request::list(Side::Remote, Kind::All, namespace, query.metadata())
}

/// The answer to [`request`], as a shell gathers it.
#[derive(Default)]
pub struct Gathering {
    lists: Vec<Value>,
    gaps: Vec<String>,
}

impl Gathering {
    /// The kinds in one discovery document that must be listed.
    pub fn discover(&mut self, document: &Value) -> Vec<Kind> {
        if document["kind"] != "APIGroupDiscoveryList" || document["items"].items().is_empty() {
            self.miss("discovery", "it is not an aggregated document");
        }
        let mut found = BTreeMap::new();
        for entry in document["items"].items() {
            let group = name_of(entry);
            // The preferred version comes first, and a kind may be only in another.
            for served in entry["versions"].items() {
                let version = served["version"].text();
                if served["freshness"] == "Stale" {
                    self.miss(&format!("{group}/{version}"), "its discovery has failed");
                    continue;
                }
                for one in served["resources"].items().iter().filter(|one| is_lost_with_namespace(one)) {
                    let (resource, kind) = (one["resource"].text(), one["responseKind"]["kind"].text());
                    if is_name(resource) && is_name(version) && (group.is_empty() || is_name(group)) {
                        found.entry((group, resource)).or_insert((version, kind));
                    } else {
                        self.miss(resource, "its name is not valid");
                    }
                }
            }
        }
        let all = found.into_iter().filter(|(name, _)| !matches!(name, ("" | "events.k8s.io", "events")));
        all.map(|((group, resource), (version, kind))| {
            let [group, version, resource, kind] = [group, version, resource, kind].map(String::from);
            Resource { group, version, resource, kind }.into_kind()
        })
        .collect()
    }

    pub fn add(&mut self, kind: Kind, items: Value) {
        let ((group, resource, name), version) = (kind.names(), kind.api_version());
        let version = version.rsplit('/').next();
        let of = json!({"group": group, "version": version, "resource": resource, "kind": name});
        self.lists.push(json!({"of": of, "items": items}));
    }

    pub fn miss(&mut self, what: &str, why: &str) {
        self.gaps.push(format!("{what} ({why})"));
    }

    pub fn answer(self, namespace: &str) -> Value {
        json!({"namespace": namespace, "lists": self.lists, "gaps": self.gaps})
    }
}

/// What cannot be deleted is computed, as usage figures are.
fn is_lost_with_namespace(resource: &Value) -> bool {
    let mut verbs = resource["verbs"].items().iter();
    resource["scope"] != "Cluster" && verbs.any(|verb| verb == "delete" || verb == "deletecollection")
}

pub struct Inventory<'a> {
    pub namespace: &'a str,
    kinds: Vec<Kind>,
    objects: Vec<(Kind, &'a Value)>,
    gaps: Vec<&'a str>,
}

impl<'a> Inventory<'a> {
    pub fn read(answer: &'a Value) -> Self {
        let mut gaps: Vec<&str> = answer["gaps"].items().iter().map(Json::text).collect();
        let (mut kinds, mut objects) = (Vec::new(), Vec::new());
        for list in answer["lists"].items() {
            let is_it = |kind: &Kind| {
                list["of"]["group"] == kind.names().0 && list["of"]["resource"] == kind.resource()
            };
            let known = KNOWN.into_iter().chain(Reflection::usual()).find(is_it);
            match known.or_else(|| Some(Resource::deserialize(&list["of"]).ok()?.into_kind())) {
                Some(kind) => {
                    kinds.push(kind);
                    objects.extend(list["items"].items().iter().map(|item| (kind, item)));
                }
                None => gaps.push("a kind with no name"),
            }
        }
        if kinds.is_empty() && gaps.is_empty() {
            gaps.push("any kind");
        }
        Self { namespace: answer["namespace"].text(), kinds, objects, gaps }
    }

    fn objects(&self) -> impl Iterator<Item = (Kind, &'a Value)> {
        self.objects.iter().copied()
    }

    /// For a plan, which looks ahead to when these will have been deleted.
    pub fn overlook(&mut self, is_going: impl Fn(Kind, &Value) -> bool) {
        self.objects.retain(|(kind, object)| !is_going(*kind, object));
    }

    pub fn holds(&self, kind: Kind) -> bool {
        self.objects().any(|(held, _)| held == kind)
    }

    /// The copies of the kinds that `--reflect` names, or once did.
    pub fn listed_copies(&self, config: &Config) -> Vec<(Kind, &'a Value)> {
        let is_listed = |kind| matches!(kind, Kind::Listed(_) | Kind::ServiceAccount);
        self.objects().filter(|(kind, object)| is_listed(*kind) && is_marked(config, *kind, object)).collect()
    }

    /// What could not be listed, in words.
    pub fn unknown(&self) -> Option<String> {
        some_of(self.gaps.iter().map(|gap| (*gap).into()), 1)
    }

    /// What would still be here once our twins and copies had gone, in words.
    pub fn remainder(&self, config: &Config) -> Option<String> {
        let uid = |object: &'a Value| object["metadata"]["uid"].text();
        let mut staying: Vec<_> = self.objects().collect();
        staying
            .retain(|(kind, object)| !is_ours(config, *kind, object) && !is_built_in(config, *kind, object));
        loop {
            let owners: BTreeSet<&str> = staying.iter().map(|(_, object)| uid(object)).collect();
            let before = staying.len();
            staying.retain(|(kind, object)| *kind == Kind::Claim || !self.is_garbage(object, &owners));
            if staying.len() == before {
                break;
            }
        }
        let named = |(kind, object): &(Kind, &Value)| format!("{} {}", kind.name(), name_of(object));
        some_of(staying.iter().map(named), MOST_NAMED)
    }

    /// Whether Kubernetes collects it anyway, since all its owners are of this namespace and none is staying.
    fn is_garbage(&self, object: &Value, staying: &BTreeSet<&str>) -> bool {
        let is_going = |owner: &Value| {
            let group = owner["apiVersion"].text().split_once('/').map_or("", |(group, _)| group);
            self.kinds.iter().any(|kind| kind.names().0 == group && owner["kind"] == kind.name())
                && !staying.contains(owner["uid"].text())
        };
        let owners = object["metadata"]["ownerReferences"].items();
        !owners.is_empty() && owners.iter().all(is_going)
    }

    /// Why the namespace must stay.
    pub fn objection(&self, config: &Config) -> Option<String> {
        let has_twin =
            self.objects().any(|(kind, object)| kind == Kind::Pod && Owner::read(object).is_some());
        let held = self.remainder(config).or(has_twin.then(|| "a twin".into()));
        held.map(|held| format!("it holds {held}")).or(self.unknown().map(|gap| format!("it may hold {gap}")))
    }
}

/// A twin, a copy, or a part of the chart. A claim is data, whoever made it.
pub fn is_ours(config: &Config, kind: Kind, object: &Value) -> bool {
    kind != Kind::Claim
        && (is_marked(config, kind, object)
            || object["metadata"]["labels"][marks::PEERING] == config.suffix())
}

fn is_marked(config: &Config, kind: Kind, object: &Value) -> bool {
    // A controller may pass a copy's marks on to what it makes, under another name.
    let is_named = |owner: &Owner| {
        !matches!(kind, Kind::Listed(_)) || object["metadata"]["name"] == *owner.remote_name(&owner.home.name)
    };
    Owner::read(object).is_some_and(|owner| owner.is(config) && is_named(&owner))
}

/// What Kubernetes puts in every namespace, or beside a Service of ours.
fn is_built_in(config: &Config, kind: Kind, object: &Value) -> bool {
    let (name, labels) = (&object["metadata"]["name"], &object["metadata"]["labels"]);
    match (kind.names().0, kind.resource()) {
        ("", "serviceaccounts") => name == "default",
        ("", "configmaps") => name == "kube-root-ca.crt",
        ("", "endpoints") | ("discovery.k8s.io", "endpointslices") => {
            labels[marks::HOME] == *config.home_id && labels[marks::NODE] == *config.node
        }
        _ => false,
    }
}

/// The first few, and how many more there are.
pub fn some_of(mut all: impl Iterator<Item = String>, most: usize) -> Option<String> {
    let first = all.by_ref().take(most).collect::<Vec<_>>().join(", ");
    match all.count() {
        0 => Some(first).filter(|first| !first.is_empty()),
        more => Some(format!("{first}, and {more} more")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Key;

    fn document(versions: Value) -> Value {
        json!({"kind": "APIGroupDiscoveryList", "items": [{"metadata": {"name": "a.io"}, "versions": versions}]})
    }

    fn served(resource: &str, kind: &str, verb: &str) -> Value {
        json!({"resource": resource, "responseKind": {"kind": kind}, "scope": "Namespaced", "verbs": [verb]})
    }

    fn objection(document: &Value, widgets: Value) -> Option<String> {
        let mut gathering = Gathering::default();
        for kind in gathering.discover(document) {
            gathering.add(kind, widgets.clone());
        }
        Inventory::read(&gathering.answer("shop")).objection(&Config::new("edge", "home"))
    }

    #[test]
    fn every_kind_that_would_be_deleted_is_listed_once() {
        let (widgets, usage) = (served("widgets", "Widget", "delete"), served("usage", "Usage", "list"));
        let kinds = Gathering::default().discover(&document(json!([
            {"version": "v2", "resources": [widgets, usage]},
            {"version": "v1", "resources": [widgets, served("gadgets", "Gadget", "delete")]},
        ])));
        let names: Vec<_> =
            kinds.iter().map(|kind| format!("{} {}", kind.api_version(), kind.name())).collect();
        assert_eq!(names, ["a.io/v1 Gadget", "a.io/v2 Widget"]);
    }

    #[test]
    fn failed_discovery_is_no_empty_namespace() {
        let current = json!({"version": "v1", "resources": [served("widgets", "Widget", "delete")]});
        assert_eq!(objection(&document(json!([current])), json!([])), None);
        for failed in [
            document(json!([current, {"version": "v2", "freshness": "Stale"}])),
            document(json!([current, {"version": "v2", "resources": [served("../x", "X", "delete")]}])),
            json!({"kind": "APIGroupList", "groups": []}),
        ] {
            assert!(
                objection(&failed, json!([])).is_some_and(|why| why.starts_with("it may hold")),
                "{failed}"
            );
        }
        assert!(Inventory::read(&Value::Null).objection(&Config::new("edge", "home")).is_some());
    }

    #[test]
    fn only_copies_and_what_goes_with_them_may_be_left() {
        let widgets =
            document(json!([{"version": "v1", "resources": [served("widgets", "Widget", "delete")]}]));
        let marked = |node: &str, name: &str| {
            let mut metadata = Owner::marks(&Config::new(node, "home"), &Key::new("shop", "copy"));
            metadata.set("name", name);
            metadata.set("uid", name);
            json!({"metadata": metadata})
        };
        let owned = |name: &str, kind: &str, owner: &str| {
            let owner = json!({"apiVersion": "a.io/v1", "kind": kind, "uid": owner});
            json!({"metadata": {"name": name, "uid": name, "ownerReferences": [owner]}})
        };
        let family = json!([marked("edge", "copy"), owned("b", "Widget", "a"), owned("a", "Widget", "copy")]);
        assert_eq!(objection(&widgets, family), None);
        for (held, named) in [
            (json!([marked("other", "copy"), owned("a", "Widget", "copy")]), "Widget copy, Widget a"),
            (json!([marked("edge", "backup")]), "Widget backup"),
            (json!([owned("a", "ClusterWidget", "elsewhere")]), "Widget a"),
        ] {
            assert_eq!(objection(&widgets, held), Some(format!("it holds {named}")));
        }
    }
}
