//! A peering made in halves and moved over from Liqo, then drained, made again and abandoned. Both sides have real nodes.

use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_lab::{Component, can_run, eventually, real_nodes_possible};
use serde_json::{Value, json};

use super::{cap, network};
use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn halves_liqo_a_drain_and_an_abandon() -> Result<()> {
    if !can_run(real_nodes_possible()) {
        return Ok(());
    }
    let desk = Desk::with_real_nodes().await?;
    let astray = format!(
        "peer astray --remote-kubeconfig $REMOTE --image {OWN_IMAGE} --remote-server 127.0.0.1:1 --timeout 20s --set agent.replicas=1"
    );
    // Each would otherwise run out of time.
    let mistaken = astray.replace("--timeout 20s", "--timeout 8m");
    desk.refuses(&mistaken.replace(OWN_IMAGE, "lab.test/Wrong"), "must be lowercase; correct --image")
        .await?;
    desk.refuses(&format!("{mistaken} --set agent.extraArgs={{--misspelt}}"), "'--misspelt'").await?;
    desk.refuses(&format!("{astray} --reset-values"), "waiting for the remote cluster at 127.0.0.1:1")
        .await?;
    desk.run("unpeer astray --drain --yes --remote-kubeconfig $REMOTE").await?;
    tokio::try_join!(assert_no_remains(&desk.pair.home), assert_no_remains(&desk.pair.remote))?;
    peer_in_halves(&desk).await?;
    let (shop, legacy) = tokio::try_join!(Space::new(&desk.pair, "shop"), Space::new(&desk.pair, "legacy"))?;
    tokio::try_join!(from_liqo(&desk, &legacy), named_places(&desk), cap::holds(&desk))?;
    drain(&desk, &shop).await?;
    abandon(&desk, &shop).await
}

async fn peer_in_halves(desk: &Desk) -> Result<()> {
    let Pair { remote, lab, .. } = &desk.pair;
    let values = format!(
        "image: {OWN_IMAGE}\nliqo: true\nagent: {{replicas: 1, webhookPort: 443}}\nnetwork: {{direct: {{type: NodePort}}}}\nremote: {{namespaces: [team-*], limits: {}}}\n",
        cap::LIMITS
    );
    std::fs::write(lab.dir().join("values.yaml"), values)?;
    let id = desk.pair.home_id().await?;
    desk.refuses("peer virtual --half home -f values.yaml", &format!("--half remote --home-id {id}")).await?;
    // The remote's owner uses GitOps.
    let theirs = format!("peer virtual --half remote --home-id {id} --kubeconfig $REMOTE");
    let manifests = lab.dir().join("remote.yaml");
    std::fs::write(&manifests, desk.run(&format!("{theirs} -f values.yaml --dry-run")).await?)?;
    remote.kubectl(&["apply", "-f", &manifests.to_string_lossy()]).await?;
    desk.run(&format!("{theirs} --credential-only --credential edge.yaml")).await?;
    assert_eq!(lab.dir().join("edge.yaml").metadata()?.permissions().mode() & 0o077, 0);
    desk.refuses("peer other --half home --credential edge.yaml", "for another home or node").await?;
    desk.run("peer virtual --half home --credential edge.yaml -f values.yaml").await.map(drop)
}

async fn from_liqo(desk: &Desk, legacy: &Space<'_>) -> Result<()> {
    let remote = &desk.pair.remote;
    // What Liqo has left on the remote.
    add_namespace(remote, "legacy-old").await?;
    let disk = desk.pair.lab.dir().join("disk");
    std::fs::create_dir(&disk)?;
    std::fs::write(disk.join("ledger"), "years of data")?;
    add_disk(remote, "", json!({"path": disk})).await?;
    remote.api().create(&path_in("legacy-old", "persistentvolumeclaims"), &claim("old", "")).await?;

    desk.run("offload namespace legacy --remote-namespace legacy-old --lend --remote-kubeconfig $REMOTE")
        .await?;
    desk.run("unoffload namespace legacy").await?;
    let spec = json!({
        "namespaceMappingStrategy": "SelectedName", "remoteNamespaceName": "legacy-old", "podOffloadingStrategy": "Remote",
        "clusterSelector": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "liqo.io/type", "operator": "In", "values": ["virtual-node"]}]}]},
    });
    let policy = json!({"apiVersion": "offloading.liqo.io/v1beta1", "kind": "NamespaceOffloading", "metadata": {"name": "offloading"}, "spec": spec});
    legacy.create("namespaceoffloadings", &policy).await?;
    until(&desk.pair.home, &namespace_path("legacy"), |namespace| {
        namespace["metadata"]["labels"]["offloading.holdfast.dev/virtual"] == "remote"
    })
    .await?;
    legacy.create("persistentvolumeclaims", &annotated(claim("data", RELEASE), marks::ADOPTS, "old")).await?;
    legacy.create("services", &annotated(service("private"), "liqo.io/skip-reflection", "true")).await?;
    legacy.create("services", &service("public")).await?;
    let mount = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}], "containers": [{"volumeMounts": [{"name": "data", "mountPath": "/data"}]}]});
    let (_, twin) = legacy.run(&bare("books", mount)).await?;
    assert_eq!(namespace_of(&twin), "legacy-old");
    assert_eq!(legacy.kubectl(&["exec", "books", "--", "cat", "/data/ledger"]).await?, "years of data");
    until_there(remote, &beside(&twin, "services/public")).await?;
    assert_eq!(remote.api().get(&beside(&twin, "services/private")).await?, None);

    // A manifest that was written for Liqo's node, in a namespace with no policy.
    let pinned = json!({"nodeSelector": {"liqo.io/type": "virtual-node"}, "tolerations": [{"key": "virtual-node.liqo.io/not-allowed", "operator": "Exists", "effect": "NoExecute"}]});
    assert_eq!(node_of(&desk.pair.run("default", &bare("pinned", pinned)).await?), NODE);
    Ok(())
}

fn bare(name: &str, more: Value) -> Value {
    json!({"metadata": {"name": name}, "spec": merged(plain(name, 1)["spec"]["template"]["spec"].take(), more)})
}

async fn named_places(desk: &Desk) -> Result<()> {
    let team = Space::new(&desk.pair, "team").await?;
    for wrong in [
        json!({"pods": "remote"}),
        json!({"pods": "Remote", "onPartition": "failover"}),
        json!({"pods": "Remote", "remoteNamespace": "A"}),
    ] {
        assert!(fails_with(team.create("offloadpolicies", &offload_policy(wrong)).await, "is invalid"));
    }
    desk.run("offload namespace team --remote-namespace payroll").await?;
    team.create("pods", &bare("barred", json!({}))).await?;
    team.until("pods/barred", |pod| message(pod).contains("remote.namespaces")).await?;
    team.delete("pods/barred").await?;
    desk.run("offload namespace team --remote-namespace team-a").await?;
    assert_eq!(namespace_of(&team.run(&bare("first", json!({}))).await?.1), "team-a");
    Ok(())
}

/// A kill can cancel an eviction that has already been charged to the budget. Kubernetes gives that back after two
/// minutes, and this does so sooner. Returns the budget's status.
async fn expire_disruptions(shop: &Space<'_>, pods: &[Value]) -> Result<Value> {
    let (api, path) = (shop.pair.home.api(), shop.path("poddisruptionbudgets/web"));
    let status = api.require(&path).await?["status"].take();
    for (charged, since) in status["disruptedPods"].entries() {
        let age = jiff::Timestamp::now().duration_since(since.text().parse()?);
        if age.as_secs() > 15 && pods.iter().any(|pod| name(pod) == charged && !is_terminating(pod)) {
            println!("the eviction of {charged} was cancelled");
            api.patch(&format!("{path}/status"), &json!({"status": {"disruptedPods": {charged: null}}}))
                .await?;
        }
    }
    Ok(status)
}

async fn drain(desk: &Desk, shop: &Space<'_>) -> Result<()> {
    let Pair { home, remote, .. } = &desk.pair;
    desk.run("offload namespace shop").await?;
    shop.create("deployments", &plain("web", 3)).await?;
    shop.create("poddisruptionbudgets", &budget("web", json!({"minAvailable": 2}))).await?;
    shop.create("jobs", &job("long")).await?;
    let work = shop.ready_pods(4).await?.remove(0);

    desk.refuses("unpeer virtual --yes", "--drain|--keep|--handover|--abandon").await?;
    desk.refuses("unpeer virtual --drain --yes", "pod default/pinned has no controller").await?;
    assert_eq!(home.api().require(NODE_PATH).await?["spec"]["unschedulable"], Value::Null);
    for (namespace, pod) in [("default", "pinned"), ("legacy", "books"), ("team", "first")] {
        home.api().delete(&pod_path(namespace, pod)).await?;
    }
    desk.refuses("unpeer virtual --drain --remote-kubeconfig $REMOTE", "pass --yes").await?;
    let meanwhile = async {
        eventually(PATIENCE, "web to be at home", || async {
            let pods = shop.list("pods?labelSelector=app%3Dweb").await?;
            assert!(
                pods.iter().filter(|pod| is_ready(pod) && !is_terminating(pod)).count() >= 2,
                "the budget was broken"
            );
            let budget = expire_disruptions(shop, &pods).await?;
            let places: Vec<_> = pods.iter().map(|pod| (name(pod), node_of(pod), is_ready(pod))).collect();
            let is_home = places.iter().all(|(_, node, ready)| *node != NODE && *ready);
            ensure!(pods.len() == 3 && is_home, "they are {places:?}, and the budget shows {budget}");
            Ok(())
        })
        .await?;
        assert_eq!(home.api().require(NODE_PATH).await?["spec"]["unschedulable"], true);
        untouched(home, std::slice::from_ref(&work), A_WHILE).await?;
        let twin = desk.pair.twin_of(&work).await?;
        sh_in(remote, &twin, "touch /tmp/done").await
    };
    tokio::try_join!(desk.unpeer_with_kills("--drain --remote-kubeconfig $REMOTE", 99), meanwhile)?;
    let job = shop.until("jobs/long", |job| job["status"]["succeeded"] == 1).await?;
    assert_eq!(job["status"]["failed"], Value::Null);
    assert_no_remains(home).await?;
    network::has_left_home(desk).await?;
    assert_eq!(remains(remote, marks::PEERING).await?, [""; 0]);
    assert_eq!(remains(remote, marks::NODE).await?, ["Namespace legacy-old"]);
    assert_eq!(
        phase(&remote.api().require(&path_in("legacy-old", "persistentvolumeclaims/old")).await?),
        "Bound"
    );
    assert!(desk.run("unpeer virtual --drain").await?.contains("already"));
    desk.refuses("unpeer virtuel --drain", "no node named virtuel").await
}

async fn abandon(desk: &Desk, shop: &Space<'_>) -> Result<()> {
    let Pair { home, remote, .. } = &desk.pair;
    desk.peer("-f values.yaml").await?;
    let gateway = home.api().list(&parts(SYSTEM, "gateway")).await?.remove(0);
    let direct = format!("--direct={}:", remote.real_nodes()[0].ip());
    assert!(
        gateway["spec"]["containers"][0]["args"].items().iter().any(|arg| arg.text().starts_with(&direct)),
        "{gateway}"
    );
    desk.run("offload namespace shop").await?;
    shop.create("statefulsets", &plain("db", 1)).await?;
    let twin = desk.pair.twin_of(&shop.until("pods/db-0", is_ready).await?).await?;
    desk.refuses("unpeer virtual --abandon --yes", "last saw the remote answer").await?;

    remote.real_nodes()[0].power_off().await?;
    remote.stop(Component::ApiServer);
    until(home, NODE_PATH, |node| condition(node, marks::REMOTE_REACHABLE)["status"] == "False").await?;
    let doctor = desk.attempt("doctor").await?;
    assert!(doctor.code == 3 && doctor.out.contains("restore the way"), "{doctor:?}");
    let plan = desk.run("unpeer virtual --abandon --dry-run").await?;
    assert!(plan.contains(&format!("twin {}/db-0", namespace_of(&twin))), "{plan}");
    desk.unpeer_with_kills("--abandon", 99).await?;
    shop.until("pods/db-0", |pod| is_ready(pod) && node_of(pod) == "home-node-1").await?;
    network::has_left_home(desk).await?;
    assert_no_remains(home).await
}
