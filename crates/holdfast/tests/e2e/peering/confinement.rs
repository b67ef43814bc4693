//! What a thief could do with the identities of a peering.

use anyhow::Result;
use holdfast_core::api::{Json, marks};
use holdfast_core::model::Token;
use holdfast_core::naming::installed::POD_SECURITY;
use holdfast_lab::{Api, Cluster, Method, Route, User};
use serde_json::{Value, json};

use super::network::GATEWAYS_SECRET;
use crate::kit::*;

const NAMESPACES: &str = "/api/v1/namespaces";

/// `verb` is `get`, `create`, `patch` or `delete`.
async fn refused(api: &Api, verb: &str, path: &str, body: Value, words: &str) {
    let outcome = match verb {
        "get" => api.require(path).await.map(drop),
        "create" => api.create(path, &body).await.map(drop),
        "patch" => api.patch(path, &body).await.map(drop),
        _ => api.delete(path).await.map(drop),
    };
    let why = outcome.map_or_else(|error| format!("{error:#}"), |()| "it was allowed".into());
    assert!(why.contains(words), "{verb} {path} {body}: {why}");
}

async fn assert_no_admin(cluster: &Cluster, account: &str) -> Result<()> {
    let user = format!("--as=system:serviceaccount:{account}");
    let permissions =
        cluster.kubectl(&["auth", "can-i", "--list", "--no-headers", "-n", "kube-system", &user]).await?;
    assert!(permissions.contains("namespaces"), "{permissions}");
    let mighty = ["*", "escalate", "impersonate", "clusterrolebindings", "nodes/proxy", "pods/exec"];
    for line in permissions.lines().filter(|line| !line.starts_with(' ')) {
        assert!(!mighty.iter().any(|word| line.contains(word)), "{line}");
    }
    Ok(())
}

pub async fn on_the_remote(desk: &Desk, token: &str, place: &str) -> Result<()> {
    let (remote, own) = (&desk.pair.remote, Token::read(token).unwrap().account.namespace);
    let api = remote.api_for(&User::token(token), Route::Direct)?;
    for account in ["agent", "keeper", "relay"] {
        assert_no_admin(remote, &format!("{own}:{account}")).await?;
    }
    assert_eq!(api.raw(Method::GET, &path_in(place, "secrets"), None).await?.code, 200);
    for path in [
        "/api/v1/secrets".into(),
        "/api/v1/pods".into(),
        path_in("default", "configmaps"),
        path_in(&own, "secrets"),
    ] {
        refused(&api, "get", &path, Value::Null, "forbidden").await;
    }
    let ours = api.list(NAMESPACES).await?.into_iter().find(|namespace| name(namespace) == place).unwrap();
    let labels = |level: &str| json!({marks::HOME: ours["metadata"]["labels"][marks::HOME], marks::NODE: NODE, POD_SECURITY: level});
    let namespace = |name: &str, level| json!({"metadata": {"name": name, "labels": labels(level)}});
    let binding = |user: Value| json!({"metadata": {"name": "more"}, "roleRef": {"kind": "ClusterRole", "name": format!("{own}-twins")}, "subjects": [user]});
    let agent = json!({"kind": "ServiceAccount", "namespace": own, "name": "agent"});
    let admin = json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}});
    let stranger = json!({"kind": "User", "name": "thief"});
    let exposed = |spec| merged(service("open"), json!({"spec": spec}));
    let (claims, by_name) =
        (path_in(place, "persistentvolumeclaims"), json!({"spec": {"volumeName": "owners"}}));
    api.create(&claims, &claim("bystander", "")).await?;
    for (verb, path, body, words) in [
        ("create", claims.clone(), merged(claim("bystander", ""), by_name.clone()), "by name"),
        ("patch", format!("{claims}/bystander"), by_name, "by name"),
        ("create", NAMESPACES.into(), namespace("payroll", "baseline"), "namespace name"),
        ("create", NAMESPACES.into(), namespace(&format!("x{place}"), "privileged"), "no laxer"),
        (
            "create",
            NAMESPACES.into(),
            merged(namespace(&format!("x{place}"), "baseline"), admin),
            "admin access",
        ),
        ("patch", namespace_path("default"), namespace("default", "baseline"), "bear its marks"),
        ("patch", namespace_path(place), namespace(place, "privileged"), "only mark"),
        ("delete", namespace_path(&own), Value::Null, "bear its marks"),
        ("create", path_in("kube-system", "rolebindings"), binding(agent), "bear its marks"),
        ("create", path_in(place, "rolebindings"), binding(stranger), "its own role"),
        ("create", path_in(&own, "serviceaccounts/agent/token"), json!({"spec": {}}), "anchor"),
        ("create", path_in(place, "services"), exposed(json!({"externalIPs": ["192.0.2.1"]})), "by name"),
        ("create", path_in(place, "services"), exposed(json!({"type": "NodePort"})), "made public"),
        ("create", pods(place), pod_with("root", json!({"hostPID": true})), "PodSecurity"),
        ("create", pods("default"), pod("stray"), "forbidden"),
    ] {
        refused(&api, verb, &path, body, words).await;
    }
    api.delete(&format!("{claims}/bystander")).await.map(drop)
}

/// With the token of a gateway or a relay, and with the agent's, `token`, by way of them.
pub async fn of_the_network(desk: &Desk, token: &str, place: &str) -> Result<()> {
    let Pair { home, remote, .. } = &desk.pair;
    let own = &*Token::read(token).unwrap().account.namespace;
    let as_user = |user: &User| remote.api_for(user, Route::Direct);
    let (agent, relay) =
        (as_user(&User::token(token))?, as_user(&remote.service_account(own, "relay").await?)?);
    let gateway = as_user(&User::token(&held(&home.api().require(GATEWAYS_SECRET).await?, "token")))?;
    let at_home =
        home.api_for(&home.service_account(SYSTEM, &format!("{RELEASE}.gateway")).await?, Route::Direct)?;
    let binding = |role: &str, account: &str| {
        let subject = json!({"kind": "ServiceAccount", "namespace": own, "name": account});
        json!({"metadata": {"name": "more"}, "roleRef": {"kind": "ClusterRole", "name": format!("{own}-{role}")}, "subjects": [subject]})
    };
    let stand_in = |spec| {
        let metadata = json!({"name": "home-probe", "labels": {marks::STAND_IN: "true"}});
        json!({"metadata": metadata, "spec": merged(json!({"ports": [{"port": 80}]}), spec)})
    };
    let slice = |service: &str, mark: &str| {
        let labels = json!({"kubernetes.io/service-name": service, mark: "gone"});
        json!({"metadata": {"name": "probe", "labels": labels}, "addressType": "IPv4", "endpoints": []})
    };
    let (services, slices, bindings) =
        (path_in(own, "services"), path_in(place, "endpointslices"), path_in(place, "rolebindings"));
    relay.create(&format!("{services}?dryRun=All"), &stand_in(json!({}))).await?;
    relay.create(&format!("{slices}?dryRun=All"), &slice("web", marks::RELAY)).await?;
    let anothers = relay.list(&format!("{slices}?labelSelector=!holdfast.dev%2Frelay")).await?.remove(0);
    let (anothers, none) = (format!("{slices}/{}", name(&anothers)), || Value::Null);
    let public = stand_in(json!({"externalIPs": ["192.0.2.1"]}));
    let taken = json!({"metadata": {"labels": {marks::RELAY: "mine"}}});
    let (slices_in, of_relays) =
        (|namespace| path_in(namespace, "endpointslices"), "EndpointSlices of relays");
    for (api, verb, path, body, words) in [
        (&agent, "create", bindings.clone(), binding("twins", "relay"), "its own role"),
        (&agent, "create", bindings, binding("doors", "gateway"), "its own role"),
        (&agent, "create", path_in(own, "serviceaccounts/gateway/token"), json!({"spec": {}}), "anchor"),
        (&agent, "create", path_in(own, "serviceaccounts/relay/token"), json!({"spec": {}}), "forbidden"),
        (&agent, "delete", path_in(own, "deployments/relay"), none(), "forbidden"),
        (&relay, "create", services.clone(), service("plain"), "only stand-ins"),
        (&relay, "delete", format!("{services}/dns"), none(), "only stand-ins"),
        (&relay, "create", services.clone(), stand_in(json!({"type": "NodePort"})), "plain ClusterIP"),
        (&relay, "create", services.clone(), public, "plain ClusterIP"),
        (&relay, "create", services, stand_in(json!({"selector": {"a": "b"}})), "plain ClusterIP"),
        (&relay, "create", path_in(place, "services"), stand_in(json!({})), "forbidden"),
        (&relay, "create", slices, slice("web", "other"), of_relays),
        (&relay, "create", slices_in(own), slice("dns", marks::RELAY), of_relays),
        (&relay, "patch", anothers.clone(), taken, of_relays),
        (&relay, "delete", anothers, none(), of_relays),
        (&relay, "create", slices_in("default"), slice("kubernetes", marks::RELAY), "forbidden"),
        (&relay, "get", path_in(own, "secrets"), none(), "forbidden"),
        (&relay, "get", path_in(place, "secrets"), none(), "forbidden"),
        (&relay, "get", pods("default"), none(), "forbidden"),
        (&gateway, "get", pods(place), none(), "forbidden"),
        (&gateway, "get", path_in(own, "secrets/relay"), none(), "forbidden"),
        (&gateway, "create", path_in(own, "serviceaccounts/gateway/token"), json!({"spec": {}}), "forbidden"),
        (&at_home, "get", path_in(SYSTEM, "secrets"), none(), "forbidden"),
        (&at_home, "get", path_in(SYSTEM, &format!("secrets/{RELEASE}-remote")), none(), "forbidden"),
        (&at_home, "patch", NODE_PATH.into(), json!({}), "forbidden"),
    ] {
        refused(api, verb, &path, body, words).await;
    }
    Ok(())
}

pub async fn at_home(desk: &Desk) -> Result<()> {
    let home = &desk.pair.home;
    assert_no_admin(home, &format!("{SYSTEM}:{RELEASE}")).await?;
    let api = home.api_for(&home.service_account(SYSTEM, RELEASE).await?, Route::Direct)?;
    let agent = home.api().list(&parts(SYSTEM, "agent")).await?.remove(0);
    let label = json!({"metadata": {"labels": {"a": "b"}}});
    let hook = format!("{ADMISSION}/mutatingwebhookconfigurations/{RELEASE}");
    let widened =
        merged(api.require(&hook).await?, json!({"webhooks": [{"rules": [{"resources": ["secrets"]}]}]}));
    let disk = json!({"metadata": {"name": "root"}, "spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1"}, "hostPath": {"path": "/"}}});
    let bound =
        json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name(&agent)}}});
    let claims = path_in("default", "persistentvolumeclaims");
    home.api().create(&claims, &claim("bystander", "")).await?;
    home.api().create(&pods("default"), &pod_with("bystander", json!({"schedulerName": "none"}))).await?;
    let bystanders = [format!("{claims}/bystander"), pod_path("default", "bystander")];
    let [of_claim, of_pod] = bystanders.each_ref().map(|path| format!("{path}/status"));
    let unbound = json!({"status": {"conditions": [{"type": marks::REMOTE_BOUND, "status": "False"}]}});
    api.patch(&of_claim, &unbound).await?;
    api.patch(&of_pod, &json!({"status": {"reason": "AwaitingDependency", "message": "why"}})).await?;
    let answer = |place| json!({"status": {"conditions": [{"type": format!("{}{place}", marks::ANSWER), "status": "False"}]}});
    api.patch(&of_pod, &answer(NODE)).await?;
    // It stays gated, since the rest of its gang never comes.
    let lonely = json!({"metadata": {"labels": {marks::GANG: "lonely", marks::GANG_SIZE: "2"}}, "spec": {"nodeSelector": null}});
    let gated = path_of(&home.api().create(&pods("shop"), &merged(pod("gated"), lonely)).await?);
    let ungating = |node| json!({"spec": {"schedulingGates": [], "nodeSelector": {marks::NODE: node}}});
    let hastened = json!({"spec": {"activeDeadlineSeconds": 1}});
    let disowned = json!({"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Secret", "name": "none", "uid": "0"}]}});
    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/home-node-1";
    let own_token = path_in(SYSTEM, &format!("serviceaccounts/{RELEASE}/token"));
    for (verb, path, body, words) in [
        ("patch", of_claim, disowned, "capacity of a claim"),
        ("patch", of_pod.clone(), label.clone(), "pods of its own node"),
        ("patch", of_pod.clone(), answer("other"), "pods of its own node"),
        ("patch", bystanders[1].clone(), hastened.clone(), "pods of its own node"),
        ("delete", bystanders[1].clone(), Value::Null, "pods of its own node"),
        ("patch", gated.clone(), ungating("other"), "pods of its own node"),
        ("patch", gated.clone(), merged(ungating(NODE), hastened.clone()), "pods of its own node"),
        ("patch", namespace_path("shop"), annotated(json!({}), "a", "b"), "its own label"),
        ("patch", of_pod, json!({"status": {"phase": "Failed"}}), "pods of its own node"),
        ("patch", "/api/v1/nodes/home-node-1".into(), label.clone(), "its own Node"),
        ("patch", lease.into(), label.clone(), "its own Node"),
        ("delete", path_of(&agent), Value::Null, "pods of its own node"),
        ("patch", namespace_path("shop"), label, "its own label"),
        ("patch", hook.clone(), json!({"webhooks": widened["webhooks"]}), "only the caBundle"),
        ("create", "/api/v1/persistentvolumes".into(), disk, "its own volumes"),
        ("create", path_in("shop", "serviceaccounts/default/token"), json!({"spec": {}}), "end with a pod"),
        ("create", own_token, bound, "none of the system's"),
        ("create", pods("default"), pod("stray"), "forbidden"),
    ] {
        refused(&api, verb, &path, body, words).await;
    }
    for path in bystanders.iter().chain([&gated]) {
        home.api().delete(path).await?;
    }
    assert!(!agent["spec"]["containers"][0]["args"].items().is_empty() && node_of(&agent) != NODE);
    Ok(())
}

/// For an agent with a preset that lets it approve.
pub async fn of_certificates(desk: &Desk, faults: &Faults) -> Result<()> {
    const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
    let home = &desk.pair.home;
    let api = home.api_for(&home.service_account(SYSTEM, RELEASE).await?, Route::Direct)?;
    let is_own = |request: &Value| {
        name(request).starts_with("holdfast-") && request["status"]["certificate"].is_string()
    };
    let own = until_any(home, REQUESTS, is_own).await?["spec"].take();
    let spec = json!({"request": own["request"], "signerName": own["signerName"], "usages": own["usages"]});
    let request = object("anothers", spec);
    home.api().create(REQUESTS, &request).await?;
    let approval = json!({"status": {"conditions": [{"type": "Approved", "status": "True"}]}});
    let approved = api.patch(&format!("{REQUESTS}/anothers/approval"), &approval).await;
    faults.unless(fails_with(approved, "its own requests"), "the agent may approve another's request");
    let other = json!({"metadata": {"name": "other"}, "spec": {"signerName": "example.com/other"}});
    let asked = api.create(REQUESTS, &merged(request, other)).await;
    faults.unless(fails_with(asked, "its signer"), "the agent may ask another signer");
    Ok(())
}
