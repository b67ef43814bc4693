//! The chart as `tenant create --dry-run` renders it, which takes no cluster.

use anyhow::Result;
use holdfast_core::api::{Json, marks};
use holdfast_core::naming::tenants;
use holdfast_core::proof::INSTALLED;
use serde_json::Value;

use crate::kit::*;

async fn render(name: &str, flags: &[&str]) -> Result<Said> {
    let mut command = holdfast();
    command.env("PATH", path_with_helm().await?).env("KUBECONFIG", "/dev/null");
    command.args(["tenant", "create", name, "-n", "team", "--dry-run", "--image", OWN_IMAGE]).args(flags);
    Said::by(command).await
}

#[tokio::test(flavor = "multi_thread")]
async fn it_renders_the_same_every_time_and_only_what_a_delete_finds() -> Result<()> {
    for wanted in ["a", "007", &"n".repeat(40)] {
        let text = render(wanted, &["--isolate"]).await?.ok()?;
        assert_eq!(text, render(wanted, &["--isolate"]).await?.ok()?);
        let objects: Vec<Value> = serde_saphyr::from_multiple(&text)?;
        assert!(objects.iter().any(|one| one["kind"] == "StatefulSet" && name(one) == tenants::stem(wanted)));
        for object in &objects {
            assert_eq!(object["metadata"]["labels"][marks::TENANT], wanted, "{object}");
            assert!(INSTALLED.iter().any(|kind| object["kind"] == kind.name()), "{object}");
            assert!(object["kind"] != "Secret" || object["data"].entries().next().is_none(), "{object}");
        }
    }
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/holdfast-tenant/Chart.yaml");
    let chart: Value = serde_saphyr::from_str(&std::fs::read_to_string(chart)?)?;
    assert!(chart["version"] == env!("CARGO_PKG_VERSION") && chart["appVersion"] == chart["version"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_name_or_value_is_named() -> Result<()> {
    render("My_Team", &[]).await?.refuses("not a tenant's name")?;
    render("a-dns", &[]).await?.refuses("not ending in -dns")?;
    render("a", &["--set", "dns.replica=3"]).await?.refuses("replica")?;
    let host_access = ["--set", "agent.extraArgs={--allow-host-access}"];
    render("a", &host_access).await?.refuses("isolation.pods=false")?;
    render("a", &["--set", "isolation.enabled=yes"]).await?.refuses("enabled")
}

#[tokio::test(flavor = "multi_thread")]
async fn flags_set_the_quota_and_the_default_limits() -> Result<()> {
    let text =
        render("a", &["--quota=cpu=8,nvidia.com/gpu=2,pods=9", "--default-limit=cpu=500m"]).await?.ok()?;
    let objects = Value::Array(serde_saphyr::from_multiple(&text)?);
    let hard = &objects.item("kind", "ResourceQuota")["spec"]["hard"];
    assert_eq!([&hard["requests.cpu"], &hard["requests.nvidia.com/gpu"], &hard["pods"]], [8, 2, 9]);
    assert_eq!(objects.item("kind", "LimitRange")["spec"]["limits"][0]["default"]["cpu"], "500m");
    render("a", &["--quota=cpus=8"]).await?.refuses("not a list of resources")
}
