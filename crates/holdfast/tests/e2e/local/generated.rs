//! Pods drawn from a seed, each of which prints all that its containers can see.

use fastrand::Rng;
use holdfast_core::api::Json;
use holdfast_lab::IMAGE;
use serde_json::{Value, json};

use crate::kit::{merged, service};

/// A kubelet adds annotations of its own about where it got the pod.
const LOOK: &str = r#"
for word; do echo "argument $word"; done
env | sort
echo "hostname $(hostname)"; echo "full name $(hostname -f)"; echo "address $(hostname -i)"
echo "user $(id) in $(pwd)"
grep example.test /etc/hosts; grep options /etc/resolv.conf | tr ' ' '\n' | sort
for file in /seen/*/* /var/run/secrets/kubernetes.io/serviceaccount/namespace; do
  if [ -f $file ]; then echo "file $file $(stat -L -c '%a %u %g' $file)"; grep -v ^kubernetes.io/config $file; fi
done; true"#;

/// Names that Services, sources and containers compete for.
const VARIABLES: [&str; 8] = [
    "REDIS_PORT",
    "REDIS_SERVICE_HOST",
    "WEB_API_SERVICE_PORT_HTTP",
    "KUBERNETES_SERVICE_PORT",
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_PORT",
    "PORT",
    "PLAIN",
];
/// Labels and annotations: a plain one, a GitOps tool's, one in holdfast's domain and external-dns's.
const KEYS: [&str; 4] =
    ["tier", "argocd.argoproj.io/instance", "holdfast.dev/note", "external-dns.alpha.kubernetes.io/ttl"];
const FIELDS: [&str; 6] = [
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.podIP",
];

/// What the pods refer to, by resource. Nothing is called `absent`.
pub fn surroundings() -> Vec<(&'static str, Value)> {
    let settings = json!({"REDIS_PORT": "6379", "KUBERNETES_SERVICE_PORT": "6443", "PLAIN": "$(REDIS_PORT)"});
    let creds = json!({"PORT": "1", "SERVICE_HOST": "elsewhere", "PLAIN": "two words"});
    let ports = json!([{}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
    vec![
        ("configmaps", json!({"metadata": {"name": "settings"}, "data": settings})),
        ("secrets", json!({"metadata": {"name": "creds"}, "stringData": creds})),
        ("services", service("redis")),
        ("services", merged(service("web-api"), json!({"spec": {"ports": ports}}))),
        ("services", merged(service("db"), json!({"spec": {"clusterIP": "None"}}))),
    ]
}

fn pod(name: &str, spec: Value) -> Value {
    let main = json!({"name": "main", "image": IMAGE, "command": ["sh", "-c", LOOK, "look"]});
    let spec = merged(json!({"restartPolicy": "Never", "containers": [main]}), spec);
    json!({"metadata": {"name": name}, "spec": spec})
}

/// The pods that once differed, whatever the seed.
pub fn known() -> Vec<Value> {
    let from = json!([{"configMapRef": {"name": "settings"}}]);
    let env = json!([{"name": "URL", "value": "$(REDIS_SERVICE_HOST):$(REDIS_PORT)"}]);
    vec![
        pod("db-0", json!({"subdomain": "db", "containers": [{"envFrom": from, "env": env}]})),
        // Its full name has 54 characters at home.
        pod(&"n".repeat(26), json!({"subdomain": "db", "setHostnameAsFQDN": true})),
    ]
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn some(random: &mut Rng, most: usize, mut one: impl FnMut(&mut Rng, usize) -> Value) -> Value {
    (0..random.usize(..=most)).map(|position| one(random, position)).collect()
}

fn text(random: &mut Rng) -> String {
    let name = pick(random, &VARIABLES);
    pick(random, &["own", "$(NAME)", "a-$(NAME)-$(PLAIN)", "$$(NAME)", ""]).replace("NAME", name)
}

fn key_field(random: &mut Rng) -> String {
    format!("metadata.{}['{}']", pick(random, &["labels", "annotations"]), pick(random, &KEYS))
}

fn variable(random: &mut Rng, _: usize) -> Value {
    let (name, key) = (pick(random, &VARIABLES), pick(random, &VARIABLES));
    let from = match random.u8(..7) {
        0 => {
            json!({"configMapKeyRef": {"name": pick(random, &["settings", "absent"]), "key": key, "optional": true}})
        }
        1 => json!({"secretKeyRef": {"name": "creds", "key": key, "optional": true}}),
        2 => json!({"fieldRef": {"fieldPath": pick(random, &FIELDS)}}),
        3 => json!({"fieldRef": {"fieldPath": key_field(random)}}),
        4 => json!({"resourceFieldRef": {"resource": "requests.memory"}}),
        _ => return json!({"name": name, "value": text(random)}),
    };
    json!({"name": name, "valueFrom": from})
}

fn source(random: &mut Rng, _: usize) -> Value {
    let (kind, name) =
        [("configMapRef", "settings"), ("secretRef", "creds"), ("secretRef", "absent")][random.usize(..3)];
    json!({kind: {"name": name, "optional": true}, "prefix": pick(random, &["", "", "REDIS_", "KUBERNETES_"])})
}

fn volume(random: &mut Rng, position: usize) -> Value {
    let fields =
        ["metadata.labels".into(), "metadata.annotations".into(), "metadata.name".into(), key_field(random)];
    let items: Vec<Value> = (fields.iter().enumerate())
        .map(|(path, field)| json!({"path": path.to_string(), "fieldRef": {"fieldPath": field}}))
        .collect();
    let projected = json!([{"configMap": {"name": "kube-root-ca.crt"}}, {"downwardAPI": {"items": items}}]);
    let (kind, mut source) = match random.u8(..4) {
        0 => ("secret", json!({"secretName": "creds"})),
        1 => ("configMap", json!({"name": "settings", "items": [{"key": "PLAIN", "path": "renamed"}]})),
        2 => ("downwardAPI", json!({"items": items})),
        _ => ("projected", json!({"sources": projected})),
    };
    source.set("defaultMode", random.bool().then_some(0o555));
    json!({"name": format!("v{position}"), kind: source})
}

fn container(random: &mut Rng, name: &str, volumes: &Value) -> Value {
    let mount = |volume: &Value| json!({"name": volume["name"], "mountPath": format!("/seen/{}", volume["name"].text())});
    json!({
        "name": name, "image": IMAGE, "command": ["sh", "-c", LOOK, "look"],
        "args": some(random, 2, |random, _| text(random).into()),
        "envFrom": some(random, 2, source),
        "env": some(random, 5, variable),
        "workingDir": pick(random, &["", "/tmp"]),
        "resources": {"requests": {"memory": pick(random, &["0", "8Mi"])}},
        "securityContext": {"readOnlyRootFilesystem": random.bool()},
        "volumeMounts": volumes.items().iter().map(mount).collect::<Value>(),
    })
}

pub fn draw(random: &mut Rng, number: usize) -> Value {
    let volumes = some(random, 2, volume);
    let mut spec = json!({
        "initContainers": some(random, 1, |random, _| container(random, "first", &volumes)),
        "containers": [container(random, "main", &volumes)],
        "volumes": volumes,
        "enableServiceLinks": random.u8(..4) > 0,
        "automountServiceAccountToken": random.bool(),
        "hostAliases": some(random, 1, |_, _| json!({"ip": "192.0.2.1", "hostnames": ["example.test"]})),
        "dnsConfig": {"options": some(random, 1, |_, _| json!({"name": "ndots", "value": "2"}))},
    });
    spec.set("hostname", random.bool().then_some("host"));
    spec.set("subdomain", random.bool().then(|| pick(random, &["db", "none"])));
    spec.set("securityContext", random.bool().then(|| json!({"runAsUser": 1000, "fsGroup": 2000})));
    // With a subdomain, only a remote of 1.35 or later could give the kernel home's name.
    spec.set("setHostnameAsFQDN", spec["subdomain"].is_null() && random.bool());
    let mut pod = pod(&format!("{}-{number}", "p".repeat([1, 52, 70][random.usize(..3)])), spec);
    for (map, value) in [("labels", "a"), ("annotations", "two\n\"lines\"")] {
        KEYS.iter().filter(|_| random.bool()).for_each(|key| pod.slot("metadata").slot(map).set(key, value));
    }
    pod
}
