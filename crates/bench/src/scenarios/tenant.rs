//! A tenant from `create` to its first pod, and at rest. The floor is the same programs as plain processes, and a plain pod.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::{ClusterSpec, Component, IMAGE, Lab, eventually, path_with_helm, write_kubernetes_image};
use serde_json::json;

use crate::figures::Figures;
use crate::load::{PATIENCE, pods};
use crate::rig::installed::{self, IMAGE as HOLDFAST_IMAGE, pack_image};
use crate::{Setup, usage};

const REST: Duration = Duration::from_secs(30);

pub async fn run(setup: &Setup, figures: &mut Figures) -> Result<()> {
    let lab = Lab::new()?;
    let host = lab.cluster(ClusterSpec::new("host").real_nodes(1).dns().storage()).await?;
    let (node, tools, path) = (&host.real_nodes()[0], host.tools(), path_with_helm().await?);
    let finish = async |command: &mut Command| {
        installed::finish(&lab, command.env("PATH", &path).env("KUBECONFIG", host.kubeconfig()), PATIENCE)
            .await
    };
    let (own, kubernetes) = (pack_image(&lab, &setup.binary).await?, lab.dir().join("kubernetes.tar"));
    write_kubernetes_image(&kubernetes, tools, &[]).await?;
    tokio::try_join!(node.import_image(&own), node.import_image(&kubernetes))?;
    let until_running = async |selector: &str| {
        let look = || async {
            let found = host.api().list(&format!("{}?labelSelector={selector}", pods("default"))).await?;
            ensure!(found.iter().any(|pod| pod["status"]["phase"] == "Running"), "it does not run");
            Ok(found)
        };
        eventually(PATIENCE, selector, look).await
    };

    let started = Instant::now();
    let plain = lab.cluster(ClusterSpec::new("plain")).await?;
    let pod = json!({"metadata": {"name": "plain", "labels": {"plain": ""}}, "spec": {"containers": [{"name": "main", "image": IMAGE}]}});
    host.api().create(&pods("default"), &pod).await?;
    until_running("plain").await?;
    let floor = started.elapsed();
    tokio::time::sleep(REST).await;
    let mut least = 0.0;
    for component in [Component::Etcd, Component::ApiServer, Component::Controllers, Component::Scheduler] {
        least +=
            plain.process(component).map_or(Ok(0.0), |process| usage::resident_megabytes(process.pid()))?;
        plain.stop(component);
    }

    let (version, kubectl) = (tools.version(), tools.path("kubectl").await?);
    let images = format!(
        "image={HOLDFAST_IMAGE},kubernetes.registry=lab.test,kubernetes.version=v{version},kubernetes.etcdVersion=v{version}"
    );
    let started = Instant::now();
    finish(Command::new(&setup.binary).args(["tenant", "create", "a", "--set", &images])).await?;
    let mut first = Command::new(&setup.binary);
    finish(
        first.args(["tenant", "connect", "a", "--"]).arg(kubectl).args(["run", "first", "--image", IMAGE]),
    )
    .await?;
    until_running("holdfast.dev%2Fpod-uid").await?;
    let taken = started.elapsed();
    figures.add("To a first running pod: floor", floor.as_secs_f64(), "s");
    figures.add("To a first running pod: tenant", taken.as_secs_f64(), "s");
    figures.add("To a first running pod: ratio", taken.div_duration_f64(floor), "× floor");

    tokio::time::sleep(REST).await;
    let (mut all, mut ours) = (0.0, 0.0);
    for pod in until_running("holdfast.dev%2Ftenant").await? {
        let statuses = ["initContainerStatuses", "containerStatuses"]
            .iter()
            .flat_map(|list| pod["status"][list].items());
        for status in statuses.filter(|status| status["state"]["running"].is_object()) {
            let resident = usage::container_megabytes(&node.container(status["containerID"].text()).await?)?;
            all += resident;
            ours += if status["image"] == HOLDFAST_IMAGE { resident } else { 0.0 };
        }
    }
    figures.add("Memory at rest: floor", least, "MB");
    figures.add("Memory at rest: tenant", all, "MB");
    figures.add("Memory at rest: holdfast's part of that", ours, "MB");
    figures.add("Memory at rest: ratio", all / least, "× floor");
    Ok(())
}
