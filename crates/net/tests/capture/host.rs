//! What a gateway does to its host, and what it leaves there.

use std::io::ErrorKind;
use std::process::Stdio;

use holdfast_net::capture::Capture;
use holdfast_net::udp::Datagrams;
use tokio::process::{Child, Command};

use crate::node::{Node, RANGE, attempt, flow, settings, soon, until};
use crate::traffic::{receive, talk};

#[tokio::test]
async fn an_upgrade_cuts_nothing_and_the_last_gateway_leaves_nothing() {
    let Some(node) = Node::new() else { return };
    // As with Amazon's CNI, the pod has a routing table of its own.
    node.host
        .sh("ip route add default via 192.0.2.2 table 2; ip rule add from 10.244.0.2 lookup 2 priority 1536
        ip rule add to 10.244.0.2 lookup main priority 512");
    let before = node.state();
    let (old, mut old_arrivals) = node.gateway().await;
    let new = Capture::open(settings(&node.host.path())).await.unwrap();
    let mut first = node.connection(&mut old_arrivals).await;
    let caller = node.pod.udp_to("100.70.0.9:53").await;
    caller.send(b"one").await.unwrap();
    let datagrams = flow(&mut old_arrivals).await.accept().await.unwrap();
    let waiting = node.pod.connect("100.70.0.9:81");
    let held = attempt(&mut old_arrivals).await;

    let mut arrivals = new.listen().await.unwrap();
    let mut second = node.connection(&mut arrivals).await;
    node.pod.udp_to("100.70.0.9:53").await.send(b"other").await.unwrap();
    assert_eq!(flow(&mut arrivals).await.accept().await.unwrap().receive().await.unwrap(), "other");
    drop(old_arrivals);
    talk(&mut held.accept().await.unwrap(), &mut waiting.await.unwrap().unwrap()).await;
    talk(&mut first.0, &mut first.1).await;
    caller.send(b"two").await.unwrap();
    for expected in ["one", "two"] {
        assert_eq!(soon(datagrams.receive()).await.unwrap(), expected);
    }
    datagrams.deliver(b"three").await.unwrap();
    assert_eq!(receive(&caller).await, b"three");

    old.close().await;
    drop(old);
    talk(&mut second.0, &mut second.1).await;
    drop(arrivals);
    let refused = soon(node.pod.connect("100.70.0.9:80")).await.unwrap();
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    node.connection(&mut new.listen().await.unwrap()).await;
    new.close().await;
    assert_eq!(node.state(), before);
}

/// Starts this program again as a gateway that refuses every caller.
async fn another_process(node: &Node) -> Child {
    use tokio::io::{AsyncBufReadExt, BufReader};
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", "host::a_killed_gateway_leaves_nothing", "--nocapture"])
        .env("GATEWAY_OF", node.host.path());
    let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    while !soon(lines.next_line()).await.unwrap().expect("the gateway ended").ends_with("listening") {}
    child
}

#[tokio::test]
async fn a_killed_gateway_leaves_nothing() {
    if let Ok(host) = std::env::var("GATEWAY_OF") {
        let capture = Capture::open(settings(&host)).await.unwrap();
        let mut arrivals = capture.listen().await.unwrap();
        println!("listening");
        loop {
            attempt(&mut arrivals).await.refuse();
        }
    }
    let Some(node) = Node::new() else { return };
    let before = node.state();
    let mut only = another_process(&node).await;
    assert!(node.state().contains(RANGE));
    only.kill().await.unwrap();
    until(|| node.state() == before).await;

    // A gateway outlives the one that it joined, and takes callers back from a newer one that dies.
    let mut older = another_process(&node).await;
    let (_capture, mut arrivals) = node.gateway().await;
    let mut open = node.connection(&mut arrivals).await;
    older.kill().await.unwrap();
    let mut newer = another_process(&node).await;
    soon(node.pod.connect("100.70.0.9:80")).await.unwrap().unwrap_err();
    newer.kill().await.unwrap();
    node.connection(&mut arrivals).await;
    talk(&mut open.0, &mut open.1).await;
}

#[tokio::test]
async fn what_is_removed_is_put_back_and_what_is_stale_is_replaced() {
    let Some(node) = Node::new() else { return };
    let device = || node.host.sh(&format!("ip route show {RANGE} | cut -d' ' -f5")).trim().to_owned();
    let (capture, mut arrivals) = node.gateway().await;
    let (name, whole) = (device(), node.state());
    let mut open = node.connection(&mut arrivals).await;
    for harm in [format!("ip link set {name} down"), format!("ip link delete {name}")] {
        node.host.sh(&harm);
        until(|| node.state() == whole).await;
        talk(&mut open.0, &mut open.1).await;
    }
    node.host.sh(&format!("ip route replace {RANGE} dev cni0"));
    until(|| capture.fault().is_some_and(|why| why.contains("cni0"))).await;
    node.host.sh(&format!("ip route delete {RANGE}"));
    until(|| capture.fault().is_none()).await;
    node.connection(&mut arrivals).await;
    capture.close().await;

    let stale = format!("ip holdfast-{name}-{}", u32::MAX);
    node.host.sh(&format!(
        "ip link add {name} type veth peer stale; nft add table {stale}
        nft add chain {stale} holdfast '{{ type nat hook postrouting priority 90; }}'"
    ));
    let (_capture, mut arrivals) = node.gateway().await;
    node.connection(&mut arrivals).await;
    assert!(!node.state().contains(&stale));
}

#[tokio::test]
async fn what_stands_in_the_way_is_named() {
    let Some(node) = Node::new() else { return };
    let before = node.state();
    for route in ["100.64.0.0/10", "100.70.3.0/24"] {
        node.host.sh(&format!("ip route add {route} dev eth0"));
        let why = Capture::open(settings(&node.host.path())).await.err().unwrap().to_string();
        assert!(why.contains(&format!("{route} through eth0")) && why.contains("--pod-range"), "{why}");
        node.host.sh(&format!("ip route delete {route}"));
    }
    node.host.sh("ip route add default via 192.0.2.2 table 2; ip rule add lookup 2 priority 9");
    let why = Capture::open(settings(&node.host.path())).await.err().unwrap().to_string();
    assert!(why.contains(&format!("ip rule add to {RANGE} lookup main")), "{why}");
    node.host.sh("ip rule delete priority 9");
    until(|| node.state() == before).await;

    // Neither a host address that is on no device nor this node's former range is in the way.
    let (former, _) = node.gateway().await;
    assert!(former.warnings().is_empty());
    node.host.sh("nft add chain ip cluster FORWARD '{ type filter hook forward priority 0; policy drop; }'");
    let mut wider = settings(&node.host.path());
    (wider.range, wider.host_address) = ("100.70.0.0/15".parse().unwrap(), Some([198, 51, 100, 1].into()));
    let capture = Capture::open(wider).await.unwrap();
    assert!(capture.warnings()[0].contains("FORWARD of table cluster"));
    assert!(node.state().contains("100.70.0.0/15"));
}
