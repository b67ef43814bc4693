//! One home namespace, so that several checks can share a pair of clusters.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_core::api::marks::{HOME_NAME, HOME_NAMESPACE, SCOPE};
use holdfast_lab::{Cluster, DeleteOptions, Run, eventually};
use serde_json::{Value, json};

use super::*;

/// Long enough for the agent to have acted, if it were going to.
pub const A_WHILE: Duration = Duration::from_secs(4);

pub struct Space<'a> {
    pub pair: &'a Pair,
    pub name: String,
}

impl<'a> Space<'a> {
    pub async fn new(pair: &'a Pair, name: &str) -> Result<Self> {
        pair.namespace(name).await?;
        Ok(Self { pair, name: name.into() })
    }

    /// The path of `resource` or `resource/name`.
    pub fn path(&self, tail: &str) -> String {
        path_in(&self.name, tail)
    }

    pub async fn create(&self, resource: &str, object: &Value) -> Result<Value> {
        self.pair.home.api().create(&self.path(resource), object).await
    }

    pub async fn patch(&self, tail: &str, patch: Value) -> Result<Value> {
        self.pair.home.api().patch(&self.path(tail), &patch).await
    }

    pub async fn annotate(&self, tail: &str, key: &str, value: &str) -> Result<Value> {
        self.patch(tail, annotated(json!({}), key, value)).await
    }

    pub async fn get(&self, tail: &str) -> Result<Value> {
        self.pair.home.api().require(&self.path(tail)).await
    }

    pub async fn list(&self, tail: &str) -> Result<Vec<Value>> {
        self.pair.home.api().list(&self.path(tail)).await
    }

    pub async fn delete(&self, tail: &str) -> Result<()> {
        let deleted = self.pair.home.api().delete(&self.path(tail)).await?;
        ensure!(deleted.is_some(), "{tail} was not there");
        Ok(())
    }

    pub async fn until(&self, tail: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        until(&self.pair.home, &self.path(tail), test).await
    }

    pub async fn hold(&self, resource: &str, name: &str, value: &str) -> Result<Value> {
        self.create(resource, &holding(resource, name, value)).await
    }

    /// Makes what a [`mounting_pod`] needs.
    pub async fn furnish(&self) -> Result<()> {
        self.hold("secrets", "creds", "open sesame").await?;
        self.hold("configmaps", "settings", "verbose").await.map(drop)
    }

    /// Runs a pod, and returns it and its twin.
    pub async fn run(&self, pod: &Value) -> Result<(Value, Value)> {
        let pod = self.pair.run(&self.name, pod).await?;
        let twin = self.pair.twin_of(&pod).await?;
        Ok((pod, twin))
    }

    /// Creates a pod and waits until it is Pending with no twin, for this reason and with these words.
    pub async fn refused(&self, pod: &Value, reason: &str, words: &str) -> Result<Value> {
        self.create("pods", pod).await?;
        let explains = |pod: &Value| pod["status"]["reason"] == reason && message(pod).contains(words);
        let pod = self.until(&format!("pods/{}", name(pod)), explains).await?;
        assert_eq!(phase(&pod), "Pending");
        assert_eq!(self.pair.twins_of(&pod).await?, [] as [Value; 0]);
        self.told(&pod, reason, "").await?;
        Ok(pod)
    }

    /// Waits for an Event about a home object.
    pub async fn told(&self, object: &Value, reason: &str, words: &str) -> Result<()> {
        let query = format!("events?fieldSelector=reason%3D{reason},involvedObject.uid%3D{}", uid(object));
        let says = |event: &Value| event["message"].text().contains(words);
        until_any(&self.pair.home, &self.path(&query), says).await.map(drop)
    }

    /// Waits until the namespace holds exactly `count` pods, all Ready.
    pub async fn ready_pods(&self, count: usize) -> Result<Vec<Value>> {
        self.pair.explained(until_all_ready(&self.pair.home, &self.path("pods"), count).await).await
    }

    /// Home's kubectl, in this namespace.
    pub async fn kubectl_command(&self, args: &[&str]) -> Result<std::process::Command> {
        let mut command = self.pair.home.kubectl_command().await?;
        command.args(["-n", &self.name]).args(args);
        Ok(command)
    }

    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.pair.home.kubectl(&[&["-n", &self.name], args].concat()).await
    }

    pub async fn sh(&self, pod: &str, script: &str) -> Result<String> {
        Ok(self.kubectl(&["exec", pod, "-c", "main", "--", "sh", "-c", script]).await?.trim().into())
    }

    /// Waits until a script in the pod prints this.
    pub async fn prints(&self, pod: &str, script: &str, expected: &str) -> Result<()> {
        let what = format!("{script:?} in {}/{pod}", self.name);
        until_prints(&what, expected, async || self.sh(pod, script).await).await
    }

    /// What the remote's simulated nodes have run for this namespace.
    pub fn runs(&self) -> Vec<Run> {
        self.pair.remote.ledger().matching(|run| run.annotations.get(HOME_NAMESPACE) == Some(&self.name))
    }
}

pub fn path_in(namespace: &str, tail: &str) -> String {
    let api = match tail.split(['/', '?']).next() {
        Some("daemonsets" | "deployments" | "replicasets" | "statefulsets") => "apis/apps/v1",
        Some("endpointslices") => "apis/discovery.k8s.io/v1",
        Some("ingresses" | "networkpolicies") => "apis/networking.k8s.io/v1",
        Some("cronjobs" | "jobs") => "apis/batch/v1",
        Some("poddisruptionbudgets") => "apis/policy/v1",
        Some("offloadpolicies") => "apis/holdfast.dev/v1",
        Some("namespaceoffloadings") => "apis/offloading.liqo.io/v1beta1",
        Some("resourceclaims" | "resourceclaimtemplates") => "apis/resource.k8s.io/v1",
        Some("roles" | "rolebindings") => "apis/rbac.authorization.k8s.io/v1",
        Some("httproutes") => "apis/gateway.networking.k8s.io/v1",
        Some("gadgets" | "volumesnapshots" | "widgets") => "apis/example.com/v1",
        _ => "api/v1",
    };
    format!("/{api}/namespaces/{namespace}/{tail}")
}

pub async fn sh_in(cluster: &Cluster, pod: &Value, script: &str) -> Result<String> {
    cluster.kubectl(&["exec", "-n", namespace_of(pod), name(pod), "--", "sh", "-c", script]).await
}

pub async fn force_delete(cluster: &Cluster, pod: &Value) -> Result<()> {
    let deleted = cluster.api().delete_with(&path_of(pod), &DeleteOptions::grace(0)).await?;
    ensure!(deleted.is_some(), "{} was not there", name(pod));
    Ok(())
}

/// Waits until the Secrets and ConfigMaps in the twin's namespace are exactly these.
pub async fn until_copies(pair: &Pair, twin: &Value, expected: &[&str]) -> Result<()> {
    eventually(PATIENCE, &format!("the copies to be {expected:?}"), || async {
        let mut found = pair.remote.api().list(&beside(twin, "secrets")).await?;
        found.extend(pair.remote.api().list(&beside(twin, "configmaps")).await?);
        // The remote publishes the first itself, and under `single` nearly every pod has the second.
        found.retain(|copy| {
            name(copy) != "kube-root-ca.crt"
                && copy["metadata"]["annotations"][HOME_NAME] != "holdfast-service-variables"
                && copy["metadata"]["labels"][SCOPE] == twin["metadata"]["labels"][SCOPE]
        });
        let found: BTreeSet<_> = found.iter().map(|copy| name(copy).into()).collect();
        ensure!(found == expected.iter().map(|name| copy_name(twin, name)).collect(), "they are {found:?}");
        Ok(())
    })
    .await
}

/// The status of a TokenReview.
pub async fn review(cluster: &Cluster, token: &str, audiences: &[&str]) -> Result<Value> {
    let review = json!({"spec": {"token": token, "audiences": audiences}});
    Ok(cluster.api().create("/apis/authentication.k8s.io/v1/tokenreviews", &review).await?["status"].take())
}
