//! Two clusters of one real node each, peered as a user would, with a caller at home and an offloaded server.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::{Cluster, ClusterSpec, eventually, write_image};
use serde_json::{Value, json};

use super::{Pods, caller};
use crate::load::{Load, PATIENCE, pods};
use crate::rig::Rig;
use crate::rig::installed::parts;
use crate::{Setup, usage};

const SERVER_IMAGE: &str = "lab.test/bench:1";

#[derive(Clone, Copy, PartialEq)]
pub enum Path {
    ApiServer,
    Direct,
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Direct { "Direct" } else { "API server" })
    }
}

pub struct Peering {
    pub rig: Rig,
}

impl Peering {
    pub async fn start(setup: &Setup) -> Result<Self> {
        let [home, remote] =
            ["home", "remote"].map(|name| ClusterSpec::new(name).real_nodes(1).dns().storage());
        let peering = Self { rig: Rig::with(setup, home, remote).await? };
        let Rig { home, remote, lab, .. } = &peering.rig;
        let server = lab.dir().join("server.tar");
        write_image(&server, &[SERVER_IMAGE], &[("bench", &std::env::current_exe()?)])?;
        tokio::try_join!(peering.rig.install(), remote.real_nodes()[0].import_image(&server))?;

        let load = Load::new(home, None);
        let [callers, servers] = &load.namespaces("network", 2).await?[..] else {
            unreachable!("two were asked for")
        };
        peering.rig.holdfast(&["offload", "namespace", servers, "--pods", "remote"]).await?;
        let mut server = load.pod("server");
        server["spec"]["containers"][0] =
            json!({"name": "main", "image": SERVER_IMAGE, "command": ["bench", "--serve"]});
        load.api.create(&pods(servers), &server).await?;
        load.run(callers, "caller").await?;
        load.until_running("server").await?;
        Ok(peering)
    }

    /// Waits until one gateway is left, and has this path to every relay.
    pub async fn take(&self, path: Path) -> Result<()> {
        if path == Path::Direct {
            self.rig.peer(&["--set", "network.direct.type=NodePort"]).await?;
        }
        let (home, wanted) = (&self.rig.home, if path == Path::Direct { "direct" } else { "api-server" });
        let linked = || async {
            let (gateways, relays) = (parts(home, "gateway").await?, parts(&self.rig.remote, "relay").await?);
            let [gateway] = &gateways[..] else { anyhow::bail!("{} gateways", gateways.len()) };
            let (namespace, name) =
                (gateway["metadata"]["namespace"].text(), gateway["metadata"]["name"].text());
            let report =
                home.api().require(&format!("{}/{name}:9464/proxy/network", pods(namespace))).await?;
            let is_live = |link: &&Value| link["path"] == wanted && link["state"] == "live";
            let live = report["links"].items().iter().filter(is_live);
            ensure!(report["fault"].is_null() && live.count() == relays.len(), "{report}");
            Ok(())
        };
        eventually(PATIENCE, "the gateway's links", linked).await
    }

    /// Once the server answers.
    pub async fn pods(&self) -> Result<Pods> {
        let Rig { home, remote, .. } = &self.rig;
        let named = async |cluster: &Cluster, name: &str| {
            let path = format!("/api/v1/pods?fieldSelector=metadata.name%3D{name}");
            let found = cluster.api().list(&path).await?.pop();
            found.with_context(|| format!("{} has no pod {name}", cluster.name()))
        };
        let address =
            async |cluster| anyhow::Ok(named(cluster, "server").await?["status"]["podIP"].text().parse()?);
        let answering = || async {
            let caller = home.container(&named(home, "caller").await?).await?;
            let pods = Pods { caller, plain: address(remote).await?, offloaded: address(home).await? };
            ensure!(pods.plain != pods.offloaded, "home shows the twin's own address");
            tokio::task::block_in_place(|| pods.both(|to| caller::first_request(to, 1))).map(|_| pods)
        };
        eventually(PATIENCE, "the server to answer", answering).await
    }

    pub async fn delay(&self, each_way: Duration) -> Result<()> {
        self.rig.remote.delay(each_way).await
    }

    /// The resident memory of the gateway, and of all relays.
    pub async fn megabytes(&self) -> Result<(f64, f64)> {
        let of = async |cluster: &Cluster, component| {
            let mut sum = 0.0;
            for pod in parts(cluster, component).await? {
                sum += usage::container_megabytes(&cluster.container(&pod).await?)?;
            }
            anyhow::Ok(sum)
        };
        Ok((of(&self.rig.home, "gateway").await?, of(&self.rig.remote, "relay").await?))
    }
}
