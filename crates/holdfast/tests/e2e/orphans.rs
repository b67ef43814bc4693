//! Twins whose home pod went while the agent was away.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_lab::throughout;
use serde_json::{Value, json};

use crate::kit::*;

/// Runs `holdfast orphans` and returns its output.
async fn orphans(pair: &Pair, args: &[&str]) -> Result<String> {
    let mut command = holdfast();
    command.arg("orphans").args(args).arg("--kubeconfig").arg(pair.home.kubeconfig());
    let process =
        pair.lab.spawn("orphans", command.arg("--remote-kubeconfig").arg(pair.remote.kubeconfig()))?;
    ensure!(process.wait(PATIENCE).await?.success(), "{}", process.log());
    Ok(process.log())
}

async fn until_braked(pair: &Pair, status: &str) -> Result<Value> {
    until(&pair.home, NODE_PATH, |node| condition(node, marks::ORPHANS_HELD)["status"] == status).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_found_orphan_waits_out_its_quarantine_with_its_copies() -> Result<()> {
    const QUARANTINE: Duration = Duration::from_secs(10);
    let pair = Pair::start().await?;
    let agent = serve(&pair, &[]).await?;
    let shop = Space::new(&pair, "shop").await?;
    shop.furnish().await?;
    let (lost, orphan) = shop.run(&mounting_pod("lost")).await?;
    let (reused, outdated) = shop.run(&pod("reused")).await?;
    // Ages are kept in whole seconds, and the name's next holder must be the younger.
    tokio::time::sleep(Duration::from_secs(1)).await;
    agent.kill();
    force_delete(&pair.home, &lost).await?;
    force_delete(&pair.home, &reused).await?;

    let (started, _agent) = (Instant::now(), start_agent(&pair, &["--orphan-quarantine", "10s"])?);
    let (_, successor) = shop.run(&pod("reused")).await?;
    assert_ne!(uid(&successor), uid(&outdated));
    until_gone(&pair.remote, &beside(&orphan, "secrets/creds")).await?;
    assert_eq!(pair.remote.api().get(&path_of(&orphan)).await?, None, "a copy went before its orphan");
    let stopped = |twin: &Value| {
        shop.runs().iter().find(|run| run.uid == uid(twin)).and_then(|run| run.stopped).unwrap()
    };
    assert!(stopped(&orphan) - started >= QUARANTINE);
    assert!(stopped(&outdated) < stopped(&orphan), "a reused name needs no quarantine");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn many_orphans_are_held_until_the_operator_settles_them() -> Result<()> {
    const FLAGS: [&str; 2] = ["--orphan-quarantine", "1s"];
    let pair = Pair::start().await?;
    let agent = serve(&pair, &FLAGS).await?;
    let shop = Space::new(&pair, "shop").await?;
    shop.furnish().await?;
    for number in 0..12 {
        let name = format!("web-{number:02}");
        shop.create("pods", &labelled(mounting_pod(&name), &name)).await?;
    }
    shop.create("services", &service("web-03")).await?;
    let pods = shop.ready_pods(12).await?;
    let twins = pair.remote.api().list("/api/v1/pods").await?;
    until_there(&pair.remote, &beside(&twins[3], "services/web-03")).await?;
    assert_eq!(orphans(&pair, &[]).await?, "No orphans found.\n");
    agent.kill();
    for pod in &pods {
        force_delete(&pair.home, pod).await?;
    }
    shop.delete("services/web-03").await?;

    let agent = start_agent(&pair, &FLAGS)?;
    let node = until_braked(&pair, "True").await?;
    assert!(condition(&node, marks::ORPHANS_HELD)["message"].text().contains("holdfast orphans"));
    untouched(&pair.remote, &twins, A_WHILE).await?;
    let listing = orphans(&pair, &[]).await?;
    assert!(
        twins.iter().all(|twin| listing.contains(&format!("{}/{}", namespace_of(twin), name(twin)))),
        "{listing}"
    );

    failed_adoptions_change_nothing(&shop, &twins).await?;
    orphans(&pair, &["--adopt", "web-00"]).await?;
    let adopted = shop.until("pods/web-00", is_ready).await?;
    assert_eq!(uid(&pair.twin_of(&adopted).await?), uid(&twins[0]));
    assert_eq!(container(&adopted)["containerID"], container(&pods[0])["containerID"]);
    orphans(&pair, &["--delete", "web-01", "web-02"]).await?;
    for twin in &twins[1..3] {
        until_gone(&pair.remote, &path_of(twin)).await?;
    }

    // Nine would not set the brake, so only the Node's condition can keep it on.
    agent.kill();
    let (life, _agent) = (Requests::from_now(&pair), start_agent(&pair, &FLAGS)?);
    life.until_watching().await?;
    untouched(&pair.remote, &twins[3..], A_WHILE).await?;
    until_braked(&pair, "True").await?;

    orphans(&pair, &["--delete"]).await?;
    until_braked(&pair, "False").await?;
    let left = until_all_ready(&pair.remote, "/api/v1/pods", 1).await?;
    assert_eq!(container(&left[0])["containerID"], container(&pods[0])["containerID"]);
    assert_eq!(shop.runs().len(), 12);
    Ok(())
}

/// The Service that selects `web-03` is gone from home.
async fn failed_adoptions_change_nothing(shop: &Space<'_>, twins: &[Value]) -> Result<()> {
    let (pair, faults) = (shop.pair, Faults::default());
    let quota = json!({"metadata": {"name": "full"}, "spec": {"hard": {"pods": "0"}}});
    shop.create("resourcequotas", &quota).await?;
    shop.until("resourcequotas/full", |quota| quota["status"]["hard"]["pods"] == "0").await?;
    until_refuses(&pair.home, &shop.name, &pod("probe"), "exceeded quota").await?;
    let said = orphans(pair, &["--adopt"]).await.unwrap_err().to_string();
    assert!(said.contains("12 of 12 orphans are not settled"), "{said}");
    faults.unless(said.contains("no longer has: Service shop/web-03"), "a Service would be lost");
    shop.delete("resourcequotas/full").await?;

    let now = pair.remote.api().list("/api/v1/pods").await?;
    let is_marked = |twin: &Value| !annotation(twin, marks::VERDICT).is_null();
    faults.unless(!now.iter().any(is_marked), "the marks stay");
    // All of them bear the mark at once if the command is killed.
    for verdict in ["adopt".into(), Value::Null] {
        for twin in twins {
            let marked = json!({"metadata": {"annotations": {marks::VERDICT: verdict}}});
            pair.remote.api().patch(&path_of(twin), &marked).await?;
        }
        let braked = throughout(A_WHILE / 4, "the brake is on", || async {
            let node = pair.home.api().require(NODE_PATH).await?;
            ensure!(holds(&node, marks::ORPHANS_HELD));
            Ok(())
        });
        faults.note("the marks take the brake off", braked.await);
    }
    faults.verdict(Ok(()))
}
