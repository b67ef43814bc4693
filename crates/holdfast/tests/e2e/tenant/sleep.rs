//! A tenant with all its options: it sees its host, keeps snapshots, and sleeps.

use std::net::TcpListener;
use std::process::Command;

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::{IMAGE, can_run, eventually, real_nodes_possible};
use serde_json::{Value, json};

use super::host::{self, Host, TEAM, Tenant};
use crate::kit::*;
use crate::machines::moto;

async fn listed(host: &Host) -> Result<Value> {
    Ok(host.terminal.json(&format!("tenant list -n {TEAM}")).await?["items"][0].take())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tenant_sees_its_host_keeps_snapshots_and_sleeps() -> Result<()> {
    if !can_run(real_nodes_possible().and(host::socat().and(moto()).map(drop))) {
        return Ok(());
    }
    let host = Host::with(|spec| spec.metrics_server()).await?;
    let (cluster, node) = (&host.cluster, host.cluster.real_nodes()[0].name());
    add_namespace(cluster, "infra").await?;
    for line in [
        &format!("label node {node} topology.kubernetes.io/zone=north"),
        &format!("run db -n infra --image={IMAGE} --port=80 --expose --command -- httpd -f -p 80 -h /etc"),
    ] {
        eventually(PATIENCE, line, || kubectl_line(cluster, line)).await?;
    }
    cluster.api().create(&path_in(TEAM, "persistentvolumeclaims"), &claim("vault", "")).await?;
    let seen = "--host-nodes --host-services infra/db --storage-classes fast --ingress-classes edge";
    host.tenant(&format!("create a -f values.yaml {seen} --snapshot-to claim://vault --kubeconfig $ADMIN"))
        .await?;
    let tenant = host.connect("a").await?;
    sees_its_host(&tenant).await?;
    keeps_snapshots(&tenant).await?;

    host.tenant("create a --sleep-after 10s --kubeconfig $ADMIN").await?;
    let twins = tenant.twins().await?;
    until_gone(cluster, &pod_path(TEAM, "tenant-a-0")).await?;
    until_true("its pods to stop", async || Ok(tenant.twins().await?.is_empty())).await?;
    assert_eq!((listed(&host).await?["status"].text(), twins.len()), ("Asleep", 1));
    assert!(tenant.kubectl("get pods").await?.contains("each-"));
    tenant.until_ready(1).await?;

    host.tenant("delete a --yes --kubeconfig $ADMIN").await?;
    assert_eq!(
        kubectl_line(
            cluster,
            "get clusterroles,clusterrolebindings,cronjobs,jobs,deployments -A -l holdfast.dev/tenant -o name"
        )
        .await?,
        ""
    );
    assert_eq!(
        host.holds("any!=thing").await?.iter().filter(|it| it.contains("Claim")).collect::<Vec<_>>(),
        ["PersistentVolumeClaim vault"]
    );
    Ok(())
}

async fn sees_its_host(tenant: &Tenant<'_>) -> Result<()> {
    let (host, selector) = (tenant.host, json!({"topology.kubernetes.io/zone": "north"}));
    let spec = json!({"nodeSelector": selector, "terminationGracePeriodSeconds": 1, "containers": [{"name": "main", "image": IMAGE}]});
    let labels = json!({"app": "each"});
    let set = object(
        "each",
        json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}}),
    );
    tenant.apply(&merged(set, json!({"apiVersion": "apps/v1", "kind": "DaemonSet"}))).await?;
    let pod = tenant.until_ready(1).await?.remove(0);
    let node = tenant.get(&format!("node {}", node_of(&pod))).await?;
    assert_eq!(node["metadata"]["labels"]["kubernetes.io/hostname"], node_of(&tenant.twin("each").await?));

    let fetch = format!("exec {} -- timeout 3 wget -qO- db.infra/hostname", name(&pod));
    assert_eq!(eventually(PATIENCE, "the host's Service", || tenant.kubectl(&fetch)).await?, "db\n");
    tenant.kubectl("get storageclass/fast ingressclass/edge").await?;
    let top = || async {
        let top = tenant.kubectl("top pods").await?;
        ensure!(top.contains(name(&pod)), "it shows {top:?}");
        Ok(())
    };
    eventually(PATIENCE, "kubectl top", top).await?;
    tenant.kubectl("top nodes").await?;
    let listed = listed(host).await?;
    assert!(listed["status"] == "Ready" && listed["used"]["memory"].text() > "0Mi", "{listed}");
    Ok(())
}

async fn keeps_snapshots(tenant: &Tenant<'_>) -> Result<()> {
    let host = tenant.host;
    tenant.kubectl("create configmap early").await?;
    kubectl_line(&host.cluster, "create job now -n team --from=cronjob/tenant-a").await?;
    until(&host.cluster, &path_in(TEAM, "jobs/now"), |job| holds(job, "Complete")).await?;
    assert!(listed(host).await?["lastSnapshot"].is_string());
    let said = kubectl_line(&host.cluster, "logs -n team job/now").await?;
    let file = said.split(['/', ' ']).find(|word| word.contains(".db")).unwrap().trim_end_matches('.');
    tenant.kubectl("delete configmap early").await?;
    host.tenant(&format!("restore a claim://vault/{file} --yes")).await?;
    eventually(PATIENCE, "the restored ConfigMap", || tenant.kubectl("get configmap early")).await?;

    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
    let _moto = host.lab.spawn("moto", Command::new(moto()?).args(["-H", "127.0.0.1", "-p", &port]))?;
    let (endpoint, bucket) = (format!("http://127.0.0.1:{port}"), format!("http://127.0.0.1:{port}/backups"));
    until_true("a bucket", async || Ok(curl(&["-iX", "PUT", &bucket]).await?.contains("200 OK"))).await?;
    let on_aws = async |line: &str, input: Option<&str>| {
        let mut command = host.terminal.typed(holdfast(), line);
        command.envs([
            ("AWS_ENDPOINT_URL", &*endpoint),
            ("AWS_REGION", "us-east-1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]);
        command.envs([("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test")]);
        Said::hearing(command, input).await
    };
    let save = "tenant snapshot a s3://backups/a+b/ --keep 1 -n team";
    let first = on_aws(save, None).await?.ok()?;
    let first = first.split(' ').nth(1).unwrap().trim_end_matches('.');
    // The names have whole seconds.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let second = on_aws(save, None).await?.ok()?;
    assert!(second.contains(&format!("Deleted {first}")), "{second}");
    assert_eq!(curl(&[&bucket]).await?.matches("<Key>").count(), 1);
    let restore = |url: &str| format!("tenant restore a {} -n team", url.trim_end_matches('.'));
    on_aws(&restore(first), None).await?.refuses("cannot restore")?;
    // It asks only once it has fetched and checked the snapshot.
    on_aws(&restore(second.split(' ').nth(1).unwrap()), None).await?.refuses("pass --yes")?;

    // moto is here, so this is too.
    let request = json!({"image": "123456789012.dkr.ecr.us-east-1.amazonaws.com/shop:1"}).to_string();
    let login: Value = on_aws("ecr-login", Some(&request)).await?.ok()?.parse()?;
    assert_eq!(login["auth"]["123456789012.dkr.ecr.us-east-1.amazonaws.com"]["username"], "AWS");
    Ok(())
}
