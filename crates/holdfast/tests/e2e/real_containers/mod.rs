//! What a container really sees and does, on a real kubelet.

mod debugging;
mod images;
mod readiness;
mod restart_policies;

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use holdfast_lab::{ClusterSpec, can_run, real_nodes_possible};
use serde_json::{Value, json};

use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_real_kubelet_runs_the_pod_that_was_asked_for() -> Result<()> {
    if !can_run(real_nodes_possible()) {
        return Ok(());
    }
    let cluster = |name| ClusterSpec::new(name).feature_gate("ContainerRestartRules");
    let pair = Pair::with(cluster("home").sim_nodes(1), cluster("remote").real_nodes(1)).await?;
    // It has agents of its own, and waits for the last to come to rest.
    a_real_job_completes_exactly_once(&pair).await?;
    let _agent = start_agent(&pair, &[])?;
    all([
        Box::pin(reads_a_home_secret(Space::new(&pair, "shop").await?)),
        Box::pin(restart_policies::finished_container(Space::new(&pair, "finished").await?)),
        Box::pin(restart_policies::failed_init_container(Space::new(&pair, "failed").await?)),
        Box::pin(readiness::closed_gate(Space::new(&pair, "gated").await?)),
        Box::pin(images::mistyped(Space::new(&pair, "mistyped").await?)),
        Box::pin(debugging::refused_profile(Space::new(&pair, "debugged").await?)),
    ])
    .await
}

async fn reads_a_home_secret(shop: Space<'_>) -> Result<()> {
    let pair = shop.pair;
    shop.furnish().await?;
    let env = json!([
        {"name": "SECRET", "valueFrom": {"secretKeyRef": {"name": "creds", "key": "key"}}},
        {"name": "NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
    ]);
    let (pod, twin) =
        shop.run(&merged(mounting_pod("web"), json!({"spec": {"containers": [{"env": env}]}}))).await?;
    let print = async |command: &str| sh_in(&pair.remote, &twin, command).await;
    let account =
        async |file: &str| print(&format!("cat /var/run/secrets/kubernetes.io/serviceaccount/{file}")).await;

    assert_eq!(print("cat /creds/key").await?, "open sesame");
    assert_eq!(print("cat /settings/key").await?, "verbose");
    assert_eq!(print("echo $SECRET in $NAMESPACE").await?, "open sesame in shop\n");
    assert_eq!(account("namespace").await?, "shop");
    assert_eq!(account("ca.crt").await?, std::fs::read_to_string(pair.home.ca_file())?);
    let token = account("token").await?;
    let user = &review(&pair.home, &token, &[]).await?["user"];
    assert_eq!(user["username"], "system:serviceaccount:shop:default");
    assert_eq!(user["extra"]["authentication.kubernetes.io/pod-uid"][0], uid(&pod));
    assert_ne!(review(&pair.remote, &token, &[]).await?["authenticated"], true);
    Ok(())
}

async fn a_real_job_completes_exactly_once(pair: &Pair) -> Result<()> {
    const FLAGS: [&str; 1] = ["--allow-host-access"];
    let mut agent = serve(pair, &FLAGS).await?;
    let batch = Space::new(pair, "batch").await?;
    // The container keeps the count itself, in a file that outlives any pod.
    let tally = pair.lab.dir().join("tally");
    std::fs::write(&tally, "")?;
    let work = "echo start >>/tally; until grep -q go /tally; do sleep 0.2; done; echo end >>/tally";
    let spec = json!({
        "restartPolicy": "Never",
        "volumes": [{"name": "tally", "hostPath": {"path": tally, "type": "File"}}],
        "containers": [{"command": ["sh", "-c", work], "volumeMounts": [{"name": "tally", "mountPath": "/tally"}]}],
    });
    let template = json!({"spec": pod_with("", spec)["spec"]});
    batch.create("jobs", &json!({"metadata": {"name": "count"}, "spec": {"template": template}})).await?;

    // Ever longer lives put the kills before, between and after the steps of a start.
    for life in 1..=12 {
        tokio::time::sleep(life * Duration::from_millis(60)).await;
        agent.kill();
        agent = start_agent(pair, &FLAGS)?;
    }
    let pod = batch.ready_pods(1).await?.remove(0);
    let twin = pair.twin_of(&pod).await?;
    until_true("the work to start", async || Ok(!std::fs::read_to_string(&tally)?.is_empty())).await?;

    // The work ends unseen.
    agent.kill();
    writeln!(std::fs::File::options().append(true).open(&tally)?, "go")?;
    until(&pair.remote, &path_of(&twin), |twin| phase(twin) == "Succeeded").await?;
    let _agent = start_agent(pair, &FLAGS)?;
    let job = batch.until("jobs/count", |job| holds(job, "Complete")).await?;
    assert_eq!((&job["status"]["succeeded"], &job["status"]["failed"]), (&json!(1), &Value::Null));
    until_idle(pair).await?;
    assert_eq!(std::fs::read_to_string(&tally)?, "start\ngo\nend\n");
    let pods = batch.list("pods").await?;
    assert_eq!(pods.iter().map(|pod| (uid(pod), phase(pod))).collect::<Vec<_>>(), [(uid(&pod), "Succeeded")]);
    assert_eq!(container(&pods[0])["state"]["terminated"]["exitCode"], 0);
    Ok(())
}
