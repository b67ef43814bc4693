//! An etcd with a member on each node, the virtual one included.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::try_join_all;
use holdfast_lab::eventually;
use serde_json::json;

use super::rig::*;
use crate::kit::*;

pub async fn form_a_cluster(rig: &Rig) -> Result<()> {
    let space = rig.offloaded("store", "both").await?;
    let ports = json!([{"name": "peer", "port": 2380}, {"name": "client", "port": 2379}]);
    let headless = json!({"spec": {"clusterIP": "None", "publishNotReadyAddresses": true, "ports": ports}});
    space.create("services", &merged(service("etcd"), headless)).await?;
    let url = |member: &str, port| format!("http://{member}.etcd.store.svc.cluster.local:{port}");
    let everyone = ["etcd-0", "etcd-1", "etcd-2"].map(|member| format!("{member}={}", url(member, 2380)));
    let script = format!(
        "exec etcd --name $HOSTNAME --data-dir /tmp/data --initial-cluster {} --initial-advertise-peer-urls {} \
         --advertise-client-urls {} --listen-peer-urls http://0.0.0.0:2380 --listen-client-urls http://0.0.0.0:2379",
        everyone.join(","),
        url("$HOSTNAME", 2380),
        url("$HOSTNAME", 2379),
    );
    let apart =
        json!({"labelSelector": {"matchLabels": {"app": "etcd"}}, "topologyKey": "kubernetes.io/hostname"});
    let apart =
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}});
    let set = json!({"spec": {"serviceName": "etcd", "podManagementPolicy": "Parallel"}});
    space.create("statefulsets", &merged(workload("etcd", 3, merged(running(&script), apart)), set)).await?;
    let pods = space.ready_pods(3).await?;
    ensure!(pods.iter().any(|pod| node_of(pod) == NODE), "no member is offloaded");

    // Each writes through the next, and reads with a quorum from itself.
    try_join_all(pods.iter().zip(pods.iter().cycle().skip(1)).map(async |(pod, next)| {
        let word = BASE64_STANDARD.encode(name(pod));
        let post = |member, verb, body| {
            format!("curl -fsS -m 5 -d '{body}' {}/v3/kv/{verb}", url(name(member), 2379))
        };
        let put = post(next, "put", json!({"key": word, "value": word}));
        let script = format!("{put} && {}", post(pod, "range", json!({"key": word})));
        eventually(PATIENCE, &format!("{} to write and read", name(pod)), || async {
            let said =
                rig.container(&rig.pair.home.api().require(&path_of(pod)).await?).await?.sh(&script).await?;
            ensure!(said.contains(&format!(r#""value":"{word}""#)), "{said}");
            Ok(())
        })
        .await
    }))
    .await?;
    space.delete("statefulsets/etcd").await
}
