//! What the modes have in common at their end: removing what was installed, and the Node.

use serde_json::{Value, json};

use super::parts::{delete, installed};
use super::scene::{Pod, Scene};
use super::{Preview, network};
use crate::admission::steering;
use crate::api::{Json, Kind, Query, Request, Side, is_terminating, label, marks, name_of};
use crate::model::{Mode, Template, Twin};
use crate::naming::installed;
use crate::naming::installed::{COMPONENT, remote_name};
use crate::ops::peering::shared;
use crate::ops::plan::{Go, Step, merge, write};
use crate::proof::{Proof, Word};

/// In the order of removal. Permissions go before the policy that bounds them.
const INSTALLED: [&[Kind]; 3] = [
    &[
        Kind::Webhook,
        Kind::Deployment,
        Kind::Service,
        Kind::PodDisruptionBudget,
        Kind::ConfigMap,
        Kind::PodMonitor,
        Kind::AlertRules,
    ],
    &[
        Kind::Secret,
        Kind::ServiceAccount,
        Kind::RoleBinding,
        Kind::ClusterRoleBinding,
        Kind::Role,
        Kind::ClusterRole,
    ],
    &[Kind::ValidatingWebhook, Kind::AdmissionBinding, Kind::AdmissionPolicy],
];

pub fn is_installed(scene: &Scene) -> Go<bool> {
    Ok(!installed(scene, Side::Home, Kind::ClusterRole)?.is_empty())
}

/// The shared agent is no peering's to remove.
pub fn plan_shared_agent(scene: &Scene, plan: &mut Preview) -> Go {
    if let [last] = scene.list(Side::Home, Kind::ConfigMap, shared::agents().metadata())?
        && *label(last, marks::PEERING) == *scene.config.node
        && scene.order.mode != Mode::Keep
    {
        let namespace = last["metadata"]["namespace"].text();
        plan.leftovers.push(format!(
            "at home, the shared agent, which then serves no node: helm uninstall -n {namespace} {}",
            shared::NAME
        ));
    }
    Ok(())
}

fn is_dns(object: &Value) -> bool {
    object["metadata"]["labels"][COMPONENT] == "dns"
}

pub fn uninstall(scene: &Scene, word: &Word, side: Side) -> Go {
    let within = if side == Side::Remote { scene.config.layout.within() } else { "" };
    for role in installed(scene, side, if within.is_empty() { Kind::ClusterRole } else { Kind::Role })? {
        let Some((release, _)) = installed::release_of(role) else { continue };
        let revisions = scene.seen.list_in(side, Kind::Secret, within, Query::revisions_of(release))?.iter();
        let present = revisions.filter(|secret| !is_terminating(secret));
        let proofs = present.filter_map(|secret| Proof::uninstalled(word, side, role, secret));
        write(
            &format!("removing the {side} cluster's Helm release"),
            proofs.map(|proof| proof.delete(None)),
        )?;
    }
    let spares_dns = side == Side::Remote && network::is_dns_used(scene)?;
    for kinds in INSTALLED {
        let mut requests = Vec::new();
        for kind in kinds {
            let objects =
                installed(scene, side, *kind)?.iter().filter(|object| !(spares_dns && is_dns(object)));
            requests.extend(delete(word, side, *kind, objects));
        }
        write(&format!("uninstalling from the {side} cluster"), requests)?;
    }
    let Some(namespace) = own_namespace(scene, side)?.filter(|_| !spares_dns) else { return Ok(()) };
    let inventory = scene.seen.inventory(&remote_name(&scene.config), Query::default())?;
    let proof = Proof::vacated(word, namespace, &inventory);
    write("uninstalling from the remote cluster", proof.map(|proof| proof.delete(None)))
}

/// That of the remote's half of the chart. Home's is shared.
fn own_namespace<'a>(scene: &Scene<'a>, side: Side) -> Go<Option<&'a Value>> {
    let all = if side == Side::Remote { installed(scene, side, Kind::Namespace)? } else { &[] };
    let name = remote_name(&scene.config);
    Ok(all.iter().find(|namespace| name_of(namespace) == name && !is_terminating(namespace)))
}

/// What will be left of the remote's half of the chart.
pub fn plan_uninstall(scene: &Scene, plan: &mut Preview) -> Go {
    let name = remote_name(&scene.config);
    if network::is_dns_used(scene)? {
        let what = scene
            .config
            .layout
            .only()
            .map_or(format!("namespace {name}"), |only| format!("-n {only} deployment/dns service/dns"));
        plan.leftovers.push(format!(
            "on the remote, `holdfast dns`, the only name server of the pods that stay. Once they have been replaced: \
             kubectl delete {what}"
        ));
    } else if own_namespace(scene, Side::Remote)?.is_some() {
        let mut inventory = scene.seen.inventory(&name, Query::default())?;
        inventory
            .overlook(|kind, object| kind == Kind::Secret && object["metadata"]["labels"]["owner"] == "helm");
        let why = inventory.objection(&scene.config);
        plan.leftovers.extend(why.map(|why| format!("on the remote, namespace {name}: {why}")));
    }
    Ok(())
}

/// Stops the chart's agents and voids their credential, and with it the pod network, which cannot make a link without.
/// All else stays, so the pods of remote-only namespaces wait.
pub fn revoke(scene: &Scene, word: &Word) -> Go {
    network::remove_gateways(scene, word)?;
    let mut parts = vec![(Side::Home, Kind::Deployment), (Side::Home, Kind::Secret)];
    parts.extend(scene.reaches_remote().then_some((Side::Remote, Kind::Secret)));
    for (side, kind) in parts {
        let requests = delete(word, side, kind, installed(scene, side, kind)?);
        write("stopping the agent and revoking its credential", requests)?;
    }
    if scene.reaches_remote() { network::remove_relays(scene, word) } else { Ok(()) }
}

pub fn stop_steering(scene: &Scene) -> Go {
    let key = steering::label_key(&scene.config.node);
    let namespaces = scene.seen.list(Side::Home, Kind::Namespace, Query::default().metadata())?.iter();
    let steered = namespaces.filter(|namespace| !namespace["metadata"]["labels"][&key].is_null());
    let patch = json!({"metadata": {"labels": {&key: null}}});
    let requests = steered.map(|namespace| merge(Side::Home, Kind::Namespace, namespace, patch.clone()));
    write("no longer steering pods here", requests)
}

/// Goes on once no keeper can make these twins again. Twins are marked before their templates, since a keeper
/// arms a template only if it then finds the twin unmarked.
pub fn release(scene: &Scene, twins: &[&Twin]) -> Go {
    let mark = |kind, meta| Request::annotate(Side::Remote, kind, meta, marks::RELEASED, "true");
    let kept = twins.iter().filter(|twin| twin.keepable && !twin.released);
    write("releasing twins from the keeper", kept.map(|twin| mark(Kind::Pod, &twin.meta)))?;
    let spared = |template: &Template| {
        let is_its = |twin: &Twin| twin.pod_uid == template.meta.key.name;
        scene.twins.iter().any(|twin| is_its(twin)) && !twins.iter().any(|twin| is_its(twin))
    };
    let templates: Vec<Template> = scene.templates()?.into_iter().filter_map(Template::read).collect();
    let live = templates.iter().filter(|template| !template.released && !spared(template));
    write("releasing twins from the keeper", live.map(|template| mark(Kind::PodTemplate, &template.meta)))
}

/// The patch that takes our labels and annotations off an object, but for those that it still `needs`.
/// Selectors need its scope for good.
pub fn unmark(object: &Value, needs: impl Fn(&str, &str) -> bool) -> Value {
    let mut patch = json!({"metadata": {}});
    for map in ["labels", "annotations"] {
        let ours =
            object["metadata"][map].entries().filter(|(key, _)| marks::is_ours(key) && *key != marks::SCOPE);
        for (key, _) in
            ours.filter(|(key, _)| [marks::HOME, marks::FORMAT].contains(&key.as_str()) || !needs(map, key))
        {
            patch.slot("metadata").slot(map).slot(key);
        }
    }
    patch
}

/// Makes an object the remote's own.
pub fn disown(kind: Kind, object: &Value) -> Request {
    merge(Side::Remote, kind, object, unmark(object, |_, _| false))
}

/// Removes these home pods at once. Each has no twin left, or the operator has given up on it.
pub fn remove_pods<'a>(word: &Word, pods: impl IntoIterator<Item = &'a Pod<'a>>) -> Go {
    let there =
        pods.into_iter().filter(|pod| pod.grace.is_none_or(|grace| grace.seconds > 0 || !pod.has_finalizers));
    let proofs = there.filter_map(|pod| Proof::unpeered(word, Side::Home, Kind::Pod, pod.object));
    write("removing pods from home", proofs.map(|proof| proof.delete(Some(0))))
}

/// Disruption budgets can refuse it.
pub fn evict(word: &Word, pod: &Pod) -> Option<Request> {
    Proof::unpeered(word, Side::Home, Kind::Pod, pod.object).map(|proof| proof.evict())
}

/// Ends the pass, and in the end the unpeering.
pub fn remove_node(scene: &Scene, word: &Word) -> Go {
    stop_steering(scene)?;
    network::remove_gateways(scene, word)?;
    uninstall(scene, word, Side::Home)?;
    for pool in scene.seen.pool_nodes(&scene.config.node)? {
        remove(word, Kind::PoolNode, pool)?;
    }
    remove(word, Kind::Node, &scene.node.whole)
}

/// Ends the pass for as long as the Node is there.
fn remove(word: &Word, kind: Kind, node: &Value) -> Go {
    write("removing the Node", delete(word, Side::Home, kind, [node]))?;
    let finalizers = node["metadata"]["finalizers"].items();
    let others: Vec<&Value> = finalizers.iter().filter(|finalizer| *finalizer != marks::FINALIZER).collect();
    let patch = merge(Side::Home, kind, node, json!({"metadata": {"finalizers": others}}));
    write("removing the Node", (others.len() < finalizers.len()).then_some(patch))?;
    Err(Step::Wait(format!("the other finalizers of Node {}, {}", name_of(node), json!(others))))
}

/// Tells what only the remote's owner can remove.
pub fn leave_to_owner(scene: &Scene, plan: &mut Preview) {
    if scene.fleet().is_some() {
        let (home, node) = (&scene.config.home_id, &scene.config.node);
        let tags = format!("{}={home} and {}={node}", marks::HOME, marks::NODE);
        return plan.leftovers.push(format!("any machine with the tags {tags}"));
    }
    plan.leftovers
        .extend([format!("on the remote, whatever this lists: {}", scene.listing()), remote_half(scene)]);
}

pub fn remote_half(scene: &Scene) -> String {
    let name = remote_name(&scene.config);
    let rest = match scene.config.layout.only() {
        Some(only) => format!(
            "{only} {name} && kubectl delete -n {only} deployments,services,secrets -l {}={}",
            marks::PEERING,
            scene.config.suffix()
        ),
        None => format!("{name} {name} && kubectl delete namespace {name}"),
    };
    format!("on the remote, if `holdfast peer` ran there: helm uninstall -n {rest}")
}
