//! `holdfast tenant snapshot` and `restore`.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use holdfast_agent::tenant::forward::dial;
use holdfast_agent::tenant::snapshot::{self, RECEIVED, RESTORED};
use holdfast_core::api::{Kind, Request, Side};
use holdfast_core::json::Json;
use holdfast_core::marks;
use holdfast_core::peering::COMPONENT;
use holdfast_core::tenant::{self, ETCD_PORT, Order, RESTORER};
use holdfast_core::time::Timestamp;
use serde_json::{Value, json};

use super::{DATA, Named, Tenant};
use crate::clusters::{ask, get, list};
use crate::output::{self, Private};
use crate::peer::progress::trouble;

#[derive(clap::Args)]
pub struct Snapshot {
    #[command(flatten)]
    named: Named,
    /// The file to write. It holds the tenant's Secrets
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Restore {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    named: Named,
    /// A file from `holdfast tenant snapshot`
    file: PathBuf,
}

pub async fn snapshot(args: Snapshot) -> Result<()> {
    if let Some(mut old) = Private::predecessor(&args.file)? {
        let is_spare = old.metadata()?.len() == 0 || snapshot::verify(&mut old).is_ok();
        ensure!(is_spare, "{} exists and is not a snapshot; choose another file", args.file.display());
    }
    let (tenant, mut file) = (args.named.open().await?, Private::new(&args.file)?);
    tenant.require_running().await?;
    let etcd = dial(&tenant.host, &tenant.key("-0"), ETCD_PORT).await?;
    snapshot::download(etcd, file.draft.as_file_mut()).await.context("no snapshot was saved")?;
    file.save()?;
    output::line(&format!(
        "Saved {}. It holds the tenant's Secrets, and not the data of its claims.",
        args.file.display()
    ));
    Ok(())
}

/// Takes the file, has etcd's own tool rebuild the data beside the live one, and only then swaps the two.
fn restoring_pod(tenant: &Tenant, set: &Value, now: Timestamp) -> Value {
    let mut spec = set["spec"]["template"]["spec"].clone();
    let containers = spec.remove("initContainers");
    let step = |name: &str, like: &str, field: &str, words: &[&str]| {
        let mut step =
            json!({"name": name, field: words, "volumeMounts": [{"name": "data", "mountPath": DATA}]});
        for field in ["image", "imagePullPolicy", "securityContext", "resources", "terminationMessagePolicy"]
        {
            step.set(field, containers.item("name", like)[field].clone());
        }
        step
    };
    let (received, restored) = (format!("{DATA}/{RECEIVED}"), format!("--data-dir={DATA}/{RESTORED}"));
    let receive =
        step("receive", "certify", "args", &["tenant", "inside", "receive", &format!("--now={}", now.0)]);
    spec.set(
        "initContainers",
        vec![
            receive,
            step("rebuild", "etcd", "command", &["etcdutl", "snapshot", "restore", &received, &restored]),
        ],
    );
    spec.set("containers", vec![step("swap", "certify", "args", &["tenant", "inside", "swap"])]);
    spec.set("volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": format!("data-{}", tenant.key("-0").name)}}]));
    spec.set("restartPolicy", "Never");
    json!({"metadata": {"labels": {marks::TENANT: tenant.name, COMPONENT: RESTORER}}, "spec": spec})
}

pub async fn restore(args: Restore) -> Result<()> {
    let open = || {
        File::open(&args.file)
            .map_err(Into::into)
            .and_then(|mut file| snapshot::verify(&mut file).map(|_| file))
    };
    let mut file = open().with_context(|| format!("cannot restore {}", args.file.display()))?;
    ensure!(
        snapshot::has_node(&mut file, &args.named.name)?,
        "{} is not a snapshot of a tenant named {}; restore it to a tenant with the name that it had",
        args.file.display(),
        args.named.name
    );
    let tenant = args.named.open().await?;
    let (set, host, key) = (tenant.control_plane().await?, &*tenant.host, tenant.key("-restore"));
    tenant.require_upgraded(&set)?;
    output::line(&format!(
        "This replaces the etcd of tenant {} with {}, and restarts its control plane.",
        tenant.name,
        args.file.display()
    ));
    output::line(
        "Running pods stay. Those that the snapshot lacks are held as orphans until you settle them.",
    );
    output::confirm(args.yes)?;

    let restorers = tenant::installed(&tenant.name).label(COMPONENT, &RESTORER.into());
    let clear = async || {
        tenant
            .clear(&Order::Restore, Kind::Pod, async || {
                list(host, Kind::Pod, host.within(), restorers.clone()).await
            })
            .await
    };
    clear().await?;
    tenant.scale(0).await?;
    tenant.until_stopped().await?;
    let reach = async |what: &str, has_come: fn(&Value) -> bool| {
        tenant
            .wait(async || {
                let pod = get(host, Kind::Pod, &key).await?;
                let status = &pod["status"];
                if status["phase"] == "Failed" {
                    let ends = ["initContainerStatuses", "containerStatuses"]
                        .iter()
                        .flat_map(|list| status[list].items());
                    let words = ends
                        .filter_map(|container| {
                            container["state"]["terminated"]["message"].text().lines().last()
                        })
                        .next_back();
                    bail!("{}", words.unwrap_or("its pod failed"));
                }
                Ok((!has_come(status)).then(|| {
                    format!("{what}{}", trouble(&pod).map_or(String::new(), |why| format!(": {why}")))
                }))
            })
            .await
    };
    let replace = async {
        let (now, _) = host.clocks().await?;
        ask(host, &Request::create(Side::Remote, Kind::Pod, &key, restoring_pod(&tenant, &set, now))).await?;
        reach("the restoring pod", |status| {
            !status["initContainerStatuses"][0]["state"]["running"].is_null()
        })
        .await?;
        snapshot::upload(dial(host, &key, ETCD_PORT).await?, file).await?;
        reach("etcd's data to be rebuilt", |status| status["phase"] == "Succeeded").await
    };
    let replaced = replace.await;
    replaced.and(clear().await).with_context(|| {
        format!(
            "the restore failed, and the tenant is paused; run this again, or `holdfast tenant resume {}`",
            tenant.name
        )
    })?;
    tenant.start().await
}
