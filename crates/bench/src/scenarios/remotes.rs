//! One agent for many peerings, and how soon a pod that does not fit at home runs elsewhere.

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_core::naming::installed;
use holdfast_lab::{Process, Route, User, eventually};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::figures::Figures;
use crate::load::{Load, PATIENCE};
use crate::numbers::{highest, median};
use crate::rig::{AGENT, HOME_API, Rig};
use crate::{Setup, usage};

const REMOTES: usize = 20;
const SAMPLES: usize = 20;
/// Its twins may use no node of the remote.
const FULL: &str = "remote-1";

pub async fn run(setup: &Setup, figures: &mut Figures) -> Result<()> {
    let rig = Rig::start(setup).await?;
    let (floor, load) = (rig.floor(), Load::new(&rig.home, None));
    let direct = time(&floor, &floor.used_namespace("floor").await?).await?;
    let (system, agent) = serve(&rig, &load).await?;

    let (count, mut one) = (setup.scaled(REMOTES).max(2), 0.0);
    for number in 0..count {
        let node = format!("remote-{number}");
        peer(&rig, &system, &node).await?;
        if node != FULL {
            load.run(&ordered(&load, &node, &[&node]).await?, &format!("first-on-{node}")).await?;
        }
        if number == 0 {
            one = at_rest(&agent).await?;
        }
    }
    let all = at_rest(&agent).await?;
    figures.add("Memory with one remote", one, "MB");
    figures.add(format!("Memory with {count}"), all, "MB");
    figures.add("Memory for each further remote", (all - one) / (count - 1) as f64, "MB");
    let requests = rig.home.audit().since(Default::default())?;
    let lists = requests
        .iter()
        .filter(|it| it.user.contains(AGENT) && it.verb == "list" && it.resource == "services");
    figures.count("Lists of home's Services", lists.count());

    for (stem, measure, order) in [
        ("first", "A spill to the first remote", &["remote-0"][..]),
        ("second", "A spill past a full remote", &[FULL, "remote-0"]),
    ] {
        let namespace = ordered(&load, stem, order).await?;
        let first = load.run(&namespace, &format!("first-in-{stem}")).await?;
        figures.add(format!("{measure}: a namespace's first pod"), usage::millis(first), "ms");
        let times = time(&load, &namespace).await?;
        figures.beside_floor(measure, median(&times), median(&direct), "ms");
        figures.add(format!("{measure}: slowest"), highest(times), "ms");
    }
    Ok(())
}

async fn time(load: &Load, namespace: &str) -> Result<Vec<f64>> {
    let mut times = Vec::new();
    for number in 0..SAMPLES {
        times.push(usage::millis(load.run(namespace, &format!("{namespace}-{number}")).await?));
    }
    Ok(times)
}

async fn at_rest(agent: &Process) -> Result<f64> {
    sleep(Duration::from_secs(10)).await;
    usage::resident_megabytes(agent.pid())
}

/// Also gives the namespace of its peerings. Home has no real node, so it has room for nothing.
async fn serve(rig: &Rig, load: &Load) -> Result<(String, Process)> {
    let (api, system) = (rig.home.api(), load.namespaces("system", 1).await?.remove(0));
    let definition: Value =
        serde_saphyr::from_str(include_str!("../../../../charts/holdfast/crds/offloadpolicies.yaml"))?;
    api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition).await?;
    eventually(PATIENCE, "the definition", || api.require("/apis/holdfast.dev/v1/offloadpolicies")).await?;
    let accounts = json!([{"kind": "User", "name": AGENT}, {"kind": "Group", "name": format!("system:serviceaccounts:{system}")}]);
    api.patch(
        &format!("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{AGENT}"),
        &json!({"subjects": accounts}),
    )
    .await?;
    let mut command = rig.home.command(&rig.binary)?;
    command.args(["serve", "--namespace", &system, "--node-ip", "127.0.0.1", "--kubeconfig"]);
    command.arg(rig.home.kubeconfig_for(&User::new(AGENT, &[]), Route::Direct)?);
    for flag in ["--listen", "--webhook-listen"] {
        command.arg(format!("{flag}=127.0.0.1:{}", rig.lab.free_port()?));
    }
    Ok((system, rig.lab.spawn("agent", &mut command)?))
}

async fn peer(rig: &Rig, system: &str, node: &str) -> Result<()> {
    let mut flags = vec!["--node-name", node, "--policies", "--confined=baseline", HOME_API];
    flags.extend((node == FULL).then_some("--remote-node-selector=room=none"));
    let labels = json!({marks::PEERING: node, marks::SIDE: "home", installed::COMPONENT: "agent"});
    let kubeconfig =
        std::fs::read_to_string(rig.remote.kubeconfig_for(&User::new(AGENT, &[]), Route::Direct)?)?;
    for (resource, name, field, data) in [
        (
            "secrets",
            installed::secret_name(node),
            "stringData",
            json!({"kubeconfig": kubeconfig, "token": "unused"}),
        ),
        ("configmaps", installed::home_name(node), "data", json!({"flags": json!(flags).to_string()})),
    ] {
        let object = json!({"metadata": {"name": name, "labels": labels}, field: data});
        rig.home.api().create(&format!("/api/v1/namespaces/{system}/{resource}"), &object).await?;
    }
    eventually(PATIENCE, "its Node", || async {
        let found = rig.home.api().require(&format!("/api/v1/nodes/{node}")).await?;
        ensure!(found["spec"]["taints"].items().len() == 1, "it is {found}");
        Ok(())
    })
    .await
}

/// Makes a namespace whose pods try home, and then these nodes.
async fn ordered(load: &Load, stem: &str, nodes: &[&str]) -> Result<String> {
    let (name, order) = (load.namespaces(stem, 1).await?.remove(0), [&["home"], nodes].concat());
    let policy = json!({"apiVersion": "holdfast.dev/v1", "kind": "OffloadPolicy", "metadata": {"name": "default"}, "spec": {"order": order}});
    load.api.create(&format!("/apis/holdfast.dev/v1/namespaces/{name}/offloadpolicies"), &policy).await?;
    eventually(PATIENCE, "the policy to be taken up", || async {
        let labels =
            load.api.require(&format!("/api/v1/namespaces/{name}")).await?["metadata"]["labels"].take();
        ensure!(
            nodes.iter().all(|node| labels[format!("{}{node}", marks::STEERED)].is_string()),
            "it has {labels}"
        );
        Ok(())
    })
    .await?;
    Ok(name)
}
