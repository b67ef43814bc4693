//! `holdfast offload` and `unoffload`: a namespace's OffloadPolicy.

use serde_json::{Value, json};

use super::checkup::{Grade, health};
use super::plan::{Go, Seen, Step, merge, require, wait, write};
use crate::admission::steering;
use crate::api::Side::{Home, Remote};
use crate::api::{Failure, Json, Key, Kind, Query, Request, annotation, marks, merge_diff, name_of};
use crate::config::Config;
use crate::model::{HOME, OffloadPolicy, Owner, Whereabouts, liqo};
use crate::naming::how_to_peer;
use crate::naming::installed::POD_SECURITY;
use crate::naming::is_virtual;
use crate::proof::Proof;

/// Those with these names, or with none given, all.
fn virtual_nodes<'a>(seen: &'a Seen, names: &[String]) -> Go<Vec<&'a Value>> {
    let labelled = seen.list(Home, Kind::Node, Query::default().with_label(marks::NODE))?;
    let is_named = |node: &Value| names.is_empty() || names.iter().any(|name| name == name_of(node));
    let nodes: Vec<_> = labelled.iter().filter(|node| is_virtual(node) && is_named(node)).collect();
    match names.iter().find(|name| !nodes.iter().any(|node| name_of(node) == *name)) {
        Some(name) => {
            Err(Step::Refuse(format!("home has no holdfast node named {name}; `holdfast status` lists them")))
        }
        None => Ok(nodes),
    }
}

fn namespace<'a>(seen: &'a Seen, name: &str) -> Go<&'a Value> {
    let found = seen.get(Home, Kind::Namespace, &Key::global(name))?;
    require(!found.is_null(), || {
        format!("home has no namespace {name}; `kubectl create namespace {name}` makes it")
    })?;
    Ok(found)
}

fn steering_labels(namespace: &Value) -> impl Iterator<Item = (&String, &Value)> {
    namespace["metadata"]["labels"].entries().filter(|(key, _)| key.starts_with(marks::STEERED))
}

pub struct Offloading {
    pub namespace: String,
    /// The fields of the spec that the operator has given. The others stay as they were.
    pub given: Value,
    /// The fields to remove.
    pub cleared: Vec<&'static str>,
    pub nodes: Vec<String>,
    /// Whether the remote's owner lets the agent use the remote namespace that is given.
    pub lends: bool,
}

impl Offloading {
    fn key(&self) -> Key {
        Key::new(&*self.namespace, OffloadPolicy::NAME)
    }

    fn spec(&self, earlier: &Value) -> Value {
        let mut spec = if earlier.is_null() { json!({"pods": "Remote"}) } else { earlier.clone() };
        self.cleared.iter().for_each(|field| drop(spec.remove(field)));
        // Either of these two outranks what an earlier run has left of the other.
        if Whereabouts::of(&spec["order"])
            .is_some_and(|it| self.given["pods"].as_str().is_some_and(|pods| pods != <&str>::from(it)))
        {
            spec.remove("order");
        }
        self.given.entries().filter(|(_, value)| !value.is_null()).for_each(|(field, value)| {
            match field.as_str() {
                "waitForRoom" | "limits" => {
                    value.entries().for_each(|(place, value)| spec.slot(field).set(place, value.clone()))
                }
                _ => spec.set(field, value.clone()),
            }
        });
        if let Some(pods) = Whereabouts::of(&spec["order"]).or(OffloadPolicy::read(&json!({"spec": earlier}))
            .map(|it| it.pods)
            .filter(|_| spec["pods"].is_null()))
        {
            spec.set("pods", <&str>::from(pods));
        }
        spec
    }

    pub fn create(&self) -> Request {
        let policy = json!({"metadata": {"namespace": self.namespace}, "spec": self.spec(&Value::Null)});
        Request::create(Home, Kind::OffloadPolicy, &self.key(), policy)
    }

    /// Gives the spec that is then stored.
    pub fn store(&self, seen: &Seen) -> Go<Value> {
        namespace(seen, &self.namespace)?;
        let places = self.given["order"].items().iter().map(Json::text);
        let keyed = ["waitForRoom", "limits"].into_iter().flat_map(|field| self.given[field].entries());
        let named = places.chain(keyed.map(|(place, _)| &**place)).filter(|place| *place != HOME);
        virtual_nodes(seen, &named.map(Into::into).collect::<Vec<_>>())?;
        let nodes = virtual_nodes(seen, &self.nodes)?;
        require(!nodes.is_empty(), || {
            format!("home has no virtual node; {} makes one", how_to_peer("NODE"))
        })?;
        let read = Request::get(Home, Kind::OffloadPolicy, &self.key());
        require(!seen.outcome(&read)?.as_ref().is_err_and(Failure::is_unserved), || {
            format!("home does not define OffloadPolicy; {} installs it", how_to_peer("NODE"))
        })?;
        let earlier = seen.read(read)?;
        let spec = self.spec(&earlier["spec"]);
        takers(seen, &spec)?;
        let is_home_first =
            spec["pods"] == "Both" && spec["order"][0].as_str().is_none_or(|first| first == HOME);
        require(self.given["driftBack"].is_null() || is_home_first, || {
            "replicas drift back only if home is the first of several places; pass an --order that starts with home".into()
        })?;
        if self.lends {
            self.lend(seen, &nodes)?;
        }
        let patch = |change| merge(Home, Kind::OffloadPolicy, earlier, json!({"spec": change}));
        seen.write_once(if earlier.is_null() {
            Some(self.create())
        } else {
            merge_diff(&earlier["spec"], &spec).map(patch)
        })?;
        Ok(spec)
    }

    /// Marks a namespace of the remote's own as the place of this one.
    fn lend(&self, seen: &Seen, nodes: &[&Value]) -> Go {
        let (name, remote_id) = (self.given["remoteNamespace"].text(), seen.id(Remote, "")?);
        let there: Vec<_> =
            nodes.iter().filter(|node| annotation(node, marks::REMOTE_ID) == remote_id).collect();
        let [node] = there[..] else {
            return Err(Step::Refuse(format!(
                "{} virtual nodes lead to that remote; check --remote-kubeconfig, and name one with --nodes",
                there.len()
            )));
        };
        let (config, key) = (Config::new(name_of(node), seen.id(Home, "")?), Key::global(name));
        let place = seen.get(Remote, Kind::Namespace, &key)?;
        write("", place.is_null().then(|| Request::create(Remote, Kind::Namespace, &key, json!({}))))?;
        if let Some(owner) = Owner::read(place) {
            return require(owner.is(&config) && *owner.home.namespace == self.namespace, || {
                format!(
                    "remote namespace {name} is in use for namespace {} of node {}; choose another",
                    owner.home.namespace, owner.node
                )
            });
        }
        let level = place["metadata"]["labels"][POD_SECURITY].as_str().unwrap_or("baseline");
        let mut metadata = Owner::marks(&config, &Key::new(&*self.namespace, ""));
        metadata.slot("annotations").set(marks::LENT, "true");
        metadata.slot("labels").set(POD_SECURITY, level);
        write(
            &format!(
                "letting the agent read and write all of remote namespace {name}, whose Pod Security level is {level}"
            ),
            [merge(Remote, Kind::Namespace, place, json!({"metadata": metadata}))],
        )
    }

    /// Ends once new pods follow the policy.
    pub fn await_effect(&self, seen: &Seen, spec: &Value) -> Go {
        let stored = seen.get(Home, Kind::OffloadPolicy, &self.key())?;
        let dropped = ["order", "waitForRoom", "limits", "driftBack"]
            .into_iter()
            .find(|field| !spec[field].is_null() && stored["spec"][field].is_null());
        require(dropped.is_none(), || {
            format!(
                "home's definition of OffloadPolicy has no {}; run {} to update it",
                dropped.unwrap_or_default(),
                how_to_peer("NODE")
            )
        })?;
        let (namespace, nodes) = (namespace(seen, &self.namespace)?, takers(seen, spec)?);
        let pods = spec["pods"].text().to_lowercase();
        if pods == "local" {
            return wait(steering_labels(namespace).next().map(|_| "an agent to take the policy up".into()));
        }
        let has_it =
            |node: &&Value| namespace["metadata"]["labels"][steering::label_key(name_of(node))] == pods;
        wait(
            (!nodes.iter().any(has_it))
                .then(|| "the agent of one of those nodes to take the policy up".into()),
        )?;
        let probe = steering::probe(&self.namespace, &OffloadPolicy::read(stored).unwrap_or_default());
        let is_steered = match seen.outcome(&probe.rehearsed(None))? {
            // An agent of an earlier release gates nothing.
            Ok(pod) => [("schedulingGates", "name", marks::PLACING), ("tolerations", "key", marks::NODE)]
                .iter()
                .any(|(list, field, ours)| !pod["spec"][list].item(field, ours).is_null()),
            // A quota or another policy may refuse the probe, which says nothing of ours.
            Err(_) => true,
        };
        wait((!is_steered).then(|| "the API server to reach the agent's webhook".into()))
    }
}

/// The virtual Nodes that the policy steers to. With none, its pods would never be scheduled there.
fn takers<'a>(seen: &'a Seen, spec: &Value) -> Go<Vec<&'a Value>> {
    let Some(policy) = OffloadPolicy::read(&json!({"spec": spec})).filter(|it| it.pods != Whereabouts::Local)
    else {
        return Ok(Vec::new());
    };
    let mut nodes = virtual_nodes(seen, &[])?;
    nodes.retain(|node| policy.admits(node));
    require(!nodes.is_empty(), || {
        let asked = ["order", "nodes", "nodeSelector"].into_iter().filter(|field| !spec[field].is_null());
        format!(
            "no virtual node matches {}, so no pod could go there; see `kubectl get nodes -l {} --show-labels`, and the chart's nodeLabels",
            asked.map(|field| format!("{field} {}", spec[field])).collect::<Vec<_>>().join(" and "),
            marks::NODE
        )
    })?;
    Ok(nodes)
}

/// Why each of the policy's Nodes takes no new pod. Empty if one of them does.
pub fn faults(seen: &Seen, spec: &Value) -> Go<Vec<String>> {
    let mut faults = Vec::new();
    for node in takers(seen, spec)? {
        let mut check = health::scheduling(node, &[]);
        if check.result != Grade::Ok {
            check =
                health::scheduling(node, seen.list(Home, Kind::Pod, Query::on_node(&name_of(node).into()))?);
        }
        if check.result == Grade::Ok {
            return Ok(Vec::new());
        }
        faults.push(format!("{}: {}; {}", name_of(node), check.detail, check.remedy));
    }
    Ok(faults)
}

/// Removes the namespace's policy, on which no pod depends. Tells whether Liqo's is there, and steers it still.
pub fn withdraw(seen: &Seen, name: &str) -> Go<bool> {
    let found = namespace(seen, name)?;
    let policy = seen.get(Home, Kind::OffloadPolicy, &Key::new(name, OffloadPolicy::NAME))?;
    seen.write_once(Proof::unoffloaded(name, policy).map(|proof| proof.delete(None)))?;
    let liqos = Request::get(Home, Kind::NamespaceOffloading, &Key::new(name, liqo::POLICY_NAME));
    if seen.outcome(&liqos)?.is_ok() {
        return Ok(true);
    }
    // An agent would do this too, but with none running the namespace would keep pods off home's nodes for ever.
    let labels: Value = steering_labels(found).map(|(key, _)| (key.clone(), Value::Null)).collect();
    let patch = merge(Home, Kind::Namespace, found, json!({"metadata": {"labels": labels}}));
    seen.write_once(steering_labels(found).next().map(|_| patch)).map(|()| false)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Verb;
    use crate::naming::provider_id;

    /// Whether `offload --order edge,home` ends while the webhook gates these pods.
    fn has_effect(gates: fn(&Value) -> bool) -> bool {
        let (given, cleared, nodes, lends) = Default::default();
        let order = Offloading { namespace: "shop".into(), given, cleared, nodes, lends };
        let (spec, mut seen) = (json!({"pods": "Both", "order": ["edge", HOME]}), Seen::default());
        loop {
            let request = match order.await_effect(&seen, &spec) {
                Err(Step::Read(request)) => request,
                ended => return ended.is_ok(),
            };
            let answer = match (request.kind, &request.verb) {
                (Kind::OffloadPolicy, _) => json!({"spec": spec}),
                (Kind::Namespace, _) => {
                    json!({"metadata": {"labels": {steering::label_key("edge"): "both"}}})
                }
                (Kind::Node, _) => {
                    let metadata = json!({"name": "edge", "labels": {marks::NODE: "edge"}});
                    json!({"items": [{"metadata": metadata, "spec": {"providerID": provider_id("edge")}}]})
                }
                (_, Verb::Rehearse(pod, _)) if gates(pod) => {
                    json!({"spec": {"schedulingGates": [{"name": marks::PLACING}]}})
                }
                _ => json!({}),
            };
            seen.add(&request, Ok(answer.into()), None);
        }
    }

    #[test]
    fn a_new_order_is_awaited_while_the_webhook_has_the_earlier_one() {
        assert!(has_effect(|_| true));
        assert!(!has_effect(|pod| pod["metadata"]["labels"][marks::GANG].is_string()));
    }
}
