use anyhow::{Result, ensure};
use holdfast_lab::{ClusterSpec, Component, Lab, Method, Route, User, eventually};
use serde_json::{Value, json};

use crate::{CONFIG_MAPS, PATIENCE, PODS, is_ready, named, pod, pod_where};

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn users_are_authenticated_and_audited_and_a_restore_rewinds() -> Result<()> {
    let lab = Lab::new()?;
    let cluster = lab.cluster(ClusterSpec::new("a").sim_nodes(1)).await?;
    let api = cluster.api();
    let versions: Value = serde_json::from_str(&cluster.kubectl(&["version", "-o", "json"]).await?)?;
    assert_eq!(versions["clientVersion"]["gitVersion"], versions["serverVersion"]["gitVersion"]);

    let whoami = async |user: &User| {
        let config = cluster.kubeconfig_for(user, Route::Direct)?;
        cluster.kubectl(&["auth", "whoami", "--kubeconfig", config.to_str().unwrap()]).await
    };
    let ada = User::new("ada", &["red", "green", "blue"]);
    assert!(whoami(&ada).await?.contains("[red green blue system:authenticated]"));
    let robot = cluster.service_account("default", "robot").await?;
    assert!(whoami(&robot).await?.contains("system:serviceaccount:default:robot"));
    let expired = cluster.api_for(&User::expired("old", &["system:masters"]), Route::Direct)?;
    assert_eq!(expired.raw(Method::GET, PODS, None).await?.code, 401);

    let mark = cluster.audit().mark();
    let robot_api = cluster.api_for(&robot, Route::Direct)?;
    assert!(robot_api.watch(PODS).await.is_err());
    let refused = cluster.api_for(&ada, Route::Direct)?.delete(&format!("{PODS}/x")).await;
    assert!(refused.is_err());
    let entry = eventually(PATIENCE, "ada's request in the audit log", || async {
        let mut entries = cluster.audit().since(mark)?;
        entries.retain(|entry| entry.user == "ada");
        ensure!(entries.len() == 1, "{entries:?}");
        Ok(entries.remove(0))
    })
    .await?;
    assert_eq!((&*entry.verb, &*entry.resource, &*entry.name, entry.code), ("delete", "pods", "x", 403));

    let mut others = cluster.audit().since(mark)?;
    others.retain(|entry| !["ada", ""].contains(&&*entry.user) && entry.resource != "selfsubjectreviews");
    assert!(matches!(&others[..], [watch] if watch.verb == "watch" && watch.code == 403), "{others:?}");

    api.create(CONFIG_MAPS, &named("before")).await?;
    let snapshot = cluster.snapshot().await?;
    api.delete(&format!("{CONFIG_MAPS}/before")).await?;
    api.create(PODS, &pod("lost")).await?;
    pod_where(api, "lost", is_ready).await?;
    let mut latest = 0;
    for count in 0..100 {
        let change = json!({"metadata": {"labels": {"count": count.to_string()}}});
        latest = version(&api.patch(&format!("{PODS}/lost"), &change).await?);
    }
    cluster.restore(&snapshot).await?;
    assert!(api.get(&format!("{CONFIG_MAPS}/before")).await?.is_some());
    assert!(api.get(&format!("{PODS}/lost")).await?.is_none());
    assert!(version(&api.create(PODS, &pod("after")).await?) < latest);
    pod_where(api, "after", is_ready).await?;
    let running: Vec<_> = cluster.ledger().running().into_iter().map(|run| run.name).collect();
    assert_eq!(running, ["after"]);

    cluster.stop(Component::ApiServer);
    assert!(api.list(PODS).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_failed_start_shows_the_log() -> Result<()> {
    let lab = Lab::new()?;
    let error = lab.cluster(ClusterSpec::new("a").apiserver_flag("--nonsense")).await.err().unwrap();
    assert!(format!("{error:#}").contains("unknown flag: --nonsense"), "{error:#}");
    Ok(())
}
