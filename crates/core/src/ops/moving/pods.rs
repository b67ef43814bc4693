//! The copy pods and what they need. One serves the sources, read-only, and the other fills the targets from it.

use serde_json::{Value, json};

use super::passes::{DATA, KEYS, PORT};
use super::{Order, workload};
use crate::api::{Json, Key, Kind, Resources, clip, condition_of, marks, name_of};
use crate::model::HOME;
use crate::model::moves::Move;
use crate::spec::REQUIRED;

const SERVES: &str = "app.kubernetes.io/component";

pub fn server(record: &Move) -> Key {
    record.part("source")
}

pub fn target(record: &Move, index: usize) -> Key {
    record.part(format!("copy{index}"))
}

/// Whether only one pod at a time may mount a source, so that nothing can be copied while the workload runs.
pub fn is_exclusive(record: &Move) -> bool {
    record.claims.iter().any(|claim| {
        claim.manifest["spec"]["accessModes"].items().iter().any(|mode| mode == "ReadWriteOncePod")
    })
}

pub fn surroundings(order: &Order, record: &Move) -> Vec<(Kind, Key, Value)> {
    let (own, [certificate, key]) = (json!({marks::MOVE: record.id()}), &order.identity);
    let names = ["TCP", "UDP"].map(|protocol| json!({"port": 53, "protocol": protocol}));
    let policy = json!({
        "podSelector": {"matchLabels": own}, "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"ports": [{"port": PORT}]}], "egress": [{"ports": [{"port": PORT}, names[0], names[1]]}],
    });
    let service =
        json!({"selector": {marks::MOVE: record.id(), SERVES: "source"}, "ports": [{"port": PORT}]});
    let shared = [
        (Kind::Secret, json!({"stringData": {"tls.crt": certificate, "tls.key": key}})),
        (Kind::Service, json!({"spec": service})),
        (Kind::NetworkPolicy, json!({"spec": policy})),
    ];
    let targets = record.claims.iter().enumerate().map(|(index, claim)| {
        let mut spec =
            claim.manifest["spec"].only(|field| ["accessModes", "resources", "volumeMode"].contains(&field));
        spec.set("storageClassName", &*claim.class);
        (
            Kind::Claim,
            target(record, index),
            json!({"metadata": {"annotations": {marks::REPLACES: claim.name}}, "spec": spec}),
        )
    });
    shared.into_iter().map(|(kind, body)| (kind, server(record), body)).chain(targets).collect()
}

fn pod(order: &Order, record: &Move, component: &str, claims: Vec<Value>, args: Vec<String>) -> Value {
    let (mut spec, mut mounts) =
        (workload::vetted(&record.like), vec![json!({"name": "holdfast-keys", "mountPath": KEYS})]);
    spec.append("volumes", [json!({"name": "holdfast-keys", "secret": {"secretName": server(record).name}})]);
    for (index, claim) in claims.into_iter().enumerate() {
        let name = format!("holdfast-{index}");
        mounts.push(
            json!({"name": name, "mountPath": format!("{DATA}/{index}"), "readOnly": claim["readOnly"]}),
        );
        spec.append("volumes", [json!({"name": name, "persistentVolumeClaim": claim})]);
    }
    let like = spec["containers"][0].clone();
    let mut requests = Resources::read(&json!({"cpu": "10m", "memory": "64Mi"}));
    let mut limits = Resources::read(&like["resources"]["limits"]);
    limits.raise_to(&Resources::read(&json!({"memory": "1Gi"})));
    if component != "source" {
        requests.raise_to(&Resources::read(&like["resources"]["requests"]));
        limits.raise_to(
            &requests.clone().only(|name| name != "cpu" || like["resources"]["limits"]["cpu"].is_string()),
        );
    }
    let container = json!({
        "name": "copy", "image": order.image, "args": args, "volumeMounts": mounts, "securityContext": like["securityContext"],
        "resources": {"requests": requests.json(), "limits": limits.json()}, "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    let fixed = json!({
        "containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": false, "enableServiceLinks": false,
    });
    fixed.entries().for_each(|(field, value)| spec.set(field, value.clone()));
    // A mesh's sidecar would keep it from finishing.
    let labels = json!({SERVES: component, "sidecar.istio.io/inject": "false"});
    json!({"metadata": {"labels": labels, "annotations": {"linkerd.io/inject": "disabled"}}, "spec": spec})
}

/// A disk is often open to one node only, so it goes `beside` the workload's pod. The affinity is for a remote's scheduler.
pub fn source(order: &Order, record: &Move, place: &str, beside: Option<&Value>) -> Value {
    let claims =
        record.claims.iter().map(|claim| json!({"claimName": claim.name, "readOnly": true})).collect();
    let mut pod = pod(order, record, "source", claims, vec!["copy".into(), "serve".into()]);
    pod["metadata"]["labels"].set(marks::OFFLOAD, (place == HOME).then_some("false"));
    let spec = pod.slot("spec");
    spec.retain("volumes", |volume| volume["name"].text().starts_with("holdfast-"));
    spec.remove("nodeSelector");
    spec.set(
        "nodeName",
        beside.map(|pod| pod["spec"]["nodeName"].text()).or((place != HOME).then_some(place)),
    );
    let near = |pod: &Value| json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": pod["metadata"]["labels"]}});
    spec.set("affinity", beside.map(|pod| json!({"podAffinity": {REQUIRED: [near(pod)]}})));
    pod
}

/// It is placed as the workload's next pod will be. Unless it `copies`, that is all that it does.
pub fn client(order: &Order, record: &Move, is_last: bool, copies: bool) -> Value {
    let claims =
        (0..record.claims.len()).map(|index| json!({"claimName": target(record, index).name})).collect();
    let mut args = vec!["copy".into(), "pull".into(), format!("--from={}", server(record).name)];
    args.extend(
        is_last
            .then(|| "--last".into())
            .into_iter()
            .chain(order.bandwidth.or(record.bandwidth).map(|it| format!("--bandwidth={it}"))),
    );
    let mut pod = pod(order, record, "copy", claims, if copies { args } else { vec!["--version".into()] });
    if record.to != HOME {
        pod["spec"].slot("nodeSelector").set(marks::NODE, &*record.to);
        return pod;
    }
    pod["metadata"]["labels"].set(marks::OFFLOAD, "false");
    let required = pod["spec"].slot("affinity").slot("nodeAffinity").slot(REQUIRED);
    let mut terms = required["nodeSelectorTerms"].items().to_vec();
    terms.resize(terms.len().max(1), Value::Null);
    terms.iter_mut().for_each(|term| {
        term.append("matchExpressions", [json!({"key": marks::NODE, "operator": "DoesNotExist"})])
    });
    required.set("nodeSelectorTerms", terms);
    pod
}

/// Why a copy pod has failed, unless that was only a kill or an eviction, after which another may do better.
pub fn lasting_failure(pod: &Value) -> Option<String> {
    let (status, end) = (&pod["status"], &pod["status"]["containerStatuses"][0]["state"]["terminated"]);
    let why = match end["exitCode"].as_i64() {
        _ if status["phase"] != "Failed" => return None,
        _ if status["reason"].text().starts_with("OutOf") => status["message"].text(),
        _ if end["reason"] == "OOMKilled" => "it ran out of memory",
        Some(1..=128) => end["message"].text().trim().lines().next_back().unwrap_or("it gave no reason"),
        _ => return None,
    };
    Some(format!("pod {} has failed: {}", name_of(pod), clip(why.trim_start_matches("error: "), 1000)))
}

/// What keeps a pod from running, to follow other words.
pub fn trouble(pod: &Value) -> String {
    let status = &pod["status"];
    let answers =
        status["conditions"].items().iter().filter(|it| it["type"].text().starts_with(marks::ANSWER));
    let waits = status["containerStatuses"].items().iter().map(|it| &it["state"]["waiting"]);
    let all = [status]
        .into_iter()
        .chain(waits)
        .chain(answers.filter(|_| pod["spec"]["nodeName"].is_null()))
        .chain([condition_of(pod, "PodScheduled")]);
    all.filter_map(|it| it["message"].as_str())
        .next()
        .map_or(String::new(), |why| format!(": {}", clip(why, 500)))
}
