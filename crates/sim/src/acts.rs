//! What users, their controllers and both clusters' admins do.

use holdfast_core::api::{Failure, Json, Key, Kind, Side, Watch, marks};
use holdfast_core::model::{Class, Owner, Twin, Verdict};
use holdfast_core::ops::adoption::{give_home, give_verdict};
use serde_json::{Value, json};
use strum::{IntoStaticStr, VariantNames};

use crate::chores;
use crate::chores::DEAD_NODE;
use crate::machines::mishaps::{Mishap, condemn_orphans};
use crate::names::{ACCOUNT, CLAIM, NAMESPACE, NODE, SECRET, SERVICE, TOKEN, claim_in, widget};
use crate::objects::{home_of, is_final, is_ours, is_terminating, pod_of, uid};
use crate::pools;
use crate::reach::Case;
use crate::server::Guarded;
use crate::stage::Stage;

/// More pods than the brake lets go.
pub const CROWD: usize = 13;
pub const GATE: &str = "example.com/gate";

/// Whose restart policy gives a pod its class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Restarts {
    Pod,
    Container,
    InitContainer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub class: Class,
    pub restarts: Restarts,
    /// Whether it has a readiness gate.
    pub gated: bool,
    /// Whether it mounts the Secret, and if so whether that is optional.
    pub secret: Option<bool>,
    pub token: bool,
    pub claim: bool,
    /// Whether a DaemonSet owns it, if it is movable.
    pub daemon: bool,
    pub policy: Option<&'static str>,
}

impl Shape {
    pub const PLAIN: Self = Self {
        class: Class::Movable,
        restarts: Restarts::Pod,
        gated: false,
        secret: None,
        token: false,
        claim: false,
        daemon: false,
        policy: None,
    };
}

/// Each names the home pod that it is about, if any. One that does not apply does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantNames)]
pub enum Act {
    CreatePod(&'static str, Shape),
    CreateCrowd(Shape),
    DeletePod(&'static str),
    ForceDeletePod(&'static str),
    ForceDeleteAll,
    /// Somebody else at home gives it a final phase.
    FailPod(&'static str),
    EditPod(&'static str),
    /// To the larger of two sizes, or back.
    ResizePod(&'static str, bool),
    /// With a container that the remote refuses, and then with one that it takes.
    DebugPod(&'static str),
    OpenGate(&'static str, bool),
    /// Home's admission begins to refuse changes to this part of every pod, or stops.
    Guard(Option<Guarded>),
    EraseRecord(&'static str),
    EditSecret,
    DeleteSecret,
    /// Replaces it with one that no patch can turn its copy into.
    RetypeSecret,
    WithholdSecret(bool),
    DeleteAccount,
    DeleteEmptyNamespace,
    DeleteNode,
    OutOfService(bool),
    /// Gives a pool of the remote's a node, or takes that away.
    ScalePool(&'static str, bool),
    DeletePoolNode(&'static str),
    /// The container exits by itself, with this code.
    Finish(&'static str, u8),
    EvictTwin(&'static str),
    ForceDeleteTwin(&'static str),
    /// The kubelet fails the twin for this reason, and leaves the object.
    FailTwin(&'static str, &'static str),
    /// Its node dies and, as the taint's toleration runs out, it is evicted.
    StrandTwin(&'static str),
    RemoveDeadNode,
    TamperWithCopy,
    RefusePods(bool),
    /// The remote's owner makes a pod and a Secret with names that we will want.
    Squat(&'static str),
    SettleOrphans(Verdict),
    /// Makes the Service, headless or not, or else changes its port.
    EditService(bool),
    DeleteService,
    /// With one that is headless, or not.
    ReplaceService(bool),
    ReflectService(bool),
    /// The remote's owner edits the Service's copy, or deletes it.
    TamperWithService(bool),
    /// Leaves what an agent with another kind in `--reflect` would have.
    DropListedKind,
    DeleteUnusedClaim,
    LoseRemoteClaim,
    /// Gives the namespace a policy that names its remote one, or takes that away.
    ChoosePlace(Option<&'static str>),
    /// The remote's owner takes a confined agent's roles away, and its watches end.
    Unbind,
    Machine(&'static str, Mishap),
}

pub fn perform_all(stage: &mut Stage, acts: &[Act]) {
    acts.iter().for_each(|act| act.perform(stage));
}

impl Act {
    pub fn perform(self, stage: &mut Stage) {
        self.perform_in(stage, NAMESPACE);
    }

    pub fn perform_in(self, stage: &mut Stage, namespace: &'static str) {
        stage.note(|| format!("-- in {namespace}, {self:?}"));
        let state = |stage: &Stage| {
            let (home, remote) = (&stage.home, &stage.remote);
            (home.version, remote.version, home.guards, remote.refuses_pods)
        };
        let before = state(stage);
        self.change(stage, namespace);
        if state(stage) != before {
            stage.reach.note(Case::Act(self.into()));
        }
    }

    fn change(self, stage: &mut Stage, namespace: &'static str) {
        let at_home = |name: &str| Key::new(namespace, name);
        let remote_name = |stage: &Stage, name: &str| stage.config.remote_name(&at_home(name));
        let pods = |stage: &Stage| -> Vec<Key> {
            let keys = stage.home.all(Kind::Pod).map(|(key, _)| key);
            keys.filter(|key| *key.namespace == *namespace).cloned().collect()
        };
        let (home, remote, node) = (Side::Home, Side::Remote, Key::global(NODE));
        let place = stage.config.layout.place(&stage.config, &namespace.into());
        let twins = |stage: &Stage, test: &dyn Fn(&Value) -> bool| -> Vec<Key> {
            let ours =
                stage.remote.all(Kind::Pod).filter(|(_, twin)| is_ours(&stage.config, twin) && test(twin));
            ours.map(|(key, _)| key.clone()).collect()
        };
        let twin = |stage: &Stage, name: &str, test: &dyn Fn(&Value) -> bool| {
            twins(stage, &|twin| home_of(twin) == at_home(name) && test(twin)).pop()
        };
        let runs =
            |twin: &Value| twin["status"]["phase"] == "Running" && twin["spec"]["nodeName"] != DEAD_NODE;
        let (mark, secret, service) =
            (format!("{:08}", stage.now.0), remote_name(stage, SECRET), remote_name(stage, SERVICE));
        match self {
            Self::CreatePod(name, shape) => {
                if stage.home.get(Kind::Namespace, &Key::global(namespace)).is_none() {
                    stage.create(home, Kind::Namespace, &Key::global(namespace), json!({}));
                    Self::EditSecret.change(stage, namespace);
                }
                stage.create(home, Kind::ServiceAccount, &at_home(ACCOUNT), json!({}));
                if shape.claim {
                    let spec =
                        json!({"storageClassName": CLAIM, "resources": {"requests": {"storage": "1Gi"}}});
                    let class = json!({"provisioner": marks::PROVISIONER});
                    stage.create(home, Kind::StorageClass, &Key::global(CLAIM), class);
                    stage.create(home, Kind::Claim, &at_home(CLAIM), json!({"spec": spec}));
                }
                let mut pod = pod(shape);
                pod.slot("spec").set("nodeName", pools::schedule(stage));
                stage.create(home, Kind::Pod, &at_home(name), pod);
            }
            Self::CreateCrowd(shape) => {
                Self::CreatePod("a", shape).change(stage, namespace);
                (1..CROWD)
                    .for_each(|n| stage.create(home, Kind::Pod, &at_home(&format!("c{n}")), pod(shape)));
            }
            Self::ForceDeleteAll => {
                pods(stage).iter().for_each(|key| stage.delete(home, Kind::Pod, key, Some(0)))
            }
            Self::DeletePod(name) => stage.delete(home, Kind::Pod, &at_home(name), None),
            Self::ForceDeletePod(name) => stage.delete(home, Kind::Pod, &at_home(name), Some(0)),
            Self::FailPod(name) => stage.edit(home, Kind::Pod, &at_home(name), |pod| {
                if !is_final(pod) {
                    pod.slot("status").set("phase", "Failed");
                    chores::set_condition(pod.slot("status"), "Ready", false, None);
                }
            }),
            Self::EditPod(name) => stage.edit(home, Kind::Pod, &at_home(name), |pod| {
                pod.slot("metadata").slot("labels").set("edit", &*mark);
                set_in_containers(pod, "image", &json!(mark));
            }),
            Self::ResizePod(name, large) => stage.edit(home, Kind::Pod, &at_home(name), |pod| {
                let resources = json!({"limits": {"cpu": if large { "2" } else { "1" }}});
                set_in_containers(pod, "resources", &resources);
            }),
            Self::DebugPod(name) => stage.edit(home, Kind::Pod, &at_home(name), |pod| {
                let tracer =
                    json!({"name": "tracer", "securityContext": {"capabilities": {"add": ["SYS_PTRACE"]}}});
                pod.slot("spec").set("ephemeralContainers", json!([tracer, {"name": "debugger"}]));
            }),
            Self::OpenGate(name, open) => stage.edit(home, Kind::Pod, &at_home(name), |pod| {
                chores::set_condition(pod.slot("status"), GATE, open, None)
            }),
            Self::Guard(part) => stage.home.guards = part,
            Self::EraseRecord(name) => {
                stage.annotate(home, Kind::Pod, &at_home(name), marks::RECORD, Value::Null)
            }
            Self::EditSecret => {
                let (key, data) = (at_home(SECRET), json!({"k": mark}));
                stage.create(home, Kind::Secret, &key, json!({"type": "Opaque", "data": data}));
                stage.edit(home, Kind::Secret, &key, |secret| secret.set("data", data));
            }
            Self::DeleteSecret => stage.delete(home, Kind::Secret, &at_home(SECRET), None),
            Self::RetypeSecret => {
                Self::DeleteSecret.change(stage, namespace);
                let retyped = json!({"type": mark, "data": {"k": mark}});
                stage.create(home, Kind::Secret, &at_home(SECRET), retyped);
            }
            Self::WithholdSecret(on) => {
                stage.annotate(home, Kind::Secret, &at_home(SECRET), marks::REFLECT, on.then_some("false"))
            }
            Self::DeleteAccount => stage.delete(home, Kind::ServiceAccount, &at_home(ACCOUNT), None),
            Self::DeleteEmptyNamespace if !pods(stage).is_empty() => {}
            Self::DeleteEmptyNamespace => stage.delete(home, Kind::Namespace, &Key::global(namespace), None),
            Self::DeleteNode => stage.delete(home, Kind::Node, &node, None),
            Self::ScalePool(pool, has_node) => pools::scale(stage, pool, has_node),
            Self::DeletePoolNode(pool) => stage.delete(home, Kind::Node, &pools::node_of(pool), None),
            Self::OutOfService(on) => stage.edit(home, Kind::Node, &node, |node| {
                let taint = json!({"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"});
                let others = node["spec"]["taints"].items().iter().filter(|other| **other != taint).cloned();
                let taints: Value = others.chain(on.then(|| taint.clone())).collect();
                node.slot("spec").set("taints", taints);
            }),
            Self::Finish(name, code) => {
                let can_end = |spec: &Value| {
                    spec["restartPolicy"] == "Never"
                        || (code > 0 && spec["initContainers"][0]["restartPolicy"] == "Never")
                };
                let key = twin(stage, name, &|twin| runs(twin) && can_end(&twin["spec"]));
                key.into_iter().for_each(|key| chores::end(stage, &key, code, None));
            }
            Self::EvictTwin(name) => twin(stage, name, &|_| true)
                .into_iter()
                .for_each(|key| stage.delete(remote, Kind::Pod, &key, None)),
            Self::ForceDeleteTwin(name) => twin(stage, name, &|_| true)
                .into_iter()
                .for_each(|key| stage.delete(remote, Kind::Pod, &key, Some(0))),
            Self::FailTwin(name, reason) => twin(stage, name, &runs).into_iter().for_each(|key| {
                let seconds = (reason == "DeadlineExceeded").then_some(1);
                stage.edit(remote, Kind::Pod, &key, |twin| {
                    twin.slot("spec").set("activeDeadlineSeconds", seconds)
                });
                chores::end(stage, &key, 137, Some(reason));
            }),
            Self::StrandTwin(name) => twin(stage, name, &runs).into_iter().for_each(|key| {
                stage.edit(remote, Kind::Pod, &key, |twin| twin.slot("spec").set("nodeName", DEAD_NODE));
                stage.delete(remote, Kind::Pod, &key, None);
            }),
            Self::RemoveDeadNode => {
                let stranded = twins(stage, &|twin| twin["spec"]["nodeName"] == DEAD_NODE);
                stranded.iter().for_each(|key| stage.delete(remote, Kind::Pod, key, Some(0)));
            }
            Self::TamperWithCopy => {
                let config = stage.config.clone();
                stage.edit(remote, Kind::Secret, &Key::new(place, secret), |copy| {
                    if is_ours(&config, copy) {
                        copy.set("data", json!({"other": "x"}));
                    }
                });
            }
            Self::RefusePods(on) => stage.remote.refuses_pods = on,
            Self::Squat(name) => {
                stage.create(remote, Kind::Namespace, &Key::global(namespace), json!({}));
                let labels = json!({marks::NODE: NODE, marks::HOME: "elsewhere"});
                let squatter = json!({"metadata": {"labels": labels}, "spec": {}});
                stage.create(remote, Kind::Pod, &at_home(&remote_name(stage, name)), squatter);
                stage.create(remote, Kind::Secret, &at_home(&secret), json!({"type": "Opaque"}));
                stage.create(remote, Kind::Service, &at_home(&service), json!({"spec": {}}));
            }
            Self::EditService(headless) => {
                let spec = json!({"selector": {"app": "a"}, "clusterIP": if headless { "None" } else { "10.0.0.1" }});
                stage.create(home, Kind::Service, &at_home(SERVICE), json!({"spec": spec}));
                stage.edit(home, Kind::Service, &at_home(SERVICE), |service| {
                    service.slot("spec").set("ports", json!([{"name": mark}]))
                });
            }
            Self::DeleteService => stage.delete(home, Kind::Service, &at_home(SERVICE), None),
            Self::ReplaceService(headless) => [Self::DeleteService, Self::EditService(headless)]
                .iter()
                .for_each(|act| act.change(stage, namespace)),
            Self::ReflectService(on) => {
                stage.annotate(home, Kind::Service, &at_home(SERVICE), marks::REFLECT, on.to_string())
            }
            Self::TamperWithService(true) => {
                stage.delete(remote, Kind::Service, &Key::new(place, service), None)
            }
            Self::TamperWithService(false) => {
                stage.edit(remote, Kind::Service, &Key::new(place, service), |copy| {
                    drop(copy.slot("spec").remove("ports"))
                });
            }
            Self::DropListedKind
                if stage.truth.unpeering.order.is_some() || stage.home.get(Kind::Node, &node).is_none() => {}
            Self::DropListedKind => {
                for twin in twins(stage, &|twin| *home_of(twin).namespace == *namespace).iter().take(1) {
                    let copy = json!({"metadata": Owner::marks(&stage.config, &at_home("w"))});
                    stage.create(remote, widget().into_kind(), &twin.sibling(remote_name(stage, "w")), copy);
                    stage.annotate(home, Kind::Node, &node, marks::REFLECTED, json!([widget()]).to_string());
                }
            }
            Self::DeleteUnusedClaim if stage.home.all(Kind::Pod).any(|(_, pod)| claim_in(pod).is_some()) => {}
            Self::DeleteUnusedClaim => stage.delete(home, Kind::Claim, &at_home(CLAIM), None),
            Self::LoseRemoteClaim => {
                let key = stage.remote.all(Kind::Claim).next().map(|(key, _)| key.clone());
                key.into_iter().for_each(|key| stage.delete(remote, Kind::Claim, &key, None));
            }
            Self::ChoosePlace(place) => {
                stage.delete(home, Kind::OffloadPolicy, &at_home("default"), None);
                if let Some(place) = place {
                    let policy = json!({"spec": {"pods": "Remote", "remoteNamespace": place}});
                    stage.create(home, Kind::OffloadPolicy, &at_home("default"), policy);
                }
            }
            Self::Unbind => {
                let bindings = [home, remote].map(|side| {
                    stage.server(side).copied(Kind::RoleBinding).into_iter().map(move |(key, _)| (side, key))
                });
                for (side, key) in bindings.into_iter().flatten() {
                    stage.delete(side, Kind::RoleBinding, &key, None);
                    let is_inside = |watch: &Watch| watch.side == side && watch.namespace == key.namespace;
                    for stream in stage.streams.iter_mut().filter(|stream| is_inside(&stream.watch)) {
                        stream.sever(Failure::refused("forbidden"));
                    }
                }
            }
            Self::Machine(name, mishap) => mishap.perform(stage, &at_home(name)),
            Self::SettleOrphans(_) if stage.config.machines.is_some() => condemn_orphans(stage),
            Self::SettleOrphans(verdict) => {
                twins(stage, &|_| true).iter().for_each(|key| settle(stage, key, verdict))
            }
        }
    }
}

fn set_in_containers(pod: &mut Value, field: &str, value: &Value) {
    pod.slot("spec").items_mut("containers").iter_mut().for_each(|it| it.set(field, value.clone()));
}

/// What `holdfast orphans` does for one twin, if it is an orphan.
fn settle(stage: &mut Stage, key: &Key, verdict: Verdict) {
    let Some(object) = stage.remote.get(Kind::Pod, key).cloned() else { return };
    let Some(twin) = Twin::read(&object) else { return };
    let holder = stage.home.get(Kind::Pod, &twin.owner.home).cloned();
    let adopt = verdict == Verdict::Adopt;
    if holder.as_ref().is_some_and(|pod| uid(pod) == pod_of(&object))
        || (adopt && (is_terminating(&object) || is_final(&object)))
    {
        return;
    }
    let _ = stage.request(give_verdict(&twin, verdict));
    if adopt {
        let _ = stage.request(give_home(&twin, &object, holder.as_deref()));
    }
}

fn pod(shape: Shape) -> Value {
    let secret = shape
        .secret
        .map(|optional| json!({"name": SECRET, "secret": {"secretName": SECRET, "optional": optional}}));
    let token = shape.token.then(|| json!({"name": TOKEN, "projected": {"sources": [{"serviceAccountToken": {"path": "t", "expirationSeconds": 600}}]}}));
    let claim = shape.claim.then(|| json!({"name": CLAIM, "persistentVolumeClaim": {"claimName": CLAIM}}));
    let mut pod = json!({"spec": {
        "nodeName": NODE,
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 2,
        "containers": [{"name": "c", "image": "i", "resources": {"limits": {"cpu": "1"}}}],
        "tolerations": [{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute", "tolerationSeconds": 5}],
        "volumes": secret.into_iter().chain(token).chain(claim).collect::<Value>(),
    }});
    let (spec, once) = (pod.slot("spec"), shape.class == Class::RunOnce);
    let own = |name, policy| {
        let rules = json!([{"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}}]);
        json!({"name": name, "image": "i", "restartPolicy": policy, "restartPolicyRules": rules})
    };
    match shape.restarts {
        Restarts::Pod => spec.set("restartPolicy", if once { "Never" } else { "Always" }),
        Restarts::Container => {
            spec.append("containers", [own("task", if once { "Never" } else { "Always" })])
        }
        Restarts::InitContainer => spec.append(
            "initContainers",
            [own("setup", if once { "Never" } else { "OnFailure" }), own("sidecar", "Always")],
        ),
    }
    spec.set("readinessGates", shape.gated.then(|| json!([{"conditionType": GATE}])));
    let metadata = pod.slot("metadata");
    if shape.class == Class::Stateful {
        metadata.set("ownerReferences", json!([{"kind": "StatefulSet"}]));
    }
    if shape.class == Class::Movable {
        let kind = if shape.daemon { "DaemonSet" } else { "Widget" };
        metadata.set("ownerReferences", json!([{"kind": kind, "controller": true}]));
    }
    if let Some(policy) = shape.policy {
        metadata.slot("annotations").set(marks::ON_PARTITION, policy);
    }
    pod
}
