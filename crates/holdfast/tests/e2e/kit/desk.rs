//! An operator with both kubeconfigs.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::{Cluster, ClusterSpec, HELM_3, IMAGE, path_with};
use serde_json::{Value, json};

use super::*;

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/holdfast");
pub const SYSTEM: &str = "holdfast-system";
pub const RELEASE: &str = "holdfast-virtual";

pub struct Desk {
    terminal: Terminal,
    pub pair: Pair,
}

impl std::ops::Deref for Desk {
    type Target = Terminal;
    fn deref(&self) -> &Terminal {
        &self.terminal
    }
}

impl Desk {
    /// Home's kubeconfig is the default.
    pub async fn at(pair: Pair) -> Result<Self> {
        let words = [
            ("$HOME", pair.home.kubeconfig()),
            ("$REMOTE", pair.remote.kubeconfig()),
            ("$CHART", CHART.as_ref()),
        ];
        Ok(Self { terminal: Terminal::new(&pair.lab, pair.home.kubeconfig(), &words).await?, pair })
    }

    /// Types its commands with the oldest Helm that holdfast takes, not the newest.
    pub async fn with_helm_3(mut self) -> Result<Self> {
        self.terminal.path = path_with(HELM_3).await?;
        Ok(self)
    }

    /// Two bare clusters with a real node each, which have the image of the binary under test.
    pub async fn with_real_nodes() -> Result<Self> {
        Self::with(ClusterSpec::new("home").real_nodes(1), ClusterSpec::new("remote").real_nodes(1).dns())
            .await
    }

    /// Every real node has that image.
    pub async fn with(home: ClusterSpec, remote: ClusterSpec) -> Result<Self> {
        pin_layout("suffixed");
        let pair = Pair::with(home, remote).await?;
        let archive = pack_image(&pair.lab).await?;
        let nodes = [pair.home.real_nodes(), pair.remote.real_nodes()];
        futures::future::try_join_all(nodes.into_iter().flatten().map(|node| node.import_image(&archive)))
            .await?;
        Self::at(pair).await
    }

    pub async fn helm(&self, line: &str) -> Result<String> {
        Said::by(self.typed(Command::new("helm"), line)).await?.ok()
    }

    pub async fn peer(&self, more: &str) -> Result<String> {
        self.run(&format!("peer {NODE} --remote-kubeconfig $REMOTE {more}")).await
    }

    /// Kills `holdfast unpeer` whenever it announces a step for the first time, until a run ends by itself.
    /// Returns what that run said.
    pub async fn unpeer_with_kills(&self, flags: &str, most_kills: usize) -> Result<String> {
        let (mut seen, started, mut kills) = (BTreeSet::new(), Instant::now(), 0);
        loop {
            let mut unpeer = self.typed(holdfast(), &format!("unpeer {NODE} --yes {flags}"));
            let process = self.pair.lab.spawn("unpeer", &mut unpeer)?;
            let (mut announced, mut last_step) = (BTreeSet::new(), Instant::now());
            while process.exit_status().is_none() {
                let log = process.log();
                let mut steps = log.lines().filter(|step| {
                    step.split(' ').next().is_some_and(|verb| verb.ends_with("ing") && verb != "waiting")
                });
                // The limit is on each step, not on their sum.
                if steps.clone().any(|step| announced.insert(step.to_string())) {
                    last_step = Instant::now();
                }
                ensure!(last_step.elapsed() < PATIENCE * 2, "it does not go on:\n{log}");
                if let Some(step) = steps.find(|step| kills < most_kills && seen.insert(step.to_string())) {
                    process.kill();
                    println!("killed after {:.0?}, at: {step}", started.elapsed());
                    kills += 1;
                    break;
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            if let Some(code) = process.exit_status().and_then(|status| status.code()) {
                println!("$ holdfast unpeer {flags}  # {:.0?}\n{}", started.elapsed(), process.log());
                ensure!(code == 0 && kills > 0, "it ended with {code} after {kills} kills");
                return Ok(process.log());
            }
        }
    }

    /// By UID, the container of each pod on the remote that is not holdfast's own.
    pub async fn containers(&self) -> Result<BTreeMap<String, Value>> {
        let pods = self.pair.remote.api().list("/api/v1/pods?labelSelector=!holdfast.dev%2Fpeering").await?;
        let facts = |pod| {
            let main = container(pod);
            json!([name(pod), main["containerID"], main["restartCount"], phase(pod), is_terminating(pod)])
        };
        Ok(pods.iter().map(|pod| (uid(pod).into(), facts(pod))).collect())
    }
}

/// A Deployment, StatefulSet or Job that says nothing of where it runs.
pub fn plain(name: &str, replicas: usize) -> Value {
    let mut workload = replicated(name, replicas);
    let main = json!({"name": "main", "image": IMAGE, "command": ["sh", "-c", "trap exit TERM; echo up; until [ -e /tmp/done ]; do sleep 1; done"]});
    workload["spec"]["template"]["spec"] = json!({"containers": [main]});
    workload
}

pub fn job(name: &str) -> Value {
    let template =
        merged(plain(name, 1)["spec"]["template"].take(), json!({"spec": {"restartPolicy": "Never"}}));
    json!({"metadata": {"name": name}, "spec": {"template": template}})
}

/// The path of the pods of one of the chart's components.
pub fn parts(namespace: &str, component: &str) -> String {
    format!("{}?labelSelector=app.kubernetes.io%2Fcomponent%3D{component}", pods(namespace))
}

/// What a cluster still holds under a label of ours, but for what is on its way out.
pub async fn remains(cluster: &Cluster, label: &str) -> Result<Vec<String>> {
    let groups = [
        ("api/v1", "nodes namespaces"),
        ("apis/apps/v1", "daemonsets deployments"),
        ("api/v1", "services secrets configmaps serviceaccounts podtemplates"),
        ("apis/rbac.authorization.k8s.io/v1", "roles rolebindings clusterroles clusterrolebindings"),
        ("apis/policy/v1", "poddisruptionbudgets"),
        (
            "apis/admissionregistration.k8s.io/v1",
            "mutatingwebhookconfigurations validatingwebhookconfigurations validatingadmissionpolicies validatingadmissionpolicybindings",
        ),
    ];
    let mut found = vec![];
    for (group, resources) in groups {
        for resource in resources.split(' ') {
            let list = cluster.api().require(&format!("/{group}/{resource}?labelSelector={label}")).await?;
            let kind = list["kind"].text().trim_end_matches("List");
            let staying = list["items"].items().iter().filter(|object| !is_terminating(object));
            found.extend(staying.map(|object| format!("{kind} {}", name(object))));
        }
    }
    Ok(found)
}

pub async fn assert_no_remains(cluster: &Cluster) -> Result<()> {
    for label in ["holdfast.dev/peering", "holdfast.dev/node", "owner=helm"] {
        assert_eq!(remains(cluster, label).await?, [""; 0], "{label} on {}", cluster.name());
    }
    Ok(())
}
