//! What must hold during a soak, and after it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_lab::{AuditMark, Event, IMAGE, Ledger, eventually};
use serde_json::{Value, json};

use super::Soak;
use super::churn::{DB_REPLICAS, SECRET};
use crate::kit::*;
use crate::outages::checks::{Steady, Watchdog, serves, undisturbed, writes_since};
use crate::outages::rig::{Rig, SHOP};
use crate::outages::workloads::{DEPLOYMENTS, REMOTE_NODES, STATEFUL_SETS, is_final, template};

/// The home namespace whose pods nobody touches.
const CALM: &str = "calm";
const BYSTANDER: &str = "bystander";
const QUIET: Duration = Duration::from_secs(15);

pub struct Promises<'a> {
    rig: &'a Rig,
    calm: Steady<'a>,
    /// Someone else's remote objects, by path.
    bystanders: Vec<(String, Value)>,
    watchdogs: [Watchdog; 3],
}

impl<'a> Promises<'a> {
    /// Puts the untouched pods on a remote node of their own, and starts watching.
    pub async fn make(rig: &'a Rig) -> Result<Self> {
        rig.steer_to(REMOTE_NODES[0]).await?;
        rig.namespace(CALM).await?;
        let mut pods = rig.deploy(CALM, DEPLOYMENTS, template("front"), 3).await?;
        pods.extend(rig.deploy(CALM, STATEFUL_SETS, template("store"), 2).await?);
        pods.extend([rig.run(CALM, &pod("bare")).await?, rig.run(CALM, &once("batch")).await?]);
        let calm = Steady::of(rig, pods).await?;
        let bystanders = bystanders(rig, calm.twins[0]["metadata"]["namespace"].text()).await?;
        for node in REMOTE_NODES {
            cordon(&rig.remote, node, node == REMOTE_NODES[0]).await?;
        }
        let watchdogs = [
            Watchdog::start(&rig.home, ALL_PODS, untouched(calm.pods.clone())).await?,
            Watchdog::start(&rig.remote, ALL_PODS, untouched(calm.twins.clone())).await?,
            Watchdog::start(&rig.home, ALL_PODS, true_verdicts(rig.remote.ledger().clone())).await?,
        ];
        Ok(Self { rig, calm, bystanders, watchdogs })
    }

    pub async fn watch(&self, soak: &Soak<'_>) -> Result<()> {
        while soak.goes_on() {
            self.check()?;
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        Ok(())
    }

    /// Needs no API server, since either may be down.
    fn check(&self) -> Result<()> {
        self.watchdogs.iter().try_for_each(Watchdog::verdict)?;
        let mut started = BTreeSet::new();
        let ledger = self.rig.remote.ledger();
        for run in ledger.matching(|run| run.labels.get("app").is_some_and(|app| app == "task")) {
            ensure!(started.insert(run.labels[marks::POD_UID].clone()), "{} started twice", run.name);
        }
        let running = ledger.running();
        for pod in self.calm.twins.iter().chain([&self.bystanders[0].1]) {
            ensure!(running.iter().any(|run| run.uid == uid(pod)), "{} has stopped", path_of(pod));
        }
        self.rig.no_name_ran_twice()
    }

    pub async fn converge(&self) -> Result<()> {
        let (rig, healed) = (self.rig, Instant::now());
        rig.until_reachable(true).await?;
        // A finished pod may have lost its twin for good, so these go before the twins are counted.
        for task in rig.pods_of(SHOP, "task").await?.iter().filter(|task| !is_terminating(task)) {
            eventually(PATIENCE, &format!("{} to end", name(task)), || async {
                let now = rig.home.api().get(&path_of(task)).await?;
                now.filter(|now| !is_final(now)).map_or(Ok(()), |now| anyhow::bail!("{}", now["status"]))
            })
            .await?;
            rig.home.api().delete(&path_of(task)).await?;
        }
        until(&rig.home, &path_in(SHOP, "deployments/web"), |web| {
            let counts = ["replicas", "updatedReplicas", "readyReplicas"];
            counts.iter().all(|count| web["status"][count] == web["spec"]["replicas"])
        })
        .await?;
        rig.until_serving(SHOP, "db", NODE, DB_REPLICAS).await?;
        rig.until_paired().await?;
        eventually(PATIENCE, "true copies and no leftovers", || self.in_step()).await?;
        println!("converged {:.1?} after the last fault", healed.elapsed());

        // A token or the Node's status may fall due in one window, but not in every one.
        eventually(PATIENCE, "the writes to stop", || async {
            let marks = [&rig.home, &rig.remote].map(|cluster| (cluster, cluster.audit().mark()));
            tokio::time::sleep(QUIET).await;
            for (cluster, mark) in marks {
                let writes = writes_since(cluster, mark)?;
                ensure!(writes.is_empty(), "{} got {writes:?}", cluster.name());
            }
            Ok(())
        })
        .await?;
        rig.until_paired().await?;
        self.calm.until_ready(true).await?;
        let mut trespasses = writes_since(&rig.remote, AuditMark::default())?;
        trespasses.retain(|write| write.name == BYSTANDER || write.verb == "deletecollection");
        ensure!(trespasses.is_empty(), "a bystander's objects got {trespasses:?}");
        // A pod's status is left out: the remote's node controller rewrites it when a node misses its heartbeat.
        for (path, before) in &self.bystanders {
            let now = rig.remote.api().require(path).await?;
            let parts = [
                "/metadata/uid",
                "/metadata/labels",
                "/metadata/annotations",
                "/metadata/deletionTimestamp",
                "/spec",
                "/data",
            ];
            ensure!(
                parts.iter().all(|part| now.pointer(part) == before.pointer(part)),
                "{before} became {now}"
            );
        }
        self.check()
    }

    async fn in_step(&self) -> Result<()> {
        let (home, remote) = (self.rig.home.api(), self.rig.remote.api());
        let twins = remote.list(ALL_TWINS).await?;
        for pod in self.rig.pods_of(SHOP, "web").await? {
            let edition = |pod: &Value| pod["metadata"]["labels"]["edition"].clone();
            ensure!(
                edition(&pod) == edition(&self.rig.twin_of(&pod).await?),
                "{} has old labels",
                name(&pod)
            );
        }
        let copies = remote.list("/api/v1/secrets?labelSelector=holdfast.dev%2Fnode").await?;
        let copy = copies.iter().find(|copy| name(copy) == "settings").context("the Secret has no copy")?;
        ensure!(copy["data"] == home.require(SECRET).await?["data"], "the Secret's copy is stale");
        let specs: String = twins.iter().map(|twin| twin["spec"]["volumes"].to_string()).collect();
        for copy in &copies {
            ensure!(specs.contains(&format!("{:?}", name(copy))), "the Secret {} is left over", name(copy));
        }
        for template in remote.list("/api/v1/podtemplates").await? {
            let used = twins.iter().any(|twin| twin["metadata"]["labels"][marks::POD_UID] == name(&template));
            // The keeper removes one that can revive nothing only after ten minutes.
            let notes = &template["metadata"]["annotations"];
            let spent = notes[marks::ARMED].is_null() || !notes[marks::RELEASED].is_null();
            ensure!(used || spent, "a template is left over: {}", template["metadata"]);
        }
        Ok(())
    }
}

/// A pod and a Secret with no marks, right among the twins.
async fn bystanders(rig: &Rig, namespace: &str) -> Result<Vec<(String, Value)>> {
    let (api, metadata) = (rig.remote.api(), json!({"name": BYSTANDER}));
    let [pods, secrets] = ["pods", "secrets"].map(|kind| format!("/api/v1/namespaces/{namespace}/{kind}"));
    let spec = json!({"containers": [{"name": "main", "image": IMAGE}]});
    let pod = path_of(&api.create(&pods, &json!({"metadata": metadata, "spec": spec})).await?);
    let secret =
        api.create(&secrets, &json!({"metadata": metadata, "stringData": {"key": "theirs"}})).await?;
    let running = until(&rig.remote, &pod, is_ready).await?;
    Ok(vec![(pod, running), (format!("{secrets}/{BYSTANDER}"), secret)])
}

fn untouched(pods: Vec<Value>) -> impl FnMut(&Event) -> Result<()> {
    move |Event { kind, object }| {
        let Some(before) = pods.iter().find(|pod| path_of(pod) == path_of(object)) else { return Ok(()) };
        ensure!(kind != "DELETED", "{} was deleted", path_of(object));
        undisturbed(before, object)
    }
}

/// The agent writes a final phase before it releases a pod, so this also catches an early release.
fn true_verdicts(ledger: Ledger) -> impl FnMut(&Event) -> Result<()> {
    let mut verdicts = BTreeMap::<String, Value>::new();
    move |Event { object: pod, .. }| {
        let (name, status) = (name(pod), &pod["status"]);
        if let Some(verdict) = verdicts.get(uid(pod)) {
            ensure!(status["phase"] == *verdict, "{name} was {verdict}, and then had {status}");
        } else if is_final(pod) {
            verdicts.insert(uid(pod).into(), status["phase"].clone());
            let runs = ledger.matching(|run| serves(run, pod));
            ensure!(runs.iter().all(|run| run.stopped.is_some()), "{name} still ran, with {status}");
            let may_end = pod["spec"]["restartPolicy"] == "Never" || is_terminating(pod);
            ensure!(may_end, "{name} should run for ever, but had {status}");
            let idle = runs.is_empty() && status["phase"] == "Succeeded";
            ensure!(!idle, "{name} never ran, but had {status}");
        }
        Ok(())
    }
}
