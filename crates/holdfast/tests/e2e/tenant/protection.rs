//! What keeps a tenant's pods, watchers and credentials safe through its commands.

use anyhow::{Context, Result, ensure};
use holdfast_core::api::{Json, marks, version_of};
use holdfast_core::model::stored_text;
use serde_json::{Value, json};

use super::host::{TEAM, Tenant};
use crate::kit::*;

async fn pause_refuses(tenant: &Tenant<'_>, words: &str) -> Result<()> {
    tenant.host.refuses(&format!("pause {} --yes", tenant.name), words).await
}

/// For a tenant whose control plane is down.
pub async fn pause_needs_an_answer(tenant: &Tenant<'_>) -> Result<()> {
    pause_refuses(tenant, "may be an orphan").await
}

/// As an `orphans --adopt` that was killed leaves it.
pub async fn pause_counts_a_marked_orphan(tenant: &Tenant<'_>, pod: &str) -> Result<()> {
    let (api, twin) = (tenant.host.cluster.api(), &tenant.twin(pod).await?);
    let marked = |verdict: Value| json!({"metadata": {"annotations": {marks::VERDICT: verdict}}});
    api.patch(&path_of(twin), &marked("adopt".into())).await?;
    pause_refuses(tenant, "1 of its pods are orphans").await?;
    api.patch(&path_of(twin), &marked(Value::Null)).await.map(drop)
}

pub async fn version(tenant: &Tenant<'_>) -> Result<u64> {
    Ok(version_of(&serde_json::from_str(&tenant.kubectl("get --raw /api/v1/namespaces").await?)?))
}

/// After a restore. `seen` is a version from before it.
pub async fn watchers_list_again(tenant: &Tenant<'_>, seen: u64) -> Result<()> {
    // The API server has a cache for pods, and leaves Events to etcd.
    for resource in ["pods", "events"] {
        let watch =
            format!("get --raw /api/v1/{resource}?watch=true&timeoutSeconds=3&resourceVersion={seen}");
        let said = tenant.kubectl(&watch).await?;
        ensure!(said.contains(r#""code":410"#), "a watch of {resource} goes on from {seen}: {said:.300}");
    }
    let now = version(tenant).await?;
    ensure!(now > seen, "the version has gone back from {seen} to {now}");
    Ok(())
}

/// Voids the kubeconfig that `tenant` has, and returns the tenant with a new one.
pub async fn revokes(tenant: Tenant<'_>) -> Result<Tenant<'_>> {
    let (host, stem) = (tenant.host, format!("tenant-{}", tenant.name));
    let secret = async || host.cluster.api().require(&path_in(TEAM, &format!("secrets/{stem}"))).await;
    let server = tenant.server().await?;
    let (leaked, file) = (secret().await?, host.lab.dir().join("from-secret.kubeconfig"));
    let with = async |secret: &Value| {
        std::fs::write(&file, stored_text(secret, "kubeconfig").context("the Secret has no kubeconfig")?)?;
        tenant.attempt(&format!("get nodes --server {server} --kubeconfig {}", file.display()), &[]).await
    };
    let at_the_kubelet_port = async || {
        let pod = tenant.control_plane().await?;
        let mut kubectl = host.cluster.command(host.cluster.tools().path("kubectl").await?)?;
        kubectl.arg(format!("--server=https://{}:10250", pod["status"]["podIP"].text()));
        kubectl.arg("--kubeconfig").arg(&file).args(["--insecure-skip-tls-verify", "get", "--raw", "/pods"]);
        Said::by(host.terminal.typed(kubectl, "")).await
    };
    with(&leaked).await?.ok()?;
    at_the_kubelet_port().await?.ok()?;

    host.tenant(&format!("revoke {} --yes", tenant.name)).await?;
    tenant.attempt("get --raw /api/v1/nodes", &[]).await?.refuses("must be logged in")?;
    with(&leaked).await?.refuses("must be logged in")?;
    at_the_kubelet_port().await?.refuses("must be logged in")?;
    let renewed = secret().await?;
    with(&renewed).await?.ok()?;

    std::fs::remove_file(&tenant.kubeconfig)?;
    let tenant = host.connect(tenant.name).await?;
    until_true("aggregated APIs to be told", async || {
        let published = tenant.get("configmap -n kube-system extension-apiserver-authentication").await?;
        Ok(published["data"]["client-ca-file"].as_str() == stored_text(&renewed, "client-ca.crt").as_deref())
    })
    .await?;
    Ok(tenant)
}
