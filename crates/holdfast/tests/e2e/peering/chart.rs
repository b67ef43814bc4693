//! The chart as `peer --dry-run` renders it, which takes no cluster.

use anyhow::Result;
use holdfast_core::Config;
use holdfast_core::api::{Json, marks};
use holdfast_core::naming::installed;
use holdfast_core::ops::peering::{keys, range};
use serde_json::Value;

use crate::kit::*;

const HOME_ID: &str = "0f0e0d0c-0b0a-4908-8706-050403020100";

async fn render(node: &str, flags: &[&str]) -> Result<Said> {
    let mut command = holdfast();
    command.env("PATH", path_with_helm().await?).env("KUBECONFIG", "/dev/null");
    command.args(["peer", node, "--dry-run", "--home-id", HOME_ID, "--image", OWN_IMAGE]).args(flags);
    Said::by(command).await
}

#[tokio::test(flavor = "multi_thread")]
async fn it_renders_the_same_every_time_under_the_names_that_the_core_uses() -> Result<()> {
    let all = "--set=liqo=true,dns.clusterIP=10.96.0.53,monitoring.alerts=true,monitoring.podMonitor=true,monitoring.dashboard=true,reflect={a.b.io}";
    for (node, preset) in [("edge", "eks"), ("007", "gke"), ("eu.west", "aks"), (&"n".repeat(63), "k3s")] {
        let text = render(node, &[all, "--preset", preset]).await?.ok()?;
        assert_eq!(text, render(node, &[all, "--preset", preset]).await?.ok()?);
        let (objects, config): (Vec<Value>, _) =
            (serde_saphyr::from_multiple(&text)?, Config::new(node, HOME_ID));
        let has = |kind: &str, wanted: &str| {
            objects.iter().any(|object| object["kind"] == kind && name(object) == wanted)
        };
        assert!(
            has("Deployment", &installed::home_name(node))
                && has("Namespace", &installed::remote_name(&config))
        );
        assert!(has("ClusterRole", installed::entry(&config, &"place".into()).1["roleRef"]["name"].text()));
        assert!(has(
            "ClusterRole",
            installed::relays_entry(&config, &"place".into()).1["roleRef"]["name"].text()
        ));
        assert!(
            has("Secret", &keys::gateway_secret("", node).name)
                && has("Secret", &keys::relay_secret("").name)
        );
        assert!(objects.iter().all(|object| object["kind"] != "Secret" || object["data"].is_null()));
        assert!(text.contains(&format!("--pod-range={}", range::candidates(node).next().unwrap())));
        let rules = objects.iter().flat_map(|object| object["rules"].items());
        let approving = rules.filter(|rule| rule["verbs"][0] == "approve");
        let signers: Vec<&str> =
            approving.flat_map(|rule| rule["resourceNames"].items()).map(Json::text).collect();
        let needed: &[&str] = match preset {
            "aks" => &[],
            "eks" => &["beta.eks.amazonaws.com/app-serving"],
            _ => &["kubernetes.io/kubelet-serving"],
        };
        assert_eq!(signers, needed, "{preset}");
        for object in objects
            .iter()
            .filter(|object| !["Namespace", "CustomResourceDefinition"].contains(&object["kind"].text()))
        {
            let labels = &object["metadata"]["labels"];
            assert_eq!(
                labels[marks::PEERING],
                if labels[marks::SIDE] == "home" { node.into() } else { config.suffix() },
                "{object}"
            );
        }
    }
    let chart: Value = serde_saphyr::from_str(&std::fs::read_to_string(format!("{CHART}/Chart.yaml"))?)?;
    assert!(chart["version"] == env!("CARGO_PKG_VERSION") && chart["appVersion"] == chart["version"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pod_network_is_there_unless_something_rules_it_out() -> Result<()> {
    let usual = render("edge", &[]).await?.ok()?;
    assert!(usual.contains("kind: DaemonSet") && usual.contains("enforce: privileged"));
    // As `helm upgrade --reuse-values` has it, from a release that knew of no network.
    assert_eq!(render("edge", &["--set=network=null"]).await?.ok()?, usual);
    for setting in ["network.enabled=false", "ipFamily=IPv6", "agent.extraArgs={--home-pod-cidr=10.0.0.0/16}"]
    {
        let text = render("edge", &["--set", setting]).await?.ok()?;
        for word in
            ["DaemonSet\n", "--pod-range", "enforce: privileged", "containerPort\":7443", "name: \"dns\""]
        {
            assert!(!text.contains(word), "{word} with {setting}");
        }
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn values_stand_for_flags_that_the_agent_takes() -> Result<()> {
    let values = "--set=partitionGrace=1m,orphanQuarantine=1d,share=25%,capacity.cpu=64,capacity.memory=1Ti,homeApiServer=a.test:443,\
    twins.nodeSelector.a=b,twins.tolerations={c=d:NoSchedule},twins.priorityClassName=low,twins.runtimeClassName=gvisor";
    let objects: Vec<Value> = serde_saphyr::from_multiple(&render("edge", &[values]).await?.ok()?)?;
    let agent = objects.iter().find(|it| it["kind"] == "Deployment" && name(it) == "holdfast-edge").unwrap();
    let words = agent["spec"]["template"]["spec"]["containers"][0]["args"].items().iter();
    let flags: Vec<String> = words.map(|word| word.text().replace("$(POD_IP)", "127.0.0.1")).collect();
    for flag in [
        "--orphan-quarantine=1d",
        "--capacity=cpu=64,memory=1Ti",
        "--remote-toleration=c=d:NoSchedule",
        "--remote-runtime-class=gvisor",
    ] {
        assert!(flags.contains(&flag.into()), "{flag} in {flags:?}");
    }
    // It gets as far as its files.
    let mut agent = holdfast();
    agent.args(&flags).arg("--kubeconfig=/no/such/file");
    Said::by(agent).await?.refuses("/no/such/file")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_value_is_named() -> Result<()> {
    for (setting, words) in [
        ("onPartition=failover", "onPartition"),
        ("agent.replica=3", "replica"),
        ("liqo=yes", "liqo"),
        ("network.podRange=198.18.0.1/18", "podRange"),
        ("network.direct.address=host", "address"),
        ("remote.namespaces={a')}", "namespaces"),
        ("remote.limits.gpu=8", "gpu"),
        ("remote.limits.memory=1GB", "memory"),
        ("agent.hostNetwork=true", "kubeletPort"),
    ] {
        render("edge", &["--set", setting]).await?.refuses(words)?;
    }
    render("edge", &["-f", "/dev/zero"]).await?.refuses("larger than 1 MiB")
}

#[tokio::test(flavor = "multi_thread")]
async fn on_openshift_no_id_is_fixed_and_an_old_helm_is_named() -> Result<()> {
    assert!(render("edge", &[]).await?.ok()?.contains("65532"));
    assert!(!render("edge", &["--preset=openshift"]).await?.ok()?.contains("65532"));
    let mut tenant = std::process::Command::new("helm");
    tenant.env("PATH", path_with_helm().await?).env("KUBECONFIG", "/dev/null");
    tenant.args([
        "template",
        "acme",
        &format!("{CHART}-tenant"),
        "--kube-version=1.34.0",
        "--api-versions=security.openshift.io/v1",
    ]);
    tenant.arg(format!("--set=image={OWN_IMAGE}"));
    assert!(!Said::by(tenant).await?.ok()?.contains("65532"));

    let (dir, mut peer) = (tempfile::tempdir()?, holdfast());
    std::fs::write(dir.path().join("version"), "echo v3.12.3+g3a31588")?;
    std::os::unix::fs::symlink("/bin/sh", dir.path().join("helm"))?;
    peer.env("PATH", dir.path()).current_dir(&dir).args(["peer", "edge", "--dry-run", "--home-id", HOME_ID]);
    Said::by(peer).await?.refuses("Helm 3.14 or later, and `helm` is \"v3.12.3")
}

#[tokio::test(flavor = "multi_thread")]
async fn it_is_a_kubectl_plugin_and_completes() -> Result<()> {
    let dir = tempfile::tempdir()?;
    std::os::unix::fs::symlink(holdfast().get_program(), dir.path().join("kubectl-holdfast"))?;
    let kubectl = holdfast_lab::Tools::new(None).await?.path("kubectl").await?;
    let run = async |args: &[&str]| {
        let mut command = std::process::Command::new(&kubectl);
        command.env("PATH", dir.path()).env("KUBECONFIG", "/dev/null").arg("holdfast").args(args);
        Said::by(command).await?.ok()
    };
    assert!(run(&["status", "--help"]).await?.contains("Usage: kubectl holdfast status"));
    assert!(run(&["completion", "bash"]).await?.contains("--handover"));
    Ok(())
}
