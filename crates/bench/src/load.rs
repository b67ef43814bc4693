//! A user of one cluster: makes namespaces and pods, and sees when each pod is Running there.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use holdfast_core::api::{Json, marks};
use holdfast_lab::{Api, Cluster, IMAGE, eventually};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::numbers::median;

pub const PATIENCE: Duration = Duration::from_secs(120);

/// How many creates are in flight.
const CLIENTS: usize = 16;

pub struct Load {
    pub api: Api,
    /// What creates the pods.
    pub client: Api,
    node: Option<&'static str>,
    /// By pod name, which is unique in the cluster.
    running: watch::Receiver<HashMap<String, Instant>>,
    _watch: JoinSet<()>,
}

impl Load {
    /// Its pods go through the scheduler, which `node` confines to that virtual Node.
    pub fn new(cluster: &Cluster, node: Option<&'static str>) -> Self {
        let ((seen, running), mut tasks) = (watch::channel(HashMap::new()), JoinSet::new());
        let api = cluster.api().with_timeout(PATIENCE);
        tasks.spawn(follow(api.clone(), seen));
        Self { client: api.clone(), api, node, running, _watch: tasks }
    }

    /// Makes namespaces, and waits until the controllers have furnished them.
    pub async fn namespaces(&self, stem: &str, count: usize) -> Result<Vec<String>> {
        let names: Vec<String> = (0..count).map(|number| format!("{stem}-{number}")).collect();
        side_by_side(&names, async |name| {
            self.api.create("/api/v1/namespaces", &json!({"metadata": {"name": name}})).await?;
            for part in ["serviceaccounts/default", "configmaps/kube-root-ca.crt"] {
                let path = format!("/api/v1/namespaces/{name}/{part}");
                eventually(PATIENCE, &path, || self.api.require(&path)).await?;
            }
            Ok(())
        })
        .await?;
        Ok(names)
    }

    /// Makes a namespace, and runs a pod in it so that no later one pays for a first time.
    pub async fn used_namespace(&self, stem: &str) -> Result<String> {
        let name = self.namespaces(stem, 1).await?.remove(0);
        self.run(&name, &format!("first-in-{stem}")).await?;
        Ok(name)
    }

    /// Admission gives it a service account token.
    pub fn pod(&self, name: &str) -> Value {
        let mut spec = json!({"containers": [{"name": "main", "image": IMAGE}]});
        if let Some(node) = self.node {
            spec.set("nodeSelector", json!({marks::NODE: node}));
            spec.set("tolerations", json!([{"key": marks::NODE, "operator": "Exists"}]));
        }
        json!({"metadata": {"name": name, "labels": {"app": "bench"}}, "spec": spec})
    }

    pub async fn create(&self, namespace: &str, name: &str) -> Result<()> {
        self.client.create(&pods(namespace), &self.pod(name)).await.map(drop)
    }

    pub async fn until_running(&self, name: &str) -> Result<Instant> {
        let mut running = self.running.clone();
        let seen = timeout(PATIENCE, running.wait_for(|running| running.contains_key(name))).await;
        Ok(seen.with_context(|| format!("pod {name} does not run"))??[name])
    }

    /// The time from creating a pod until it is Running.
    pub async fn run(&self, namespace: &str, name: &str) -> Result<Duration> {
        let started = Instant::now();
        self.create(namespace, name).await?;
        Ok(self.until_running(name).await? - started)
    }

    /// The time from deleting a pod until it is gone.
    pub async fn remove(&self, namespace: &str, name: &str) -> Result<Duration> {
        let mut events =
            self.api.watch(&format!("{}?fieldSelector=metadata.name%3D{name}", pods(namespace))).await?;
        let started = Instant::now();
        self.api.delete(&format!("{}/{name}", pods(namespace))).await?;
        while let Some(event) = timeout(PATIENCE, events.try_next()).await?? {
            if event.kind == "DELETED" {
                return Ok(started.elapsed());
            }
        }
        bail!("the watch of pod {name} ended")
    }

    /// Deals `count` pods out to the namespaces as fast as the server takes them, and waits until all run.
    pub async fn burst(&self, namespaces: &[String], count: usize) -> Result<Burst> {
        self.bursts(1, namespaces, count).await
    }

    /// Several of those in a row, each with its share of the namespaces and the pods.
    pub async fn bursts(&self, bursts: usize, namespaces: &[String], count: usize) -> Result<Burst> {
        let (started, mut seconds) = (Instant::now(), Vec::new());
        for (index, namespaces) in namespaces.chunks(namespaces.len().div_ceil(bursts)).enumerate() {
            let (numbers, before) =
                (index * count / bursts..(index + 1) * count / bursts, self.running.borrow().len());
            side_by_side(namespaces.iter().cycle().zip(numbers.clone()), async |(namespace, number)| {
                self.create(namespace, &pod_name(number)).await
            })
            .await?;
            // Pods start in no set order, so the patience is for the next one, whichever that is.
            let mut running = self.running.clone();
            while running.borrow_and_update().len() < before + numbers.len() {
                timeout(PATIENCE, running.changed()).await.context("no more pods start")??;
            }
        }
        for number in 0..count {
            seconds.push((self.until_running(&pod_name(number)).await? - started).as_secs_f64());
        }
        seconds.sort_by(f64::total_cmp);
        Ok(Burst(seconds))
    }
}

/// The seconds after which the first pod ran, the second, and so on.
pub struct Burst(Vec<f64>);

impl Burst {
    pub fn seconds(&self) -> f64 {
        self.0.last().copied().unwrap_or(0.0)
    }

    pub fn median(&self) -> f64 {
        median(&self.0)
    }

    pub fn curve(&self) -> Vec<(f64, f64)> {
        self.0.iter().zip(1u32..).map(|(seconds, running)| (*seconds, running.into())).collect()
    }
}

pub fn pods(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods")
}

pub fn pod_name(number: usize) -> String {
    format!("pod-{number}")
}

pub async fn side_by_side<T>(
    items: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> Result<()>,
) -> Result<()> {
    stream::iter(items).map(|item| work(item)).buffer_unordered(CLIENTS).try_collect().await
}

async fn follow(api: Api, seen: watch::Sender<HashMap<String, Instant>>) {
    loop {
        if let Ok(mut events) = api.watch("/api/v1/pods?fieldSelector=status.phase%3DRunning").await {
            while let Some(Ok(event)) = events.next().await {
                let name = event.object["metadata"]["name"].text();
                seen.send_modify(|running| _ = running.entry(name.into()).or_insert_with(Instant::now));
            }
        }
        sleep(Duration::from_millis(100)).await;
    }
}
