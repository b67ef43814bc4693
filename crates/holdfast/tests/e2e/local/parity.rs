//! One manifest and one suite, on a real home node and offloaded.

use anyhow::{Context, Result};
use holdfast_core::api::{Json, marks};
use holdfast_lab::{ClusterSpec, can_run, real_nodes_possible};
use serde_json::{Value, json};

use super::field::{Field, running};
use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn one_manifest_passes_one_suite_at_home_and_offloaded() -> Result<()> {
    if !can_run(real_nodes_possible()) {
        return Ok(());
    }
    let spec = |name| ClusterSpec::new(name).real_nodes(1).dns();
    let field = Field::start(spec("home"), spec("remote")).await?;
    let ((_dns, dns), [home_pods, remote_pods]) = (field.dns().await?, field.routes());
    let agent = field.serve(&[&dns, &home_pods, &remote_pods, "--remote-storage-class=disk"]).await?;
    for cluster in [&field.home, &field.remote] {
        let path = field.lab.dir().join(format!("disk-{}", cluster.name()));
        add_disk(cluster, "disk", json!({"path": path, "type": "DirectoryOrCreate"})).await?;
    }
    add_virtual_class(&field.home).await?;
    let (near, far) = (Space::new(&field, "near").await?, Space::new(&field, "far").await?);
    field.home.api().patch(&namespace_path("near"), &annotated(json!({}), marks::REFLECT, "true")).await?;
    let (at_home, offloaded) = tokio::try_join!(
        suite(&near, "{kubernetes.io/hostname: home-node-1}", "disk"),
        suite(&far, "{holdfast.dev/node: virtual}", "holdfast"),
    )?;
    assert_eq!((node_of(&at_home), node_of(&offloaded)), ("home-node-1", NODE));
    let conditions = |pod: &Value| {
        pod["status"]["conditions"].items().iter().map(|c| c["type"].text().to_owned()).collect()
    };
    let [ours, theirs]: [std::collections::BTreeSet<String>; 2] = [&at_home, &offloaded].map(conditions);
    assert_eq!(ours, theirs);

    for (from, to) in [(&near, "far"), (&far, "near")] {
        from.prints("db-0", &format!("timeout 2 wget -qO- http://web.{to}.svc.cluster.local"), "web").await?;
        from.prints("db-0", &format!("timeout 2 wget -qO- http://db-0.db.{to} | head -1"), "run").await?;
    }

    // With neither a route nor `holdfast dns`, twins still find each other, by any name.
    agent.kill();
    let _agent = field.serve(&[]).await?;
    let (plain, _) = far.run(&running("plain", "sleep 9999")).await?;
    for host in ["web", "web.far", "web.far.svc.cluster.local"] {
        far.prints("plain", &format!("timeout 2 wget -qO- http://{host}"), "web").await?;
    }
    let lacks = |kind| condition(&plain, kind)["status"] == "False";
    assert_eq!((lacks(marks::ROUTABLE), lacks(marks::HOME_NAMES)), (true, layout() != "same"));
    let is_empty =
        |slices: &Value| slices["items"].items().iter().all(|slice| slice["endpoints"].items().is_empty());
    far.until("endpointslices", is_empty).await.map(drop)
}

/// Returns the Deployment's pod.
async fn suite(space: &Space<'_>, nodes: &str, class: &str) -> Result<Value> {
    let manifest = include_str!("parity.yaml").replace("$NODES", nodes).replace("$CLASS", class);
    Said::hearing(space.kubectl_command(&["apply", "-f", "-"]).await?, Some(&manifest)).await?.ok()?;
    space.kubectl(&["rollout", "status", "deployment/web"]).await?;
    let db = space.until("pods/db-0", is_ready).await?;
    let pod = space.list("pods?labelSelector=app%3Dweb").await?.pop().context("no pod")?;
    let (web, namespace) = (name(&pod), &*space.name);

    let identity =
        [web, web, namespace, uid(&pod), node_of(&pod), pod["status"]["podIP"].text(), web, namespace];
    let script = "echo $(hostname) $POD $SPACE $UID $NODE $IP $(cat /about/name) $(cat /about/namespace)";
    assert_eq!(space.sh(web, script).await?, identity.join(" "));
    let labels = format!("app=\"web\"\npod-template-hash={}", pod["metadata"]["labels"]["pod-template-hash"]);
    assert_eq!(space.sh(web, "cat /about/labels").await?, labels);
    assert_eq!(space.sh(web, "echo $key $(cat /settings/key)").await?, "open sesame verbose");
    assert_eq!(space.kubectl(&["logs", web, "-c", "sidecar"]).await?, "published\n");

    let service = format!("web.{namespace}");
    for host in ["web", &service, &format!("{service}.svc.cluster.local"), "$WEB_SERVICE_HOST"] {
        space.prints("db-0", &format!("timeout 2 wget -qO- http://{host}"), "web").await?;
    }
    let member = format!("db-0.db.{namespace}.svc.cluster.local");
    space.prints(web, &format!("timeout 2 wget -qO- http://{member}"), "run").await?;
    let records =
        format!("nslookup -type=srv _http._tcp.db.{namespace}.svc.cluster.local | grep -o 'db-0[a-z.]*'");
    space.prints(web, &records, &member).await?;
    let job = space.until("jobs/check", |job| holds(job, "Complete")).await?;
    assert_eq!(job["status"]["succeeded"], 1);
    assert_eq!(space.kubectl(&["logs", "job/check"]).await?, "web\n");
    let done = space.list("pods?labelSelector=job-name").await?.remove(0);
    assert_eq!(done["status"]["initContainerStatuses"][0]["ready"], true);
    space
        .pair
        .until_pod(&pod, |pod| pod["status"]["observedGeneration"] == pod["metadata"]["generation"])
        .await?;
    assert_eq!(space.sh(web, "ls /absent; ls /secret; cat /one").await?, "verbose");
    space.told(&pod, "Started", "").await?;
    assert!(!space.list("events?fieldSelector=source%3Dkubelet").await?.is_empty());
    reaches_home_as_itself(space, web).await?;

    // A label reaches the file, and makes the kubelet refresh the ConfigMap too.
    space.patch("configmaps/settings", holding("configmaps", "settings", "quiet")).await?;
    space.hold("configmaps", "absent", "late").await?;
    space.hold("secrets", "absent", "later").await?;
    space.sh(web, "mv /pages/index.html /pages/away").await?;
    space.until(&format!("pods/{web}"), |pod| !is_ready(pod)).await?;
    space.kubectl(&["label", "pod", web, "tier=a"]).await?;
    space.prints(web, "grep tier /about/labels; cat /settings/key", "tier=\"a\"\nquiet").await?;
    space.prints(web, "cat /one /absent/key /secret/key", "verboselatelater").await?;
    space.sh(web, "mv /pages/away /pages/index.html").await?;

    space.delete("pods/db-0").await?;
    space.until("pods/db-0", |now| uid(now) != uid(&db) && is_ready(now)).await?;
    space.prints("db-0", "cat /data/index.html", "run\nrun").await?;
    space.until(&format!("pods/{web}"), is_ready).await
}

/// busybox speaks no TLS that an API server takes, so the pod forwards a port to where its clients would go.
async fn reaches_home_as_itself(space: &Space<'_>, pod: &str) -> Result<()> {
    let forward =
        "nc -ll -p 8443 -e nc $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT </dev/null >/dev/null 2>&1 &";
    space.sh(pod, forward).await?;
    let account = async |file| {
        space.sh(pod, &format!("cat /var/run/secrets/kubernetes.io/serviceaccount/{file}")).await
    };
    let authority = space.pair.lab.dir().join(format!("{}.crt", space.name));
    std::fs::write(&authority, account("ca.crt").await?)?;
    let address = space.get(&format!("pods/{pod}")).await?["status"]["podIP"].clone();
    let args = [
        "--kubeconfig=/dev/null",
        &format!("--cache-dir={}", authority.with_extension("cache").display()),
        &format!("--server=https://{}:8443", address.text()),
        &format!("--tls-server-name={}", space.sh(pod, "echo $KUBERNETES_SERVICE_HOST").await?),
        &format!("--certificate-authority={}", authority.display()),
        &format!("--token={}", account("token").await?),
        "--request-timeout=5s",
        "auth",
        "whoami",
    ];
    let kubectl = space.pair.home.tools().path("kubectl").await?;
    let user =
        holdfast_lab::eventually(PATIENCE, "home's API server", || space.pair.home.run(&kubectl, &args))
            .await?;
    assert!(user.contains(&format!("system:serviceaccount:{}:default", space.name)), "{user}");
    Ok(())
}
