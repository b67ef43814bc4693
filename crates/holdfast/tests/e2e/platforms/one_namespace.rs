//! A second peering, made by someone who is the admin of one namespace of the remote.

use anyhow::Result;
use holdfast_core::api::Json;
use holdfast_lab::{Route, User};
use serde_json::json;

use super::{openshift, usage};
use crate::kit::*;

pub async fn is_enough(desk: Desk) -> Result<()> {
    let Pair { home, remote, .. } = &desk.pair;
    add_namespace(remote, "team").await?;
    bind(remote, "team", "admin", json!({"kind": "User", "name": "owner"})).await?;
    until_allowed(remote, "owner", json!({"namespace": "team", "resource": "pods", "verb": "create"}))
        .await?;
    let owner = remote.kubeconfig_for(&User::new("owner", &[]), Route::Direct)?;
    let to = format!("narrow --remote-kubeconfig {}", owner.display());
    let way =
        format!("--remote-server {}:6443 --image {OWN_IMAGE} --set network.relay.replicas=1", remote.ip());

    desk.refuses(&format!("peer {to} {way}"), "--layout single:").await?;
    let said = desk.attempt(&format!("peer {to} {way} --layout single:team")).await?;
    assert!(said.err.contains("deploy/roles-single-owner.yaml"));
    said.ok()?;
    let space = Space::new(&desk.pair, "narrow").await?;
    let there = json!({"spec": {"nodeSelector": {"holdfast.dev/node": "narrow"}}});
    let (web, twin) = space.run(&merged(merged(pod("web"), openshift::idle()), there)).await?;
    assert_eq!(namespace_of(&twin), "team");
    assert_eq!(space.kubectl(&["logs", "web"]).await?, "up\n");

    let more = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/roles-single-owner.yaml");
    remote.kubectl(&["apply", "-n", "team", "-f", more]).await?;
    kubectl_line(remote, "create rolebinding more -n team --role=holdfast-single-owner --user=owner").await?;
    desk.run(&format!("peer {to}")).await?;
    until_all_ready(remote, &parts("team", "keeper"), 1).await?;
    let web = desk.pair.until_pod(&web, |pod| pod["status"]["podIP"].text().starts_with("198.")).await?;
    assert_eq!(container(&desk.pair.twin_of(&web).await?)["containerID"], container(&twin)["containerID"]);
    // One agent now serves both Nodes on one port.
    usage::until_measured(&space, &web).await?;

    desk.run(&format!("unpeer {to} --drain --force --yes")).await?;
    assert_eq!(home.api().get("/api/v1/nodes/narrow").await?, None);
    until_all_ready(remote, &pods("team"), 0).await?;
    let left = remote
        .kubectl(&["get", "-n", "team", "-o", "name", "all,secrets,configmaps,roles,serviceaccounts"])
        .await?;
    let own = "configmap/kube-root-ca.crt role.rbac.authorization.k8s.io/holdfast-single-owner serviceaccount/default";
    assert!(left.lines().eq(own.split(' ')), "{left}");
    Ok(())
}
