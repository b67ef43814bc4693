//! What callers and servers see.

use std::io::ErrorKind;
use std::time::Duration;

use holdfast_net::udp::Datagrams;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpStream, UdpSocket};

use crate::node::{HOST, Node, POD, at, attempt, flow, soon};

/// Sends many segments' worth each way.
pub async fn talk(one: &mut TcpStream, other: &mut TcpStream) {
    async fn send(from: &mut TcpStream, to: &mut TcpStream) {
        let (sent, mut received) = (vec![7; 300_000], vec![0; 300_000]);
        soon(async { tokio::try_join!(from.write_all(&sent), to.read_exact(&mut received)) }).await.unwrap();
        assert!(sent == received);
    }
    send(one, other).await;
    send(other, one).await;
}

pub async fn receive(socket: &UdpSocket) -> Vec<u8> {
    let mut datagram = Vec::with_capacity(1 << 16);
    soon(socket.recv_buf(&mut datagram)).await.unwrap();
    datagram
}

#[tokio::test]
async fn a_connection_shows_who_called_and_what_was_dialled() {
    let Some(node) = Node::new() else { return };
    let (_capture, mut arrivals) = node.gateway().await;
    for (netns, dialled, from, to) in [
        (&node.pod, "100.70.255.255:1", POD, "100.70.255.255:1"),
        (&node.pod, "10.96.0.10:443", POD, "100.70.0.10:443"),
        (&node.host, "100.70.0.0:65535", HOST, "100.70.0.0:65535"),
        // kube-proxy's masquerade picks the node's first address.
        (&node.outside, "192.0.2.1:30080", [10, 244, 0, 1].into(), "100.70.0.10:80"),
    ] {
        let caller = netns.connect(dialled);
        let attempt = attempt(&mut arrivals).await;
        assert_eq!((attempt.from().ip(), attempt.to()), (from.into(), at(to)));
        let (mut accepted, mut caller) = (attempt.accept().await.unwrap(), caller.await.unwrap().unwrap());
        assert!(accepted.nodelay().unwrap());
        talk(&mut caller, &mut accepted).await;
    }
}

#[tokio::test]
async fn a_caller_waits_for_the_answer() {
    let Some(node) = Node::new() else { return };
    let (_capture, mut arrivals) = node.gateway().await;
    let refused = node.pod.connect("100.70.0.1:1");
    attempt(&mut arrivals).await.refuse();
    assert_eq!(soon(refused).await.unwrap().unwrap_err().kind(), ErrorKind::ConnectionRefused);

    let slow = node.pod.connect("100.70.0.1:2");
    let held = attempt(&mut arrivals).await;
    tokio::time::sleep(Duration::from_millis(200)).await;
    let ignored = node.pod.connect("100.70.0.1:3");
    drop(attempt(&mut arrivals).await);
    // Both send their SYN again, the held one first, and only the dropped one arrives anew.
    assert_eq!(attempt(&mut arrivals).await.to().port(), 3);
    assert!(!slow.is_finished() && !ignored.is_finished());
    talk(&mut held.accept().await.unwrap(), &mut slow.await.unwrap().unwrap()).await;
}

#[tokio::test]
async fn datagrams_of_any_size_cross_and_can_be_refused() {
    let Some(node) = Node::new() else { return };
    let (_capture, mut arrivals) = node.gateway().await;
    let mut open = Vec::new();
    for (dialled, size) in [("100.70.0.10:53", 0), ("10.96.0.10:53", 1450), ("100.70.0.10:53", 65507)] {
        let (caller, datagram) = (node.pod.udp_to(dialled).await, vec![9; size]);
        caller.send(&datagram).await.unwrap();
        let flow = flow(&mut arrivals).await;
        assert_eq!((flow.from(), flow.to()), (caller.local_addr().unwrap(), at("100.70.0.10:53")));
        caller.send(b"early").await.unwrap();
        let flow = flow.accept().await.unwrap();
        assert!(soon(flow.receive()).await.unwrap() == datagram);
        tokio::select! {
            _ = arrivals.next() => panic!("one flow arrived twice"),
            early = soon(flow.receive()) => assert_eq!(early.unwrap(), "early"),
        }
        caller.send(&datagram).await.unwrap();
        assert!(soon(flow.receive()).await.unwrap() == datagram);
        flow.deliver(&datagram).await.unwrap();
        assert!(receive(&caller).await == datagram);
        open.push((caller, flow));
    }

    let (caller, accepted) = open.pop().unwrap();
    // Dropping it would not do: another test's child process may have a copy for a moment.
    caller.connect(at("100.70.0.11:53")).await.unwrap();
    accepted.deliver(b"late").await.unwrap();
    assert_eq!(soon(accepted.receive()).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);

    let caller = node.pod.udp_to("10.96.0.10:54").await;
    caller.send(b"anyone?").await.unwrap();
    flow(&mut arrivals).await.refuse();
    open[0].1.refuse();
    for caller in [&caller, &open[0].0] {
        soon(caller.ready(Interest::ERROR)).await.unwrap();
        assert_eq!(caller.take_error().unwrap().unwrap().kind(), ErrorKind::ConnectionRefused);
    }
}

#[tokio::test]
async fn a_dial_comes_from_the_range_or_from_the_host() {
    let Some(node) = Node::new() else { return };
    let (capture, _arrivals) = node.gateway().await;
    let twin = at("100.70.3.4:0").ip();
    for (netns, to, from, seen) in [
        (&node.pod, "10.244.0.2:80", Some(twin), twin),
        (&node.host, "192.0.2.1:80", Some(twin), twin),
        (&node.outside, "192.0.2.2:80", None, HOST.into()),
    ] {
        assert_eq!(
            soon(capture.dial_tcp(from, at(to))).await.unwrap_err().kind(),
            ErrorKind::ConnectionRefused
        );
        let (listener, server) = (netns.listen(to), netns.udp(to));
        let mut dialled = soon(capture.dial_tcp(from, at(to))).await.unwrap();
        let (mut accepted, caller) = listener.accept().await.unwrap();
        assert_eq!(caller.ip(), seen);
        talk(&mut dialled, &mut accepted).await;

        let dialled = capture.dial_udp(from, at(to)).await.unwrap();
        dialled.send(&[1; 1450]).await.unwrap();
        let (length, caller) = soon(server.recv_from(&mut [0; 2000])).await.unwrap();
        assert_eq!((length, caller.ip()), (1450, seen));
        server.send_to(&[2; 9000], caller).await.unwrap();
        assert!(receive(&dialled).await == [2; 9000]);
    }
    let stranger = capture.dial_tcp(Some(HOST.into()), at("10.244.0.2:80")).await;
    assert_eq!(stranger.unwrap_err().kind(), ErrorKind::AddrNotAvailable);
}
