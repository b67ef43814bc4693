//! What a peering removes, and what it leaves. The chart's remote half confines an agent that is started by
//! hand, and the workers are simulated.

use anyhow::Result;
use holdfast_core::Config;
use holdfast_core::api::{Json, marks};
use holdfast_core::naming::installed;
use holdfast_lab::{Cluster, Process};
use serde_json::{Value, json};

use super::{looking, rotation};
use crate::kit::*;

const REFLECT: &str = "--reflect=widgets.example.com";

#[tokio::test(flavor = "multi_thread")]
async fn nothing_of_anothers_is_lost_and_nothing_of_ours_is_left() -> Result<()> {
    pin_layout("suffixed");
    let (desk, faults) = (Desk::at(Pair::start().await?).await?, Faults::default());
    let Pair { home, remote, lab, .. } = &desk.pair;
    let steps = async {
        tokio::try_join!(define(home, "Widget"), define(remote, "Widget"), define(remote, "VolumeSnapshot"))?;
        define_policies(home).await?;
        let id = desk.pair.home_id().await?;
        let theirs = format!(
            "peer virtual --half remote --home-id {id} --kubeconfig $REMOTE --remote-server {}",
            remote.addr()
        );
        desk.run(&format!("{theirs} --image i --set reflect={{widgets.example.com}} --credential edge.yaml"))
            .await?;
        let doctor = desk.refuses("doctor --remote-kubeconfig $REMOTE", "half made").await;
        faults.note("the remote's half alone", doctor);
        desk.run("peer virtual --half home --credential-only --credential edge.yaml").await?;
        looking::finds(&desk, &faults, "half made").await?;

        let renew = format!("--renew-into={SYSTEM}/{RELEASE}-remote");
        let agent = start(&desk, &lab.dir().join("edge.yaml"), &["--confined=baseline", &renew]).await?;
        abandoned(&desk, &faults).await?;
        looking::at_a_node_that_takes_no_pod(&desk, &faults).await?;
        rotation::waits_for_the_agent(&desk, &faults, &theirs).await?;
        unlistable(&desk, &faults).await?;
        // A namesake of the agent's Secret, in a namespace that sorts first, leads to no server.
        let secret = format!("secrets/{RELEASE}-remote");
        let stored = home.api().require(&path_in(SYSTEM, &secret)).await?;
        let metadata = json!({"name": name(&stored), "labels": stored["metadata"]["labels"]});
        home.api().create(&path_in("default", "secrets"), &json!({"metadata": metadata})).await?;
        drained(&desk, &faults, "near", "").await?;
        home.api().delete(&path_in("default", &secret)).await?;
        agent.wait(PATIENCE).await?;

        let agent = start(&desk, remote.kubeconfig(), &[]).await?;
        let drain = desk.refuses("unpeer virtual --drain --dry-run", "--leave-copies").await;
        faults.note("a drain with no way to the remote", drain);
        let own = installed::remote_name(&Config::new(NODE, &id));
        snapshot(&desk, &own).await?;
        drained(&desk, &faults, "far", "--remote-kubeconfig $REMOTE").await?;
        faults.unless(stays(&desk, &own).await?, "a snapshot went with the chart's namespace");
        agent.wait(PATIENCE).await?;

        let _agent = start(&desk, remote.kubeconfig(), &["--remote-storage-class=disk"]).await?;
        handed_over(&desk, &faults).await?;

        desk.run(&format!("{theirs} --image i --timeout 0")).await?;
        let undone = desk.run("unpeer virtual --drain --yes --remote-kubeconfig $REMOTE").await;
        faults.note("undoing a half", undone);
        let left = remains(remote, marks::SIDE).await?;
        faults.unless(left == [format!("Namespace {own}")], "the remote's half is left");
        Ok(())
    };
    faults.verdict(steps.await)
}

async fn start(desk: &Desk, remote: &std::path::Path, flags: &[&str]) -> Result<Process> {
    let (pair, usual) = (&desk.pair, ["--policies", "--orphan-quarantine=1s", REFLECT]);
    let agent = pair.agent_with(pair.home.kubeconfig(), remote, pair.port, &[&usual, flags].concat())?;
    agent.ready(PATIENCE, || until_open(&pair.home, NODE)).await.map(|_| agent)
}

fn custom(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": name}})
}

/// A namespace that has copies of a Widget and a Service on the remote. Returns its place.
async fn reflected(desk: &Desk, name: &str) -> Result<String> {
    let space = Space::new(&desk.pair, name).await?;
    space.create("widgets", &custom("Widget", "copied")).await?;
    space.create("services", &service("web")).await?;
    let (_, twin) = space.run(&pod("first")).await?;
    until_there(&desk.pair.remote, &beside(&twin, "widgets/copied")).await?;
    space.delete("pods/first").await?;
    space.ready_pods(0).await.map(|_| namespace_of(&twin).into())
}

/// The remote's owner puts a snapshot there. Returns its path.
async fn snapshot(desk: &Desk, place: &str) -> Result<String> {
    let path = path_in(place, "volumesnapshots");
    desk.pair.remote.api().create(&path, &custom("VolumeSnapshot", "backup")).await.map(|_| path + "/backup")
}

async fn stays(desk: &Desk, place: &str) -> Result<bool> {
    Ok(desk.pair.remote.api().get(&namespace_path(place)).await?.is_some_and(|place| !is_terminating(&place)))
}

/// Waits until the agent says why a namespace stays, or removes it. Returns whether it said these words.
async fn is_kept_for(desk: &Desk, place: &str, words: &str) -> Result<bool> {
    holdfast_lab::eventually(PATIENCE, "the agent to decide", || async {
        let events = desk.pair.home.api().list("/api/v1/events?fieldSelector=reason%3DNamespaceKept").await?;
        let says = |event: &Value| [place, words].iter().all(|part| event["message"].text().contains(part));
        let (told, stays) = (events.iter().any(says), stays(desk, place).await?);
        anyhow::ensure!(told || !stays, "it has said {events:?}");
        Ok(stays)
    })
    .await
}

async fn abandoned(desk: &Desk, faults: &Faults) -> Result<()> {
    let Pair { home, remote, .. } = &desk.pair;
    let (empty, stocked, barred, clouded) = tokio::try_join!(
        reflected(desk, "empty"),
        reflected(desk, "stocked"),
        reflected(desk, "barred"),
        reflected(desk, "clouded")
    )?;
    snapshot(desk, &stocked).await?;
    for name in ["empty", "stocked"] {
        home.api().delete(&namespace_path(name)).await?;
    }
    until(remote, "/api/v1/namespaces", |all| {
        !all["items"].items().iter().any(|place| name(place) == empty && !is_terminating(place))
    })
    .await?;
    let is_kept = is_kept_for(desk, &stocked, "VolumeSnapshot backup").await?;
    faults.unless(is_kept, "the agent destroyed a snapshot");

    let all_roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    let roles = remote.api().list(&format!("{all_roles}?labelSelector=holdfast.dev%2Fpeering")).await?;
    let role = roles.iter().find(|role| name(role).ends_with("-twins")).unwrap();
    let path = format!("{all_roles}/{}", name(role));
    let narrow: Value =
        role["rules"].items().iter().filter(|rule| rule["resources"] != json!(["*"])).cloned().collect();
    remote.api().patch(&path, &json!({"rules": narrow})).await?;
    home.api().delete(&namespace_path("barred")).await?;
    let is_kept = is_kept_for(desk, &barred, "forbidden").await?;
    faults.unless(is_kept, "a forbidden list was taken for an empty one");
    remote.api().patch(&path, &json!({"rules": role["rules"]})).await?;

    // An aggregated API whose Service does not exist.
    let services = "/apis/apiregistration.k8s.io/v1/apiservices";
    let spec = json!({"group": "down.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": {"namespace": "default", "name": "missing"}});
    remote.api().create(services, &object("v1.down.example.com", spec)).await?;
    until(remote, "/apis", |found| !found["groups"].item("name", "down.example.com").is_null()).await?;
    home.api().delete(&namespace_path("clouded")).await?;
    let is_kept = is_kept_for(desk, &clouded, "down.example.com/v1").await?;
    faults.unless(is_kept, "failed discovery was taken for no kinds");
    remote.api().delete(&format!("{services}/v1.down.example.com")).await.map(drop)
}

/// A kind whose conversion webhook is missing keeps a namespace, and stops no drain.
async fn unlistable(desk: &Desk, faults: &Faults) -> Result<()> {
    let (remote, place) = (&desk.pair.remote, reflected(desk, "unlisted").await?);
    define(remote, "Gadget").await?;
    remote.api().create(&path_in(&place, "gadgets"), &custom("Gadget", "any")).await?;
    let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gadgets.example.com";
    let sound = remote.api().require(path).await?["spec"]["versions"][0].take();
    let config = json!({"service": {"namespace": "default", "name": "missing"}});
    let conversion = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": config}});
    let versions = [merged(sound.clone(), json!({"name": "v2", "storage": false})), sound.clone()];
    remote.api().patch(path, &json!({"spec": {"versions": versions, "conversion": conversion}})).await?;
    until(remote, "/apis/example.com/v2", |found| !found["resources"].item("name", "gadgets").is_null())
        .await?;

    let plan = desk.run("unpeer virtual --drain --dry-run").await;
    let tells = |plan: &String| plan.lines().any(|line| line.contains(&place) && line.contains("gadgets"));
    faults.unless(plan.as_ref().is_ok_and(tells), format!("a broken kind gives the plan {plan:?}"));
    let mended = json!({"versions": [sound], "conversion": {"strategy": "None", "webhook": null}});
    remote.api().patch(path, &json!({"spec": mended})).await?;
    remote.api().delete(path).await?;
    until_gone(remote, path).await
}

async fn drained(desk: &Desk, faults: &Faults, stem: &str, flags: &str) -> Result<()> {
    let (remote, names) =
        (&desk.pair.remote, ["empty", "stocked", "used"].map(|name| format!("{stem}-{name}")));
    let (empty, stocked, used) =
        tokio::try_join!(reflected(desk, &names[0]), reflected(desk, &names[1]), reflected(desk, &names[2]))?;
    let snapshot = snapshot(desk, &stocked).await?;
    remote.api().create(&path_in(&used, "secrets"), &holding("secrets", "owners", "theirs")).await?;
    // A controller of Widgets has made a Secret of the copy.
    let widget = remote.api().require(&path_in(&used, "widgets/copied")).await?;
    let owner =
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "name": "copied", "uid": uid(&widget)});
    let derived =
        merged(holding("secrets", "derived", "ours"), json!({"metadata": {"ownerReferences": [owner]}}));
    remote.api().create(&path_in(&used, "secrets"), &derived).await?;

    let said = desk.run(&format!("unpeer virtual --drain --yes {flags}")).await?;
    let about = |fault| format!("the drain of {stem} {fault}");
    faults.unless(
        stays(desk, &stocked).await? && remote.api().get(&snapshot).await?.is_some(),
        about("destroyed a snapshot"),
    );
    faults.unless(
        said.contains(&format!("{stocked}: it holds VolumeSnapshot backup")),
        about("did not say why a namespace stays"),
    );
    faults.unless(!stays(desk, &empty).await?, about("left an empty namespace"));
    faults.unless(stays(desk, &used).await?, about("destroyed a Secret"));
    if remote.api().get(&path_in(&used, "widgets/copied")).await?.is_some() {
        faults.unless(false, about("left a copy, and its Secret"));
        return Ok(());
    }
    until_gone(remote, &path_in(&used, "secrets/derived")).await
}

fn schedule(name: &str, pod: Value) -> Value {
    let pod = merged(pod, json!({"spec": {"restartPolicy": "Never"}}));
    let spec =
        json!({"schedule": "0 0 30 2 *", "jobTemplate": {"spec": {"template": {"spec": pod["spec"]}}}});
    object(name, spec)
}

/// Runs a pod with an ephemeral volume. Returns its twin, and the path of the remote claim.
async fn with_scratch(space: &Space<'_>) -> Result<(Value, String)> {
    let Pair { home, remote, .. } = space.pair;
    add_virtual_class(home).await?;
    add_disk(remote, "disk", json!({"path": "/unused"})).await?;
    let claim = claim("", "holdfast")["spec"].take();
    let volume = json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}});
    let (_, twin) = space.run(&pod_with("busy", json!({"volumes": [volume]}))).await?;
    let name = twin["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"].text();
    let path = beside(&twin, &format!("persistentvolumeclaims/{name}"));
    Ok((twin, path))
}

async fn handed_over(desk: &Desk, faults: &Faults) -> Result<()> {
    let Pair { home, remote, .. } = &desk.pair;
    let shop = Space::new(&desk.pair, "shop").await?;
    shop.create("widgets", &custom("Widget", "copied")).await?;
    shop.create("deployments", &replicated("web", 4)).await?;
    shop.create("poddisruptionbudgets", &budget("web", json!({"maxUnavailable": 1}))).await?;
    for (name, node) in [("a", NODE), ("b", NODE), ("c", "home-sim-1"), ("d", "home-sim-1")] {
        let split = json!({"metadata": {"labels": {"app": "split"}}, "spec": {"nodeName": node, "nodeSelector": null}});
        shop.create("pods", &merged(pod(name), split)).await?;
    }
    shop.create("poddisruptionbudgets", &budget("split", json!({"minAvailable": 3}))).await?;
    shop.hold("secrets", "creds", "open sesame").await?;
    let private = annotated(holding("configmaps", "settings", "private"), marks::REFLECT, "false");
    shop.create("configmaps", &private).await?;
    let rooted = pod_with("rooted", json!({"hostPID": true}));
    let optional = json!({"spec": {"volumes": [{}, {"configMap": {"optional": true}}]}});
    let lenient = merged(mounting_pod("nightly"), optional);
    for cron in [
        schedule("nightly", lenient),
        schedule("private", mounting_pod("private")),
        schedule("rooted", rooted),
    ] {
        shop.create("cronjobs", &cron).await?;
    }
    let (twin, scratch) = with_scratch(&shop).await?;
    shop.ready_pods(9).await?;
    shop.create("offloadpolicies", &offload_policy(json!({"pods": "Remote"}))).await?;
    for copy in ["widgets/copied", "poddisruptionbudgets/web", "poddisruptionbudgets/split"] {
        until_there(remote, &beside(&twin, copy)).await?;
    }

    let plan = desk.run("unpeer virtual --handover --dry-run --remote-kubeconfig $REMOTE").await?;
    for words in [
        "Suspend CronJob shop/nightly",
        "shop/rooted fires nowhere",
        "Remove the OffloadPolicy",
        "budget shop/split",
    ] {
        faults.unless(plan.contains(words), format!("the plan lacks {words:?}"));
    }
    desk.unpeer_with_kills("--handover --remote-kubeconfig $REMOTE", 7).await?;
    let limits = |budget: Value| json!([budget["spec"]["minAvailable"], budget["spec"]["maxUnavailable"]]);
    let found = json!([
        limits(remote.api().require(&beside(&twin, "poddisruptionbudgets/web")).await?),
        limits(remote.api().require(&beside(&twin, "poddisruptionbudgets/split")).await?),
        limits(shop.get("poddisruptionbudgets/split").await?),
    ]);
    faults.unless(found == json!([[null, 1], [1, null], [1, null]]), format!("the budgets are {found}"));
    let suspended = async |cluster: &Cluster, namespace| -> Result<Value> {
        let all = cluster.api().list(&path_in(namespace, "cronjobs")).await?;
        Ok(all.iter().map(|cron| (name(cron), cron["spec"]["suspend"].clone())).collect())
    };
    let found = json!([suspended(home, "shop").await?, suspended(remote, namespace_of(&twin)).await?]);
    faults.unless(
        found == json!([{"nightly": true, "private": true, "rooted": true}, {"nightly": false}]),
        format!("the CronJobs are suspended so: {found}"),
    );
    let owner = remote.api().require(&scratch).await?["metadata"]["ownerReferences"][0]["uid"].clone();
    faults.unless(owner == uid(&twin), "an ephemeral volume outlives its pod");
    let there = async |tail| remote.api().get(&beside(&twin, tail)).await;
    faults.unless(there("secrets/creds").await?.is_some(), "the CronJob lacks its Secret");
    faults.unless(there("configmaps/settings").await?.is_none(), "what was to stay at home was copied");
    let widget = there("widgets/copied").await?;
    faults.unless(
        widget.is_some_and(|widget| widget["metadata"]["labels"][marks::NODE].is_null()),
        "the Widget is not the remote's own",
    );
    faults.unless(
        home.api().get(&shop.path("offloadpolicies/default")).await?.is_none(),
        "the policy is left, to block a later peering's pods",
    );
    Ok(())
}
