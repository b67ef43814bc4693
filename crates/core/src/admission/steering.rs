//! Steers the new pods of a namespace that has a policy. A running pod is never touched.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::data;
use super::order::in_force;
pub use super::order::label_key;
use crate::api::{Json, Key, Kind, Meta, Patch, Request, Side, marks};
use crate::engine::{Flow, Turn};
use crate::model::{
    Gang, HomeNamespace, OffloadPolicy, Sibling, Size, Unbound, Whereabouts, World, is_exempt,
};
use crate::spec::{REQUIRED, tolerations, wants_virtual};

const MOST_TRUSTED: usize = 12;
const MOST_EXEMPT: usize = 256;

/// Whether a new pod must be kept from the scheduler, because it is of a gang or may be.
fn may_be_of_gang(world: &World, namespace: &Arc<str>, pod: &Value) -> bool {
    Gang::of(namespace, pod).is_some_and(|(gang, size)| match (size, world.home.jobs_of(&gang)) {
        (Size::OfJobs, Ok(jobs)) => jobs.iter().map(|job| job.width).sum::<usize>() != 1 || gang.spans_jobs(),
        _ => true,
    })
}

/// Keeps a namespace's label in step with its policy.
pub(crate) fn label(world: &World, turn: &mut Turn, name: &Arc<str>) -> Flow {
    let namespace = world.home.namespaces.get(&Key::global(name.clone())).known()?;
    let Some(namespace) = namespace.filter(|_| world.config.policies) else { return Ok(()) };
    let wanted = in_force(world, name)?
        .map(|policy| if policy.pods == Whereabouts::Remote { "remote" } else { "both" });
    let key = label_key(&world.config.node);
    if namespace.labels.unpack()[&key].as_str() == wanted {
        return Ok(());
    }
    let patch = json!({"metadata": {"labels": {key: wanted}}});
    turn.write(Request::patch(Side::Home, Kind::Namespace, &namespace.meta, Patch::Merge, patch), None)
}

/// Tells the chart's admission policy to let the scheduler bind such a pod at home. A Binding does not show its pod.
pub(super) fn exempt(world: &World, turn: &mut Turn, pod: &Unbound) -> Flow {
    let (key, Some(entry)) = (Key::global(pod.pod.meta.key.namespace.clone()), pod.exempt.as_deref()) else {
        return Ok(());
    };
    let is_closed = |namespace: &&Arc<HomeNamespace>| {
        namespace.labels.unpack()[label_key(&world.config.node)] == "remote"
    };
    let Some(namespace) = world.home.namespaces.get(&key).known()?.filter(is_closed) else { return Ok(()) };
    let mut entries: Vec<&str> = namespace.at_home.split_terminator(',').collect();
    if entries.contains(&entry) {
        return Ok(());
    }
    entries.insert(0, entry);
    entries.truncate(MOST_EXEMPT);
    turn.attempt(
        Request::annotate(Side::Home, Kind::Namespace, &namespace.meta, marks::AT_HOME, entries.join(",")),
        None,
    )
}

/// The answer to an AdmissionReview. It never denies: the chart's admission policy keeps a pod of a
/// remote-only namespace that no agent has steered off home's nodes, so any one agent that is up will do.
pub(crate) fn admit(world: &World, review: &Value) -> Value {
    let request = &review["request"];
    let (namespace, pod) = (request["namespace"].text().into(), &request["object"]);
    if request["kind"]["kind"] == Kind::Claim.name() {
        return answer(review, Ok(data::redirect(world, &namespace, pod).into_iter().collect()));
    }
    let mut spec = pod["spec"].clone();
    if pod["spec"]["nodeName"].text().is_empty()
        && !is_exempt(pod)
        && world.config.namespaces.allows(request["namespace"].text())
    {
        match in_force(world, &namespace) {
            Ok(Some(policy)) => {
                if may_be_of_gang(world, &namespace, pod) || policy.gates_every_pod() {
                    hold(&mut spec);
                } else if policy.pods == Whereabouts::Remote && policy.order.is_empty()
                    // Home's scheduler would look for its devices at home.
                    && spec["resourceClaims"].items().is_empty() && data::suits_scheduler(world, &namespace, &spec)
                {
                    tolerate(&mut spec);
                }
                // The agents go by the policy as it is when they place a pod. The scheduler knows only the pod.
                match tolerations::open_virtual_nodes(&spec["tolerations"]) {
                    true => steer(policy, &abstainers(world, &namespace, policy), &mut spec),
                    false => steer(
                        &OffloadPolicy { pods: policy.pods, ..OffloadPolicy::default() },
                        &[],
                        &mut spec,
                    ),
                }
            }
            _ if world.home.liqo.tolerates_virtual_nodes(&spec) => tolerate(&mut spec),
            _ => {}
        }
    }
    let changed = ["affinity", "schedulingGates", "tolerations"]
        .into_iter()
        .filter(|field| spec[field] != pod["spec"][field]);
    let patch: Vec<Value> = changed
        .map(|field| json!({"op": "add", "path": format!("/spec/{field}"), "value": spec[field]}))
        .collect();
    answer(review, Ok(patch))
}

/// Lets the object in with this patch, or refuses it with these words.
pub(crate) fn answer(review: &Value, verdict: Result<Vec<Value>, String>) -> Value {
    let mut response = json!({"uid": review["request"]["uid"], "allowed": verdict.is_ok()});
    match verdict {
        Ok(patch) if patch.is_empty() => {}
        Ok(patch) => {
            response.set("patchType", "JSONPatch");
            response.set("patch", STANDARD.encode(Value::from(patch).to_string()));
        }
        Err(why) => response.set("status", json!({"message": why})),
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

/// A pod to rehearse a create with, which the strictest Pod Security level lets through, and this policy gates.
/// Every policy gates a gang's pods, so one of those would not tell a webhook that has an earlier order.
pub fn probe(namespace: &str, policy: &OffloadPolicy) -> Request {
    let labels = if policy.gates_every_pod() { json!({}) } else { json!({marks::GANG: "probe"}) };
    let security = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let pod = json!({
        "metadata": {"generateName": "holdfast-probe-", "labels": labels},
        "spec": {"containers": [{"name": "probe", "image": "probe", "securityContext": security}]},
    });
    Request::create(Side::Home, Kind::Pod, &Key::new(namespace, ""), pod)
}

/// The names under which the API server calls a webhook configuration's servers.
pub fn server_names(configuration: &Value) -> Vec<String> {
    let names = configuration["webhooks"].items().iter().filter_map(|webhook| {
        let (service, url) = (&webhook["clientConfig"]["service"], webhook["clientConfig"]["url"].as_str());
        match url {
            Some(url) => crate::config::flags::server(url.split('/').nth(2)?).ok().map(|(host, _)| host),
            None => Some(format!("{}.{}.svc", service["name"].as_str()?, service["namespace"].as_str()?)),
        }
    });
    names.collect::<BTreeSet<_>>().into_iter().collect()
}

/// The write that makes the API server trust one more replica's own certificate, unless it does already.
/// No key is stored anywhere. A live replica whose certificate is pushed out adds it again.
pub fn trust(configuration: &Value, certificate: &str) -> Option<Request> {
    let lacking = configuration["webhooks"].items().iter().filter_map(|webhook| {
        let bundle = STANDARD.decode(webhook["clientConfig"]["caBundle"].text()).unwrap_or_default();
        let bundle = String::from_utf8_lossy(&bundle);
        let earlier: Vec<&str> = bundle.split_inclusive("-----END CERTIFICATE-----\n").collect();
        let kept = earlier[earlier.len().saturating_sub(MOST_TRUSTED - 1)..].concat();
        (!bundle.contains(certificate)).then(|| json!({"name": webhook["name"], "clientConfig": {"caBundle": STANDARD.encode(kept + certificate)}}))
    });
    let webhooks: Vec<Value> = lacking.collect();
    let meta = Meta::read(configuration);
    (!webhooks.is_empty()).then(|| {
        Request::patch(Side::Home, Kind::Webhook, &meta, Patch::Strategic, json!({"webhooks": webhooks}))
    })
}

/// Keeps the pod from home's scheduler until an agent lets it go.
fn hold(spec: &mut Value) {
    if spec["schedulingGates"].item("name", marks::PLACING).is_null() {
        spec.append("schedulingGates", [json!({"name": marks::PLACING})]);
    }
}

fn tolerate(spec: &mut Value) {
    if spec["tolerations"].item("key", marks::NODE).is_null() {
        spec.append("tolerations", [tolerations::of_virtual_nodes()]);
    }
}

/// The other virtual nodes that have not taken the namespace's policy up, and so might refuse its pods. Also those
/// that lack the labels which it selects, since a remote could put those on a pool.
fn abstainers(world: &World, namespace: &Arc<str>, policy: &OffloadPolicy) -> Vec<Arc<str>> {
    let namespace = world.home.namespaces.last_known(&Key::global(namespace.clone()));
    let Some(labels) = namespace.map(|namespace| namespace.labels.unpack()) else { return Vec::new() };
    let terms = policy.terms.unpack();
    let mut rules = terms.items().iter().flat_map(|term| term["matchExpressions"].items());
    let goes_by_labels = rules.any(|rule| rule["key"] != marks::NODE);
    let abstains = |node: &&Arc<Sibling>| {
        let name = &node.meta.key.name;
        (*name != world.config.node && labels[label_key(name)].is_null())
            || (goes_by_labels && !policy.selects(&node.labels.unpack()))
    };
    world.home.siblings.values().filter(abstains).map(|node| node.meta.key.name.clone()).collect()
}

/// Doing this twice changes nothing more, since every agent of a home does it.
fn steer(policy: &OffloadPolicy, abstainers: &[Arc<str>], spec: &mut Value) {
    let mut allowed = policy.terms.unpack().items().to_vec();
    if allowed.is_empty() && abstainers.is_empty() && policy.pods == Whereabouts::Both {
        return;
    }
    allowed.resize(allowed.len().max(1), json!({}));
    for term in allowed.iter_mut().filter(|term| !wants_virtual(term)) {
        term.append("matchExpressions", [json!({"key": marks::NODE, "operator": "Exists"})]);
    }
    for term in allowed.iter_mut().filter(|_| !abstainers.is_empty()) {
        term.append(
            "matchExpressions",
            [json!({"key": marks::NODE, "operator": "NotIn", "values": abstainers})],
        );
    }
    if policy.pods == Whereabouts::Both {
        allowed.push(json!({"matchExpressions": [{"key": marks::NODE, "operator": "DoesNotExist"}]}));
    }
    let required = spec.slot("affinity").slot("nodeAffinity").slot(REQUIRED);
    let mut own = required["nodeSelectorTerms"].items().to_vec();
    own.resize(own.len().max(1), json!({}));
    // Terms are alternatives, so each of the pod's own is joined with each that is allowed.
    let joined = own.iter().flat_map(|own| {
        let joined: Vec<Value> = allowed.iter().map(|allowed| join(own, allowed)).collect();
        if joined.contains(own) { vec![own.clone()] } else { joined }
    });
    required.set("nodeSelectorTerms", joined.collect::<Value>());
}

fn join(own: &Value, allowed: &Value) -> Value {
    let mut term = own.clone();
    for list in ["matchExpressions", "matchFields"] {
        let new = allowed[list].items().iter().filter(|rule| !own[list].items().contains(rule));
        term.append(list, new.cloned());
    }
    term
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::selects;
    use crate::spec::pinned_to;

    fn steered(policy: Value, mut spec: Value) -> Value {
        let policy = OffloadPolicy::read(&json!({"spec": policy})).unwrap();
        steer(&policy, &[], &mut spec);
        let mut again = spec.clone();
        steer(&policy, &[], &mut again);
        assert_eq!(again, spec);
        spec
    }

    /// Whether it may go to a real node, to the virtual node `a` and to `b`, all in zone 1, and to `a` in zone 2.
    fn takers(spec: &Value) -> [bool; 4] {
        let nodes = [(None, "1"), (Some("a"), "1"), (Some("b"), "1"), (Some("a"), "2")];
        let terms = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"].items();
        nodes.map(|(node, zone)| {
            terms.is_empty()
                || terms.iter().any(|term| selects(term, &json!({marks::NODE: node, "zone": zone})))
        })
    }

    #[test]
    fn the_bundle_keeps_the_latest_certificates() {
        let pem = |number: usize| format!("{number:03}-----END CERTIFICATE-----\n");
        let mut configuration = json!({"webhooks": [{"name": "a"}]});
        for number in 0..20 {
            let crate::api::Verb::Patch(_, patch) = trust(&configuration, &pem(number)).unwrap().verb else {
                panic!()
            };
            configuration = patch;
        }
        let trusted: Vec<usize> =
            (0..20).filter(|number| trust(&configuration, &pem(*number)).is_none()).collect();
        assert_eq!(trusted, (8..20).collect::<Vec<_>>());
    }

    #[test]
    fn a_policy_narrows_what_the_pod_itself_allows() {
        let term = json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": ["1"]}]});
        let zoned = json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}});
        for (policy, spec, expected) in [
            (json!({"pods": "Remote"}), json!({}), [false, true, true, true]),
            (json!({"pods": "Both"}), json!({}), [true; 4]),
            (json!({"pods": "Remote", "nodes": ["a"]}), zoned.clone(), [false, true, false, false]),
            (json!({"pods": "Both", "nodes": ["a"]}), zoned, [true, true, false, false]),
            (json!({"pods": "Both", "nodeSelector": {"zone": "2"}}), json!({}), [true, false, false, true]),
        ] {
            let spec = steered(policy.clone(), spec);
            assert_eq!(takers(&spec), expected, "{policy}");
            assert_eq!(pinned_to(&spec).is_some(), !expected[0], "{policy}");
        }
    }
}
