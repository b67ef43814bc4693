use anyhow::Result;
use holdfast_lab::{ClusterSpec, Lab, Route, User, can_run, eventually, real_nodes_possible};
use serde_json::json;

use crate::{PATIENCE, PODS, is_ready, pod, pod_where};

#[tokio::test]
async fn containers_run_and_reach_each_other() -> Result<()> {
    if !can_run(real_nodes_possible()) {
        return Ok(());
    }
    let interfaces = || std::fs::read_dir("/sys/class/net").map(Iterator::count);
    let before = interfaces()?;
    let lab = Lab::new()?;
    let (home, remote) = tokio::try_join!(
        lab.cluster(ClusterSpec::new("home").networked()),
        lab.cluster(ClusterSpec::new("remote").real_nodes(2)),
    )?;
    assert_eq!(interfaces()?, before);

    let api = remote.api();
    for (name, node) in ["web", "client"].into_iter().zip(remote.real_nodes()) {
        let mut pod = pod(name);
        pod["spec"]["nodeName"] = json!(node.name());
        let serve = "echo started; echo hello >/tmp/index.html; exec httpd -f -h /tmp";
        pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", serve]);
        pod["spec"]["containers"][0]["readinessProbe"] =
            json!({"tcpSocket": {"port": 80}, "periodSeconds": 1});
        pod["metadata"]["labels"] = json!({"app": name});
        api.create(PODS, &pod).await?;
    }
    let service =
        json!({"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}});
    let service = api.create("/api/v1/namespaces/default/services", &service).await?;
    let web = pod_where(api, "web", is_ready).await?;
    pod_where(api, "client", is_ready).await?;
    assert_eq!(remote.kubectl(&["logs", "web"]).await?, "started\n");

    // From a pod on the other node, by way of the Service, with exec passing through the HTTP proxy.
    let proxy = remote.http_proxy(&User::admin())?;
    let config = remote.kubeconfig_for(&User::admin(), &proxy)?;
    let url = format!("http://{}", service["spec"]["clusterIP"].as_str().unwrap());
    let config = format!("--kubeconfig={}", config.display());
    let exec = [&config, "exec", "client", "--", "timeout", "2", "wget", "-qO-", &url];
    assert_eq!(eventually(PATIENCE, "the Service", || remote.kubectl(&exec)).await?, "hello\n");

    let url = format!("http://{}", web["status"]["podIP"].as_str().unwrap());
    let fetch = ["2", "busybox", "wget", "-Y", "off", "-qO-", &url];
    assert_eq!(home.run("timeout", &fetch).await?, "hello\n");
    remote.cut().await?;
    assert!(home.run("timeout", &fetch).await.is_err());
    assert_eq!(remote.run("timeout", &fetch).await?, "hello\n");
    remote.heal().await?;
    eventually(PATIENCE, "the link to heal", || home.run("timeout", &fetch)).await?;

    let kubectl = remote.tools().path("kubectl").await?;
    let config = format!("--kubeconfig={}", remote.kubeconfig_for(&User::admin(), Route::Inside)?.display());
    assert_eq!(home.run(&kubectl, &[&config, "get", "--raw", "/readyz"]).await?, "ok");
    Ok(())
}
