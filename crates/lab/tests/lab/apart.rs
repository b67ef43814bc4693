use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_lab::{Cluster, ClusterSpec, Container, Lab, can_run, eventually, real_nodes_possible};
use serde_json::json;

use crate::{PATIENCE, PODS, is_ready, pod, pod_where};

async fn start(cluster: &Cluster, name: &str) -> Result<(Container, IpAddr)> {
    let mut pod = pod(name);
    pod["metadata"]["labels"] = json!({"app": name});
    cluster.api().create(PODS, &pod).await?;
    let pod = pod_where(cluster.api(), name, is_ready).await?;
    Ok((cluster.container(&pod).await?, pod["status"]["podIP"].as_str().unwrap().parse()?))
}

fn dial(to: impl Into<SocketAddr>) -> Result<TcpStream> {
    Ok(TcpStream::connect_timeout(&to.into(), PATIENCE)?)
}

/// For where no answer should come.
fn knock(to: impl Into<SocketAddr>) -> Result<TcpStream> {
    Ok(TcpStream::connect_timeout(&to.into(), Duration::from_millis(700))?)
}

#[tokio::test(flavor = "multi_thread")]
async fn clusters_that_are_apart_meet_only_at_their_machines() -> Result<()> {
    if !can_run(real_nodes_possible()) {
        return Ok(());
    }
    let lab = Lab::new()?;
    let (home, remote) = tokio::try_join!(
        lab.cluster(ClusterSpec::new("home").unreachable().real_nodes(1).network_policies()),
        lab.cluster(ClusterSpec::new("remote").apart()),
    )?;
    assert_eq!(home.pod_range(), remote.pod_range());
    let ((client, _), (server, server_ip)) =
        tokio::try_join!(start(&home, "client"), start(&home, "server"))?;
    let listen = || Ok(TcpListener::bind("0.0.0.0:80")?);
    let (_inner, outer) = (server.enter(listen)?, remote.enter(listen)?);
    let found = client.sh("nslookup -type=a kubernetes.default.svc.cluster.local").await?;
    assert!(found.contains("10.200.0.1"), "{found}");

    client.enter(|| dial((remote.ip(), 80)))?;
    assert_eq!(outer.accept()?.1.ip(), home.real_nodes()[0].ip());
    assert!(remote.enter(|| knock((server_ip, 80))).is_err());
    assert!(remote.enter(|| knock((home.ip(), 6443))).is_err());

    client.enter(|| dial((server_ip, 80)))?;
    let spec = json!({"podSelector": {}, "ingress": [{"from": [{"podSelector": {"matchLabels": {"app": "friend"}}}]}]});
    let policy = json!({"metadata": {"name": "friends"}, "spec": spec});
    home.api().create("/apis/networking.k8s.io/v1/namespaces/default/networkpolicies", &policy).await?;
    home.enforce_policies().await?;
    assert!(client.enter(|| knock((server_ip, 80))).is_err());
    home.api().patch(&format!("{PODS}/client"), &json!({"metadata": {"labels": {"app": "friend"}}})).await?;
    eventually(PATIENCE, "the new label to count", || async { client.enter(|| dial((server_ip, 80))) })
        .await?;

    remote.delay(Duration::from_millis(25)).await?;
    let began = Instant::now();
    let mut sender = client.enter(|| dial((remote.ip(), 80)))?;
    assert!(began.elapsed() >= Duration::from_millis(50));
    let (mut receiver, sent) = (outer.accept()?.0, (0..=250).collect::<Vec<u8>>().repeat(100_000));
    let mut received = vec![0; sent.len()];
    std::thread::scope(|scope| {
        scope.spawn(|| sender.write_all(&sent));
        receiver.read_exact(&mut received)
    })?;
    assert!(received == sent);
    println!("{:.0} Mbit/s over the wire", sent.len() as f64 * 8e-6 / began.elapsed().as_secs_f64());
    remote.cut().await?;
    assert!(client.enter(|| knock((remote.ip(), 80))).is_err());
    remote.delay(Duration::ZERO).await?;
    client.enter(|| dial((remote.ip(), 80))).map(drop)
}
