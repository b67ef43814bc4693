//! The commands of every how-to page, as they are printed, in a shell. Real nodes have the images that the pages name.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_core::ops::checkup::health;
use holdfast_lab::{
    Cluster, ClusterSpec, Process, Route, User, can_run, eventually, real_nodes_possible, write_image,
    write_kubernetes_image, write_postgres_image,
};

use crate::kit::*;
use crate::moves::database::{Database, POSTGRES};

const PAGES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/how-to");
const FOLLOWED: [&str; 8] =
    ["burst", "from-liqo", "leave", "machines", "maintenance", "move-a-database", "outage", "tenants"];

/// Someone who reads a page, and pastes its blocks one after another.
struct Reader<'a> {
    desk: &'a Desk,
    /// The cluster of the current context.
    home: &'a Cluster,
    /// Whether the computer is on that cluster's network.
    is_inside: bool,
    page: &'static str,
    blocks: Vec<String>,
    /// What they have left in the background ends with these.
    shells: Vec<Process>,
}

impl<'a> Reader<'a> {
    fn of(desk: &'a Desk, page: &'static str) -> Result<Self> {
        let text = std::fs::read_to_string(format!("{PAGES}/{page}.md"))?;
        let blocks = text.split("```sh\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0.into()));
        let mut blocks: Vec<String> = blocks.collect();
        blocks.reverse();
        Ok(Self { desk, home: &desk.pair.home, is_inside: false, page, blocks, shells: Vec::new() })
    }

    /// Gives what the next block has printed, if it has ended with this code.
    async fn paste_ending(&mut self, code: i32) -> Result<String> {
        let block = self.blocks.pop().expect("the page has another block");
        let (shell, route) = match self.is_inside {
            true => (self.home.command("bash")?, Route::Inside),
            false => (Command::new("bash"), Route::Direct),
        };
        let (mut shell, dir) = (self.desk.typed(shell, "-euo pipefail -c"), self.desk.pair.lab.dir());
        let kubeconfig = self.home.kubeconfig_for(&User::admin(), route)?;
        if self.is_inside {
            std::fs::copy(&kubeconfig, dir.join("home.yaml"))?;
        }
        // The tests run as root already.
        shell.arg(format!(
            "PATH=$PWD/bin:$PATH:/usr/sbin:/usr/bin; sudo() {{ [ \"$1\" = -v ] || \"$@\"; }}\n{block}"
        ));
        let process =
            self.desk.pair.lab.spawn("shell", shell.env("KUBECONFIG", kubeconfig).env("IMAGE", OWN_IMAGE))?;
        let (status, said) = (process.wait(3 * PATIENCE).await, process.log());
        println!("--- {}\n{block}{said}", self.page);
        self.shells.push(process);
        ensure!(status?.code() == Some(code), "in {}.md, this failed:\n{block}{said}", self.page);
        Ok(said)
    }

    async fn paste(&mut self, expected: &str) -> Result<()> {
        let said = self.paste_ending(0).await?;
        ensure!(said.contains(expected), "in {}.md, {expected:?} is not in:\n{said}", self.page);
        Ok(())
    }

    fn close(self) -> Result<()> {
        ensure!(self.blocks.is_empty(), "nothing runs these of {}.md: {:?}", self.page, self.blocks);
        Ok(())
    }
}

#[test]
fn every_page_is_followed_and_begins_with_commands() -> Result<()> {
    let files: Vec<PathBuf> =
        std::fs::read_dir(PAGES)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    let pages: BTreeSet<_> = files.iter().filter_map(|file| file.file_stem()?.to_str()).collect();
    assert_eq!(pages, FOLLOWED.into());
    for file in &files {
        assert_eq!(std::fs::read_to_string(file)?.lines().nth(2), Some("```sh"), "{}", file.display());
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_commands_of_every_page_work() -> Result<()> {
    if !can_run(real_nodes_possible()) {
        return Ok(());
    }
    let [home, remote] = ["home", "remote"].map(|name| ClusterSpec::new(name).real_nodes(1).dns().storage());
    let desk = &Desk::with(home, remote).await?;
    equip(desk).await?;
    // These two take the remote as their own cluster, before it is cut off.
    tokio::try_join!(tenants(desk), machines(desk), burst(desk))?;
    maintenance(desk).await?;
    move_a_database(desk).await?;
    outage(desk).await?;
    from_liqo(desk).await?;
    with_a_login_and_other_values(desk).await?;
    leave(desk).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_quick_start_works() -> Result<()> {
    if !can_run(real_nodes_possible()) {
        return Ok(());
    }
    let desk = &Desk::with_real_nodes().await?;
    equip(desk).await?;
    let mut reader = Reader::of(desk, "../../README")?;
    // The blocks before it build the program and its image.
    reader.blocks.retain(|block| block.starts_with("holdfast peer"));
    reader.paste("1 ready").await?;
    web_is_on(desk, "shop", "edge").await?;
    reader.close()
}

async fn equip(desk: &Desk) -> Result<()> {
    let Pair { home, remote, lab, .. } = &desk.pair;
    let [bin, busybox, postgres, kubernetes] =
        ["bin", "busybox.tar", "postgres.tar", "kubernetes.tar"].map(|name| lab.dir().join(name));
    std::fs::create_dir(&bin)?;
    symlink(Path::new(holdfast().get_program()), bin.join("holdfast"))?;
    for program in ["kubectl", "kubelet"] {
        symlink(home.tools().path(program).await?, bin.join(program))?;
    }
    std::fs::copy(remote.kubeconfig(), lab.dir().join("remote.yaml"))?;
    write_image(&busybox, &["docker.io/library/busybox:1.36"], &[])?;
    write_postgres_image(&postgres, POSTGRES)?;
    write_kubernetes_image(&kubernetes, remote.tools(), &[]).await?;
    for node in [&home.real_nodes()[0], &remote.real_nodes()[0]] {
        tokio::try_join!(node.import_image(&busybox), node.import_image(&postgres))?;
    }
    remote.real_nodes()[0].import_image(&kubernetes).await
}

async fn web_is_on(desk: &Desk, namespace: &str, node: &str) -> Result<()> {
    eventually(PATIENCE, &format!("{namespace}'s pods to be on {node}"), || async {
        let pods = desk.pair.home.api().list(&pods(namespace)).await?;
        ensure!(
            !pods.is_empty() && pods.iter().all(|pod| is_ready(pod) && node_of(pod) == node),
            "they are not"
        );
        Ok(())
    })
    .await
}

async fn burst(desk: &Desk) -> Result<()> {
    let mut reader = Reader::of(desk, "burst")?;
    reader.paste("Node edge is Ready").await?;
    reader.paste("successfully rolled out").await?;
    web_is_on(desk, "shop", "edge").await?;
    reader.paste("up\nweb-").await?;
    reader.paste("").await?;
    let policy = desk.pair.home.api().list("/apis/holdfast.dev/v1/offloadpolicies").await?.remove(0);
    assert_eq!(policy["spec"]["driftBack"].text(), "5m");
    reader.close()
}

/// A private registry's login reaches both clusters, and home's values change without the remote's kubeconfig.
async fn with_a_login_and_other_values(desk: &Desk) -> Result<()> {
    let logins = r#"{"auths": {"lab.test": {"auth": "dTpw"}, "other.test": {"auth": "dTpw"}}}"#;
    std::fs::write(desk.pair.lab.dir().join("docker.json"), logins)?;
    desk.run(&format!(
        "peer edge --remote-kubeconfig $REMOTE --image {OWN_IMAGE} --registry-login docker.json --timeout 0"
    ))
    .await?;
    for (cluster, part) in [(&desk.pair.home, "agent"), (&desk.pair.remote, "relay")] {
        let all =
            kubectl_get(cluster, &format!("deployments -A -l app.kubernetes.io/component={part}")).await?;
        let (namespace, spec) =
            (namespace_of(&all["items"][0]), &all["items"][0]["spec"]["template"]["spec"]);
        let secret = spec["imagePullSecrets"][0]["name"].text();
        let decode = r#"--template={{index .data ".dockerconfigjson" | base64decode}}"#;
        let stored = cluster.kubectl(&["get", "secret", secret, "-n", namespace, decode]).await?;
        assert_eq!(stored, r#"{"auths":{"lab.test":{"auth":"dTpw"}}}"#);
    }
    // The next `peer` is of home alone, so it does not wait for this rollout.
    until(&desk.pair.remote, "/apis/apps/v1/deployments?labelSelector=holdfast.dev%2Fpeering", |all| {
        all["items"].items().iter().all(|it| health::shortfall(it).is_none())
    })
    .await?;
    desk.refuses("peer edge", "--remote-kubeconfig").await?;
    desk.refuses("peer edge --set podSecurity=restricted", "also change the remote's half").await?;
    desk.run("peer edge --set nodeLabels.region=eu").await?;
    until(&desk.pair.home, "/api/v1/nodes/edge", |node| node["metadata"]["labels"]["region"] == "eu")
        .await
        .map(drop)
}

async fn maintenance(desk: &Desk) -> Result<()> {
    let mut reader = Reader::of(desk, "maintenance")?;
    reader.paste("node/edge drained").await?;
    web_is_on(desk, "shop", "home-node-1").await?;
    reader.paste("uncordoned").await?;
    reader.close()
}

async fn move_a_database(desk: &Desk) -> Result<()> {
    let (mut reader, database) =
        (Reader::of(desk, "move-a-database")?, Database::start(Space::new(&desk.pair, "bank").await?).await?);
    let journey = async {
        reader.paste("data-db-0").await?;
        database.is_on("edge").await?;
        reader.paste("Released").await?;
        reader.paste("").await?;
        database.is_on("home-node-1").await
    };
    database.under_load(journey).await?;
    reader.close()
}

async fn outage(desk: &Desk) -> Result<()> {
    let (mut reader, Pair { home, remote, .. }) = (Reader::of(desk, "outage")?, &desk.pair);
    desk.run("offload shop --order edge,home --clear drift-back").await?;
    kubectl_line(home, "rollout restart deployment/web -n shop").await?;
    web_is_on(desk, "shop", "edge").await?;
    reader.paste("").await?;
    remote.cut().await?;
    until(home, &pods("shop"), |all| all["items"][1]["status"]["reason"] == marks::UNREACHABLE_REASON)
        .await?;
    assert!(reader.paste_ending(3).await?.contains("RemoteUnreachable"));
    reader.paste("tainted").await?;
    web_is_on(desk, "shop", "home-node-1").await?;
    remote.heal().await?;
    reader.paste("condition met").await?;
    let twins = format!("{ALL_TWINS},!holdfast.dev%2Fpeering");
    until(remote, &twins, |twins| twins["items"].items().is_empty()).await?;
    reader.close()
}

async fn from_liqo(desk: &Desk) -> Result<()> {
    let (mut reader, legacy) = (Reader::of(desk, "from-liqo")?, Space::new(&desk.pair, "legacy").await?);
    legacy.create("deployments", &plain("web", 1)).await?;
    reader.paste("Node edge is Ready").await?;
    reader.paste("successfully rolled out").await?;
    web_is_on(desk, "legacy", "edge").await?;
    reader.paste("created").await?;
    reader.close()
}

async fn leave(desk: &Desk) -> Result<()> {
    let mut reader = Reader::of(desk, "leave")?;
    reader.paste("").await?;
    web_is_on(desk, "legacy", "home-node-1").await?;
    let left = reader.paste_ending(0).await?;
    let is_ours = |line: &&str| line.contains("edge") || line.contains("shop-");
    ensure!(left.lines().filter(is_ours).all(|line| line.contains("Terminating")), "{left}");
    assert_no_remains(&desk.pair.home).await?;
    // The remote's namespace controller takes its own time.
    until(&desk.pair.remote, "/api/v1/namespaces", |all| !all["items"].items().iter().any(is_terminating))
        .await?;
    reader.close()
}

async fn tenants(desk: &Desk) -> Result<()> {
    let mut reader = Reader { home: &desk.pair.remote, ..Reader::of(desk, "tenants")? };
    reader.paste("namespace/shop created").await?;
    reader.paste("successfully rolled out").await?;
    reader.paste("Tenant dev is deleted").await?;
    ensure!(desk.pair.lab.dir().join("dev.db").metadata()?.len() > 0);
    reader.close()
}

async fn machines(desk: &Desk) -> Result<()> {
    let mut reader = Reader { home: &desk.pair.remote, is_inside: true, ..Reader::of(desk, "machines")? };
    reader.paste("condition met").await?;
    reader.paste("\nhello\n").await?;
    reader.paste("").await?;
    ensure!(desk.pair.remote.api().get("/api/v1/nodes/vm").await?.is_none());
    reader.paste("ec2:RunInstances").await?;
    reader.close()
}
