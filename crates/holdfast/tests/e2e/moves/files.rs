//! Odd files, a budget, an abort and a full disk, with a Deployment that runs as root.

use anyhow::Result;
use holdfast_core::api::{Json, marks};
use holdfast_lab::Process;
use serde_json::{Value, json};

use super::{Rig, classless, using};
use crate::kit::*;

const FILL: &str = "cd /data; mkdir -p deep/er; echo one >deep/er/a; ln deep/er/a hard; ln -s deep/er/a soft; mkfifo pipe
    echo two >\"$(printf 'odd \\377\\nname')\"; echo gone >doomed; echo same >twin; ln twin split
    echo end | dd of=sparse bs=1M seek=32 2>/dev/null
    chown -h 1234:5678 hard soft deep; chmod 4751 hard; chmod 555 deep/er; touch -d '2001-02-03 04:05:06' hard deep";
/// Only reading every byte finds the first of these.
const CHANGE: &str =
    "cd /data; echo uno | dd of=hard conv=notrunc 2>/dev/null; touch -d '2001-02-03 04:05:06' hard
    rm doomed split; echo diff >split";
const DESCRIBE: &str = "cd /data; find . -mindepth 1 -exec stat -c '%N %F %a %u:%g %Y %h' {} + | sort; cat hard twin split; du -k sparse";

async fn only_pod(space: &Space<'_>) -> Result<Value> {
    let pods = until_all_ready(&space.pair.home, &space.path("pods?labelSelector=app"), 1).await;
    Ok(space.pair.explained(pods).await?.remove(0))
}

/// busybox knows no extended attributes.
async fn attribute(cluster: &holdfast_lab::Cluster, pod: &Value, code: &str) -> Result<String> {
    let file = cluster.container(pod).await?.process().join("root/data/hard");
    let mut python = std::process::Command::new("python3");
    python.args(["-c", &format!("import os, sys; file = sys.argv[1]; {code}")]).arg(file);
    Said::by(python).await?.ok()
}

pub async fn survive(rig: &Rig) -> Result<()> {
    let (desk, space) = (&rig.desk, Space::new(&rig.desk.pair, "files").await?);
    let Pair { home, remote, lab, .. } = &desk.pair;
    space.create("persistentvolumeclaims", &classless("data", "16Mi")).await?;
    space.create("deployments", &templated(plain("app", 1), using("data"))).await?;
    let first = only_pod(&space).await?;
    space.sh(name(&first), FILL).await?;
    attribute(home, &first, "os.setxattr(file, 'user.colour', b'blue')").await?;
    let source = space.get("persistentvolumeclaims/data").await?["spec"]["volumeName"].text().to_owned();

    desk.refuses("move deploy/app -n files --to moon", "no virtual node named moon").await?;
    desk.refuses("move deploy/app -n files --to edge", "--yes").await?;
    space.create("pods", &merged(json!({"metadata": {"name": "bare"}}), using("data"))).await?;
    desk.refuses("move deploy/app -n files --to edge --yes", "pod bare has no controller").await?;
    space.delete("pods/bare").await?;
    until_gone(home, &space.path("pods/bare")).await?;

    desk.refuses("move deploy/app -n files --to edge --yes --run-as 7:7", "and the copy runs as 7").await?;
    desk.refuses("unpeer edge --keep --dry-run", "is being moved to edge").await?;
    desk.run("move deploy/app -n files --abort --yes").await?;
    assert_eq!(uid(&only_pod(&space).await?), uid(&first));

    let held_up = async |line: &str| -> Result<Process> {
        space.create("poddisruptionbudgets", &budget("app", json!({"minAvailable": 1}))).await?;
        let command = lab.spawn("move", &mut desk.typed(holdfast(), line))?;
        desk.pair.explained(until_logged(&command, "PodDisruptionBudget app").await).await.map(|()| command)
    };
    let command = held_up("move ns/files --to edge --yes").await?;
    space.sh(name(&first), CHANGE).await?;
    let before = space.sh(name(&first), DESCRIBE).await?;
    space.delete("poddisruptionbudgets/app").await?;
    assert!(command.wait(PATIENCE).await?.success(), "{}", command.log());
    let moved = only_pod(&space).await?;
    assert_eq!((node_of(&moved), space.sh(name(&moved), DESCRIBE).await?), ("edge", before.clone()));
    let twin = desk.pair.twin_of(&moved).await?;
    assert_eq!(attribute(remote, &twin, "print(os.getxattr(file, 'user.colour'))").await?, "b'blue'\n");
    assert_eq!(phase(&home.api().require(&format!("{VOLUMES}/{source}")).await?), "Released");
    desk.run("move pvc/data -n files --release --yes").await?;
    until_gone(home, &format!("{VOLUMES}/{source}")).await?;

    // The data outgrows its new disk after the first pass.
    let command = held_up("move pvc/data -n files --to home --yes --storage-class bounded").await?;
    space.sh(name(&moved), "yes | head -c 20000000 >/data/large").await?;
    space.delete("poddisruptionbudgets/app").await?;
    assert!(
        !command.wait(PATIENCE).await?.success() && command.log().contains("has room for"),
        "{}",
        command.log()
    );
    until_gone(home, &path_of(&moved)).await?;
    let stayed = only_pod(&space).await?;
    assert_eq!(
        (node_of(&stayed), &*space.sh(name(&stayed), "wc -c </data/large; cat /data/hard").await?),
        ("edge", "20000000\nuno")
    );

    desk.run("move pvc/data -n files --abort --yes").await?;
    for resource in ["pods", "persistentvolumeclaims", "configmaps", "secrets", "services", "networkpolicies"]
    {
        let path = space.path(&format!("{resource}?labelSelector={}", marks::MOVE));
        until(home, &path, |list| list["items"].items().is_empty()).await?;
    }
    untouched(home, &[stayed], A_WHILE / 4).await
}
