//! What a tenant's users do.

use std::process::Command;

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_lab::{IMAGE, eventually};
use serde_json::{Value, json};

use super::host::{TEAM, Tenant};
use crate::kit::*;

pub fn bare(name: &str, more: Value) -> Value {
    let spec = json!({"terminationGracePeriodSeconds": 1, "containers": [{"name": "main", "image": IMAGE}]});
    let metadata = json!({"name": name, "namespace": "front"});
    merged(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}), more)
}

pub async fn install(tenant: &Tenant<'_>) -> Result<()> {
    let mut helm = tenant.host.terminal.typed(Command::new("helm"), "install shop --wait --timeout 270s");
    helm.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/tenant/shop"))
        .env("KUBECONFIG", &tenant.kubeconfig);
    let installed = Said::by(helm).await?.ok();
    tenant.until_ready(3).await.and(installed).map(drop)
}

/// Waits until each address leads to this pod.
async fn reaches(tenant: &Tenant<'_>, from: &str, addresses: &[&str], pod: &Value) -> Result<()> {
    let script =
        format!("for one in {}; do timeout 3 wget -qO- $one || echo $one; done", addresses.join(" "));
    eventually(PATIENCE, &script, || async {
        let said = tenant.sh(from, &script).await?.ok()?;
        ensure!(said.lines().eq(addresses.iter().map(|_| uid(pod))), "{said}");
        Ok(())
    })
    .await
}

pub async fn works(tenant: &Tenant<'_>) -> Result<()> {
    let (db, web) =
        (tenant.get("pod -n back db-0").await?, tenant.get("pods -n front").await?["items"][0].take());
    let services = tenant.get("services -A").await?;
    let address = |namespace: &str, wanted: &str| {
        let is_it = |one: &&Value| namespace_of(one) == namespace && name(one) == wanted;
        services["items"].items().iter().find(is_it).unwrap()["spec"]["clusterIP"].text()
    };
    let pod_ip = format!("{}:8080", db["status"]["podIP"].text());
    let back = [
        "web.back",
        "web.back.svc",
        "web.back.svc.cluster.local",
        "db.back:8080",
        "db-0.db.back.svc.cluster.local:8080",
        address("back", "web"),
        &pod_ip,
    ];
    reaches(tenant, "front", &back, &db).await?;
    reaches(tenant, "back", &["web", "db-0.db:8080", "$(hostname -f):8080"], &db).await?;
    reaches(tenant, "back", &["web.front", address("front", "web")], &web).await?;
    reaches(tenant, "front", &["web", "$WEB_SERVICE_HOST:$WEB_SERVICE_PORT"], &web).await?;

    let about = "echo $(hostname) $WHERE $(cat /creds/key); env | grep _SERVICE_HOST | cut -d= -f1 | sort";
    let seen = tenant.sh("back", about).await?.ok()?;
    assert_eq!(seen, "db-0 back for back\nHOOK_SERVICE_HOST\nKUBERNETES_SERVICE_HOST\nWEB_SERVICE_HOST\n");
    let script = format!(
        "nslookup -type=srv _http._tcp.db.back.svc.cluster.local; nslookup {}",
        address("back", "web")
    );
    let records = tenant.sh("front", &script).await?.out;
    assert!(records.contains("8080 db-0.db.back.svc.cluster.local"), "{records}");
    assert!(records.contains("name = web.back.svc.cluster.local"), "{records}");
    for server in ["kubernetes.default", address("default", "kubernetes")] {
        let account = "/var/run/secrets/kubernetes.io/serviceaccount";
        let script = format!(
            "kubectl -s https://{server} --certificate-authority {account}/ca.crt --token $(cat {account}/token) get ns front -o name"
        );
        let said =
            tenant.attempt("exec -n back deployment/operator -c operator -- sh -c", &[&script]).await?;
        assert_eq!(said.ok()?, "namespace/front\n");
    }
    tenant.attempt("create service clusterip web -n back --tcp=80", &[]).await?.refuses("already exists")?;

    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "one", "namespace": "front"}});
    eventually(PATIENCE, "the webhook", || tenant.apply(&widget)).await?;
    let widget = tenant.until("widget -n front one", |widget| annotation(widget, "seen") == "yes").await?;
    assert_eq!(widget["metadata"]["labels"]["admitted"], "yes");
    Ok(())
}

pub async fn stay_apart(one: &Tenant<'_>, other: &Tenant<'_>) -> Result<()> {
    one.kubectl("create service clusterip only-here -n back --tcp=80").await?;
    one.until_sh("back", "nslookup only-here.back.svc.cluster.local").await?;
    other.attempt("get service only-here -n back", &[]).await?.refuses("NotFound")?;
    let held = one.host.holds(&one.made()).await?;
    let hashed = |start: &str| {
        held.iter().find(|object| object.starts_with(start)).unwrap().split(' ').nth(1).unwrap()
    };
    let (service, secret) = (hashed("Service web-back-"), hashed("Secret creds-back-"));
    let address = one.get("service -n back web").await?["spec"]["clusterIP"].take();
    let spellings =
        ["only-here.back", &format!("{service}.{TEAM}"), &format!("{service}.back"), "tenant-a.team"]
            .map(|name| format!("{name}.svc.cluster.local"));
    for name in spellings.iter().map(String::as_str).chain([address.text()]) {
        let said = other.sh("front", &format!("nslookup {name}")).await?.out;
        assert!(!said.contains("Name:") && !said.contains("name ="), "{said}");
    }

    // A pod that bears the other tenant's marks, and asks for its Secrets by their names on the host.
    let theirs = one.twin("db-0").await?;
    let volumes = [secret, "tenant-a"].map(|secret| json!({"secret": {"name": secret, "optional": true}}));
    let forged = json!({
        "metadata": {"labels": merged(theirs["metadata"]["labels"].clone(), json!({marks::TENANT: "a", "app.kubernetes.io/component": "control-plane"}))},
        "spec": {"volumes": [{"name": "loot", "projected": {"sources": volumes}}], "containers": [{"volumeMounts": [{"name": "loot", "mountPath": "/loot"}]}]},
    });
    other.apply(&bare("forger", forged)).await?;
    other.until_ready(4).await?;
    assert_eq!(other.kubectl("exec -n front forger -- ls /loot").await?, "");
    let twin = other.twin("forger").await?;
    let slices = one.host.cluster.api().list(&path_in(TEAM, "endpointslices")).await?;
    let serves = |slice: &&Value| {
        slice["endpoints"].items().iter().any(|endpoint| endpoint["targetRef"]["uid"] == uid(&twin))
    };
    for slice in slices.iter().filter(serves) {
        assert!(
            slice["metadata"]["labels"][marks::NODE] == other.name && name(slice).starts_with("web-front-"),
            "{slice}"
        );
    }
    other.kubectl("delete pod -n front forger").await?;
    one.kubectl("delete service only-here -n back").await.map(drop)
}

pub async fn keeps_to_the_baseline(tenant: &Tenant<'_>) -> Result<()> {
    let privileged = json!({"spec": {"containers": [{"securityContext": {"privileged": true}}]}});
    tenant.apply(&bare("root", privileged)).await?;
    let is_refused =
        |pod: &Value| pod["status"]["reason"] == "NotOffloaded" && message(pod).contains("privileged");
    tenant.until("pod -n front root", is_refused).await?;
    tenant.kubectl("delete pod -n front root").await.map(drop)
}

pub async fn sees_its_quota(tenant: &Tenant<'_>) -> Result<()> {
    // The quota's 10, less what the others in the namespace request.
    let is_what_is_left = |cpu: &str| cpu.strip_suffix('m').is_some_and(|cpu| cpu.len() == 4);
    tenant.until("node b", |node| is_what_is_left(node["status"]["allocatable"]["cpu"].text())).await?;
    Ok(())
}

/// The test stands in for the host's load balancer and ingress controller.
pub async fn is_served_by_the_host(tenant: &Tenant<'_>) -> Result<()> {
    let (host, status) =
        (&tenant.host.cluster, json!({"loadBalancer": {"ingress": [{"hostname": "door.test"}]}}));
    for (resource, how) in [
        ("services", "service loadbalancer door --tcp=80"),
        ("ingresses", "ingress door --default-backend=door:80"),
    ] {
        tenant.kubectl(&format!("create {how} -n front")).await?;
        let copy = until_any(host, &path_in(TEAM, resource), |it| name(it).starts_with("door-")).await?;
        host.api()
            .patch(&path_in(TEAM, &format!("{resource}/{}/status", name(&copy))), &json!({"status": status}))
            .await?;
        tenant.until(&format!("{resource} door -n front"), |it| it["status"] == status).await?;
    }
    tenant.kubectl("delete service/door ingress/door -n front").await.map(drop)
}

pub async fn delete_in_the_worst_order(tenant: &Tenant<'_>) -> Result<()> {
    for kinds in ["serviceaccounts,secrets,configmaps", "services,persistentvolumeclaims"] {
        for namespace in ["front", "back"] {
            tenant.kubectl(&format!("delete {kinds} --all --wait=false -n {namespace}")).await?;
        }
    }
    tenant.kubectl("delete --wait=false crd/widgets.example.com namespace/front namespace/back").await?;
    tenant.until("namespaces", |all| !all["items"].items().iter().any(is_terminating)).await?;
    eventually(PATIENCE, "the host to be clean", || async {
        // These stand for the `kubernetes` Service of the tenant, and of the empty one after a lost etcd.
        let left = tenant.host.holds(&tenant.made()).await?;
        ensure!(left.iter().all(|one| one.starts_with("Service kubernetes-default-")), "{left:?}");
        Ok(())
    })
    .await
}
