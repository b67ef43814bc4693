//! Which pods are taken, where their twins go, and what is refused.

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_lab::throughout;
use serde_json::{Value, json};

use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn the_same_layout_neither_uses_nor_touches_what_is_the_remotes_own() -> Result<()> {
    pin_layout("same");
    let pair = Pair::start().await?;
    let _agent = serve(&pair, &[]).await?;
    let (shop, remote) = (Space::new(&pair, "shop").await?, pair.remote.api());
    add_namespace(&pair.remote, "shop").await?;
    let own_secret =
        remote.create(&shop.path("secrets"), &holding("secrets", "creds", "the remote's")).await?;
    remote.create(&shop.path("pods"), &pod_with("taken", json!({"nodeSelector": null}))).await?;
    let own_pod = until(&pair.remote, &shop.path("pods/taken"), is_ready).await?;

    shop.furnish().await?;
    let (_, twin) = shop.run(&pod("web")).await?;
    assert_eq!(path_of(&twin), shop.path("pods/web"));
    let optional = json!({"containers": [{"envFrom": [{"secretRef": {"name": "creds", "optional": true}}]}]});
    let (needs, wants, taken) = (mounting_pod("needs"), pod_with("wants", optional), pod("taken"));
    tokio::try_join!(
        shop.refused(&needs, "AwaitingDependency", "the remote has its own Secret"),
        shop.refused(&wants, "AwaitingDependency", "the remote has its own Secret"),
        shop.refused(&taken, "NameTaken", "is not this pod's twin"),
    )?;

    pair.home.api().delete(&namespace_path("shop")).await?;
    until_gone(&pair.home, &namespace_path("shop")).await?;
    until_copies(&pair, &twin, &["creds"]).await?;
    assert_eq!(remote.require(&shop.path("secrets/creds")).await?, own_secret);
    assert_eq!(remote.require(&path_of(&own_pod)).await?, own_pod);
    assert!(!is_terminating(&remote.require(&namespace_path("shop")).await?));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abandoned_suffixed_namespace_goes_unless_it_holds_a_claim() -> Result<()> {
    pin_layout("suffixed");
    let pair = Pair::start().await?;
    grant(&pair.remote, holdfast_core::ops::rbac::INVENTORY_RULES).await?;
    let _agent = serve(&pair, &["--orphan-quarantine", "3s"]).await?;
    let (_, empty) = Space::new(&pair, "empty").await?.run(&pod("web")).await?;
    let (_, stocked) = Space::new(&pair, "stocked").await?.run(&pod("web")).await?;
    assert!(namespace_of(&empty).starts_with("empty-"));
    pair.remote.api().create(&beside(&stocked, "persistentvolumeclaims"), &claim("data", "")).await?;
    let [empty, stocked] = [empty, stocked].map(|twin| namespace_path(namespace_of(&twin)));

    for name in ["stocked", "empty"] {
        pair.home.api().delete(&namespace_path(name)).await?;
    }
    let is_marked = |namespace: &Value| annotation(namespace, marks::ABANDONED).is_string();
    until(&pair.remote, &empty, is_marked).await?;
    until_gone(&pair.home, &namespace_path("stocked")).await?;
    until_gone(&pair.remote, &empty).await?;
    throughout(A_WHILE, "the namespace with a claim stays", || async {
        let namespace = pair.remote.api().require(&stocked).await?;
        ensure!(!is_marked(&namespace) && !is_terminating(&namespace), "{namespace}");
        Ok(())
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn narrowing_the_allow_list_refuses_new_pods_and_spares_running_ones() -> Result<()> {
    let pair = Pair::start().await?;
    let agent = serve(&pair, &["--namespaces", "shop,team-*"]).await?;
    let (team, other) = (Space::new(&pair, "team-a").await?, Space::new(&pair, "other").await?);
    team.furnish().await?;
    other.furnish().await?;
    let (running, twin) = team.run(&mounting_pod("web")).await?;
    other.refused(&mounting_pod("web"), "NotOffloaded", "--namespaces").await?;
    let secrets = pair.remote.api().list("/api/v1/secrets").await?;
    assert!(secrets.iter().all(|secret| namespace_of(secret) == namespace_of(&twin)), "{secrets:?}");

    agent.kill();
    let _agent = start_agent(&pair, &["--namespaces", "other"])?;
    other.until("pods/web", |pod| is_ready(pod) && pod["status"]["reason"].is_null()).await?;
    team.refused(&pod("new"), "NotOffloaded", "--namespaces").await?;
    team.patch("secrets/creds", json!({"stringData": {"key": "rotated"}})).await?;
    until(&pair.remote, &beside(&twin, "secrets/creds"), |copy| held(copy, "key") == "rotated").await?;
    untouched(&pair.remote, std::slice::from_ref(&twin), A_WHILE).await?;
    team.delete("pods/web").await?;
    until_gone(&pair.home, &path_of(&running)).await
}

pub async fn a_refused_pod_says_why_and_delays_no_other(pair: &Pair) -> Result<()> {
    // Under `single`, its policy covers all pods.
    pod_security(Space::new(pair, "strict").await?).await?;
    tokio::try_join!(
        host_access(Space::new(pair, "nosy").await?),
        forged_record(Space::new(pair, "forger").await?),
    )?;
    Ok(())
}

async fn pod_security(space: Space<'_>) -> Result<()> {
    let (_, twin) = space.run(&pod("first")).await?;
    let enforce = async |level: &str| {
        let patch = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
        space.pair.remote.api().patch(&namespace_path(namespace_of(&twin)), &patch).await
    };
    enforce("restricted").await?;
    until_refuses(&space.pair.remote, namespace_of(&twin), &pod("trial"), "PodSecurity").await?;
    space.refused(&pod("web"), "RemoteRefused", "violates PodSecurity").await?;
    if !is_single() {
        Space::new(space.pair, "lenient").await?.run(&pod("web")).await?;
    }
    enforce("privileged").await?;
    space.until("pods/web", |pod| is_ready(pod) && pod["status"]["reason"].is_null()).await.map(drop)
}

async fn host_access(space: Space<'_>) -> Result<()> {
    let path = pod_with("path", json!({"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}));
    space.refused(&path, "NotOffloaded", "--allow-host-access").await?;
    let port = pod_with("port", json!({"containers": [{"ports": [{"containerPort": 80, "hostPort": 80}]}]}));
    space.refused(&port, "NotOffloaded", "hostPort").await?;
    let network = pod_with("network", json!({"hostNetwork": true}));
    space.refused(&network, "NotOffloaded", "hostNetwork").await.map(drop)
}

/// Whoever can edit a pod can edit its record, and must gain nothing by it.
async fn forged_record(space: Space<'_>) -> Result<()> {
    let pair = space.pair;
    let (_, neighbour) = Space::new(pair, "victim").await?.run(&pod("web")).await?;
    add_namespace(&pair.remote, "remotes-own").await?;
    space.furnish().await?;
    let requests = Requests::from_now(pair);
    for (name, target) in [("one", namespace_of(&neighbour)), ("two", "remotes-own")] {
        let (pod, twin) = space.run(&mounting_pod(name)).await?;
        let mut record: Value = serde_json::from_str(pod["metadata"]["annotations"][marks::RECORD].text())?;
        record.set("namespace", target);
        record.remove("uid");
        let forgery = annotated(json!({}), marks::RECORD, &record.to_string());
        pair.home.api().patch(&path_of(&pod), &forgery).await?;
        // With its twin gone, the agent has to choose a place for another.
        force_delete(&pair.remote, &twin).await?;
        let is_remade =
            |now: &Value| is_ready(now) && container(now)["containerID"] != container(&pod)["containerID"];
        until(&pair.home, &path_of(&pod), is_remade).await?;
        assert_eq!(namespace_of(&pair.twin_of(&pod).await?), namespace_of(&twin));
        let writes = requests.workload_writes()?;
        assert!(writes.iter().any(|write| write.namespace == namespace_of(&twin)));
        assert!(
            target == namespace_of(&twin) || writes.iter().all(|write| write.namespace != target),
            "{writes:?}"
        );
    }
    Ok(())
}
