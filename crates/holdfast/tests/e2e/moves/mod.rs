//! Data that grows, is restored and moves, among a home and two remotes with real kubelets. The lab stands in for their CSI drivers.

pub mod database;
mod everyday;
mod faults;
mod files;

use anyhow::Result;
use holdfast_lab::{Cluster, ClusterSpec, IMAGE, can_run, real_nodes_possible, write_postgres_image};
use serde_json::{Value, json};

use crate::kit::*;
use database::{Database, POSTGRES};
use faults::Fault;

struct Rig {
    desk: Desk,
    cloud: Cluster,
}

impl Rig {
    async fn start() -> Result<Self> {
        let spec = |name| ClusterSpec::new(name).apart().real_nodes(1).storage();
        let desk = Desk::with(spec("home"), spec("edge")).await?;
        let (lab, archive) = (&desk.pair.lab, desk.pair.lab.dir().join("postgres.tar"));
        let cloud = lab.cluster(spec("cloud")).await?;
        cloud.real_nodes()[0].import_image(&lab.dir().join("holdfast.tar")).await?;
        write_postgres_image(&archive, POSTGRES)?;
        let rig = Self { desk, cloud };
        for cluster in rig.clusters() {
            cluster.real_nodes()[0].import_image(&archive).await?;
        }
        for remote in &rig.clusters()[1..] {
            let (name, way) = (remote.name(), remote.kubeconfig().display());
            let few = "agent.replicas=1,network.relay.replicas=1,keeper.enabled=false";
            rig.desk
                .run(&format!("peer {name} --remote-kubeconfig {way} --image {OWN_IMAGE} --set {few}"))
                .await?;
        }
        Ok(rig)
    }

    fn clusters(&self) -> [&Cluster; 3] {
        [&self.desk.pair.home, &self.desk.pair.remote, &self.cloud]
    }
}

/// A claim as a stock chart writes it.
fn classless(name: &str, size: &str) -> Value {
    object(name, json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}))
}

/// The part of a pod that has this claim in /data.
fn using(claim: &str) -> Value {
    let main = json!({
        "name": "main", "image": IMAGE, "command": ["sh", "-c", "trap exit TERM; sleep 9999 & wait"],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    json!({"spec": {"containers": [main], "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}})
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_under_load_goes_to_two_remotes_and_back() -> Result<()> {
    if !can_run(real_nodes_possible()) {
        return Ok(());
    }
    let rig = Rig::start().await?;
    let database = Database::start(Space::new(&rig.desk.pair, "bank").await?).await?;
    let journey = database.under_load(async {
        faults::strike_each_stage(&rig, &database, "edge", Fault::CopyPods).await?;
        rig.desk.run("move sts/db -n bank --to cloud --yes").await?;
        database.is_on("cloud").await?;
        let unpeer = format!("unpeer cloud --drain --remote-kubeconfig {}", rig.cloud.kubeconfig().display());
        let said = rig.desk.run(&format!("{unpeer} --dry-run --force")).await?;
        assert!(said.contains("pvc/data-db-0 in bank"), "{said}");
        rig.desk.run(&format!("{unpeer} --bring-data --yes")).await?;
        database.is_on("home-node-1").await
    });
    all([Box::pin(journey), Box::pin(files::survive(&rig)), Box::pin(everyday::follows(&rig))]).await?;
    everyday::is_not_made_at_home_in_haste(&rig).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it takes a quarter of an hour; see docs/testing.md"]
async fn it_does_so_with_each_fault_at_each_stage() -> Result<()> {
    real_nodes_possible()?;
    let rig = Rig::start().await?;
    let database = Database::start(Space::new(&rig.desk.pair, "bank").await?).await?;
    database
        .under_load(async {
            for fault in [Fault::CopyPods, Fault::Agents, Fault::Links] {
                for place in ["edge", "cloud", "home"] {
                    faults::strike_each_stage(&rig, &database, place, fault).await?;
                }
            }
            Ok(())
        })
        .await
}
