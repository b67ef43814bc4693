//! An agent that has exactly the permissions that it asks for, so every test also shows that they suffice.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use holdfast_core::ops::rbac::{HOME_RULES, PolicyRule};
use holdfast_lab::{Cluster, Process, Route, User, eventually};
use serde_json::{Value, json};

use super::{NODE_PATH, PATIENCE, Pair, is_ready, until};

pub const AGENT: &str = "least-privileged";
const RBAC: &str = "rbac.authorization.k8s.io";

pub fn agent_user() -> User {
    User::new(AGENT, &[])
}

pub fn agent_kubeconfig(cluster: &Cluster) -> Result<PathBuf> {
    cluster.kubeconfig_for(&agent_user(), Route::Direct)
}

/// Starts an agent as [`AGENT`].
pub fn start_agent(pair: &Pair, flags: &[&str]) -> Result<Process> {
    pair.agent_with(&agent_kubeconfig(&pair.home)?, &agent_kubeconfig(&pair.remote)?, pair.port, flags)
}

/// Grants the permissions, starts an agent, and waits for its Node.
pub async fn serve(pair: &Pair, flags: &[&str]) -> Result<Process> {
    let there = super::remote_rights();
    tokio::try_join!(grant(&pair.home, HOME_RULES), grant(&pair.remote, &there))?;
    let agent = start_agent(pair, flags)?;
    agent.ready(PATIENCE, || until(&pair.home, NODE_PATH, is_ready)).await?;
    Ok(agent)
}

/// Gives [`AGENT`] these permissions on top of those that it has.
pub async fn grant(cluster: &Cluster, permissions: &[PolicyRule]) -> Result<()> {
    for namespace in permissions.iter().map(|right| right.namespace).collect::<BTreeSet<_>>() {
        let permissions: Vec<_> = permissions.iter().filter(|right| right.namespace == namespace).collect();
        let rule = |right: &&PolicyRule| json!({"apiGroups": [right.kind.names().0], "resources": [right.resource()], "verbs": right.verbs});
        let metadata = json!({"generateName": "agent-"});
        let role = json!({"metadata": metadata, "rules": permissions.iter().map(rule).collect::<Value>()});
        let role = cluster.api().create(&format!("/apis/{RBAC}/v1/clusterroles"), &role).await?;
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role["metadata"]["name"]},
            "subjects": [{"kind": "User", "name": AGENT}],
        });
        let bindings = match namespace {
            "" => "clusterrolebindings".into(),
            _ => format!("namespaces/{namespace}/rolebindings"),
        };
        cluster.api().create(&format!("/apis/{RBAC}/v1/{bindings}"), &binding).await?;
        until_allowed(cluster, permissions[0]).await?;
    }
    Ok(())
}

/// The authorizer learns of a binding through a watch, a moment after it is made.
async fn until_allowed(cluster: &Cluster, right: &PolicyRule) -> Result<()> {
    let (group, resource, _) = right.kind.names();
    let review = json!({"spec": {"user": AGENT, "resourceAttributes": {
        "group": group, "resource": resource, "subresource": right.subresource,
        "namespace": right.namespace, "verb": right.verbs[0],
    }}});
    eventually(PATIENCE, "the grant to take effect", || async {
        let answer =
            cluster.api().create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await?;
        ensure!(answer["status"]["allowed"] == true, "{}", answer["status"]);
        Ok(())
    })
    .await
}
