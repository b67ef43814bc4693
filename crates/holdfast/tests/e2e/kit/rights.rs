//! An agent that has exactly the permissions that it asks for, so every test also shows that they suffice.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use holdfast_core::ops::rbac::{HOME_RULES, PolicyRule};
use holdfast_lab::{Cluster, Process, Route, User};
use serde_json::{Value, json};

use super::*;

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
        let rules = permissions.iter().copied().map(rule).collect();
        bind(cluster, namespace, &add_role(cluster, rules).await?, json!({"kind": "User", "name": AGENT}))
            .await?;
        let (right, (group, resource, _)) = (permissions[0], permissions[0].kind.names());
        let attributes = json!({
            "group": group, "resource": resource, "subresource": right.subresource,
            "namespace": namespace, "verb": right.verbs[0],
        });
        until_allowed(cluster, AGENT, attributes).await?;
    }
    Ok(())
}

pub fn rule(right: &PolicyRule) -> Value {
    json!({"apiGroups": [right.kind.names().0], "resources": [right.resource()], "verbs": right.verbs})
}

/// Makes a cluster role, and returns its name.
pub async fn add_role(cluster: &Cluster, rules: Value) -> Result<String> {
    let role = json!({"metadata": {"generateName": "agent-"}, "rules": rules});
    Ok(name(&cluster.api().create(&format!("/apis/{RBAC}/v1/clusterroles"), &role).await?).into())
}

/// With no namespace, it holds everywhere.
pub async fn bind(cluster: &Cluster, namespace: &str, role: &str, subject: Value) -> Result<()> {
    let binding = json!({
        "metadata": {"generateName": "agent-"},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    });
    let bindings = match namespace {
        "" => format!("/apis/{RBAC}/v1/clusterrolebindings"),
        _ => path_in(namespace, "rolebindings"),
    };
    cluster.api().create(&bindings, &binding).await.map(drop)
}

/// The authorizer learns of a binding through a watch, a moment after it is made.
pub async fn until_allowed(cluster: &Cluster, user: &str, attributes: Value) -> Result<()> {
    let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
    let ask = || cluster.api().create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review);
    until_true("the grant to take effect", async || Ok(ask().await?["status"]["allowed"] == true)).await
}
