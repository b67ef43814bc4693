//! Generated pods run on a real kubelet at home, and offloaded in every layout. Their containers must see the same.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use holdfast_core::api::{Json, marks};
use holdfast_lab::{ClusterSpec, Process, can_run, real_nodes_possible};
use serde_json::{Value, json};

use super::field::Field;
use super::{generated, moved};
use crate::kit::*;

/// Where pods run: a node, and a home namespace. The namespaces' names are equally long.
const HOME: (&str, &str) = ("home-node-1", "ns-hom");
const OFFLOADED: [(&str, (&str, &str)); 3] = [
    ("suffixed", (NODE, "ns-suf")),
    ("same", ("virtual-same", "ns-sam")),
    ("single:only", ("virtual-single", "ns-sin")),
];

#[tokio::test(flavor = "multi_thread")]
async fn a_container_sees_the_same_at_home_and_in_every_layout() -> Result<()> {
    if !can_run(real_nodes_possible()) {
        return Ok(());
    }
    pin_layout("single");
    let role = remote_rights();
    pin_layout("suffixed");
    let spec = |name| ClusterSpec::new(name).real_nodes(1).dns();
    let field = Field::start(spec("home"), spec("remote")).await?;
    field.remote.api().create("/api/v1/namespaces", &json!({"metadata": {"name": ONLY}})).await?;
    grant(&field.remote, &role).await?;
    let mut agents: Vec<Process> = Vec::new();
    for (port, (layout, (node, _))) in (10260..).zip(OFFLOADED) {
        let listen = format!("--listen={}:{port}", field.home.ip());
        agents.push(field.serve_as(node, &["--layout", layout, &listen]).await?);
    }
    let homes = [HOME].into_iter().chain(OFFLOADED.map(|(_, place)| place));
    let spaces =
        try_join_all(homes.map(async |(node, name)| anyhow::Ok((node, furnished(&field, name).await?))))
            .await?;

    let count = std::env::var("HOLDFAST_PODS").map_or(Ok(3), |count| count.parse())?;
    let (mut random, mut differences) = (seeded()?, Vec::new());
    let drawn = (0..count).map(|number| generated::draw(&mut random, number));
    for batch in generated::known().into_iter().chain(drawn).collect::<Vec<_>>().chunks(3) {
        differences.extend(try_join_all(batch.iter().map(|pod| compare(&spaces, pod))).await?.concat());
    }
    drop(agents);
    differences.extend(moved::check(&field).await?);
    ensure!(differences.is_empty(), "{}", differences.join("\n"));
    Ok(())
}

async fn furnished<'a>(field: &'a Field, name: &str) -> Result<Space<'a>> {
    let space = Space::new(field, name).await?;
    for (resource, object) in generated::surroundings() {
        space.create(resource, &object).await?;
    }
    Ok(space)
}

/// How each twin of this pod differs from the pod at home, which comes first in `spaces`.
async fn compare(spaces: &[(&str, Space<'_>)], pod: &Value) -> Result<Vec<String>> {
    let views = futures::future::join_all(spaces.iter().map(|(node, space)| view(space, node, pod))).await;
    let mut views = views.into_iter();
    let at_home = views.next().context("no home")?.with_context(|| format!("at home, {pod}"))?;
    let each = OFFLOADED.iter().zip(views).filter_map(|((layout, _), view)| {
        let view = view.unwrap_or_else(|error| vec![format!("{error:#}")]);
        let only = |one: &[String], other: &[String]| -> Vec<String> {
            one.iter().filter(|line| !other.contains(line)).take(12).cloned().collect()
        };
        let (lost, gained) = (only(&at_home, &view), only(&view, &at_home));
        (view != at_home)
            .then(|| format!("{} under {layout}:\n  at home {lost:?}\n  offloaded {gained:?}", name(pod)))
    });
    let mut differences: Vec<String> = each.collect();
    differences.extend((!differences.is_empty()).then(|| format!("  the pod is {pod}")));
    Ok(differences)
}

/// Runs the pod on this node. Gives what it printed, with a word for each name and address that is rightly its own.
async fn view(space: &Space<'_>, node: &str, pod: &Value) -> Result<Vec<String>> {
    let (home, tail) = (space.pair.home.api(), format!("pods/{}", name(pod)));
    let tolerations = json!([{"key": marks::NODE, "operator": "Exists"}]);
    let placed = merged(pod.clone(), json!({"spec": {"nodeName": node, "tolerations": tolerations}}));
    space.create("pods", &placed).await?;
    let pod = space.until(&tail, |pod| matches!(phase(pod), "Succeeded" | "Failed")).await?;
    ensure!(phase(&pod) == "Succeeded", "it failed: {}", pod["status"]);
    let mut log = String::new();
    for container in ["initContainers", "containers"].iter().flat_map(|list| pod["spec"][list].items()) {
        log += &space.kubectl(&["logs", name(&pod), "-c", container["name"].text()]).await?;
    }
    ensure!(log.contains("full name"), "it printed {log:?}");

    let (cluster, ran, api) = if node == HOME.0 {
        let api = home.require("/api/v1/namespaces/default/services/kubernetes").await?;
        (home, pod.clone(), api["spec"]["clusterIP"].text().to_owned())
    } else {
        (space.pair.remote.api(), space.pair.twin_of(&pod).await?, "kubernetes.default.svc".into())
    };
    let mut own =
        vec![(api, "API"), (uid(&pod).into(), "UID"), (node.into(), "NODE"), (space.name.clone(), "SPACE")];
    own.push((ran["status"]["podIP"].text().into(), "POD"));
    for service in ["redis", "web-api"] {
        let address =
            cluster.require(&beside(&ran, &format!("services/{service}"))).await?["spec"]["clusterIP"].take();
        own.push((address.text().into(), service));
    }
    // One address may be the start of another.
    own.sort_by_key(|(text, _)| std::cmp::Reverse(text.len()));
    let log = own.iter().fold(log, |log, (text, word)| log.replace(text, &format!("<{word}>")));
    space.delete(&tail).await?;

    // A remote before 1.35 cannot give the kernel home's full name. `hostname -f` must give it all the same.
    let is_kernels = |line: &str| line.starts_with("hostname ") || line.starts_with("HOSTNAME=");
    let has_full_name = pod["spec"]["setHostnameAsFQDN"] == true && pod["spec"]["subdomain"].is_string();
    let counts = |line: &&str| !(line.starts_with("HOLDFAST_HOME_API_") || has_full_name && is_kernels(line));
    Ok(log.lines().filter(counts).map(Into::into).collect())
}
