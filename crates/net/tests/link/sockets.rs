//! What a client and a server see of each other.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use holdfast_net::udp::{Ending, Flows, Port};
use holdfast_net::{Refusal, tcp};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::rig::{End, connection, eventually, linked, sockets, soon, streams};

async fn rest_of(socket: &mut TcpStream) -> (Vec<u8>, Option<ErrorKind>) {
    let mut all = Vec::new();
    let error = soon(socket.read_to_end(&mut all)).await.err();
    (all, error.map(|error| error.kind()))
}

#[tokio::test]
async fn bytes_and_half_closes_cross_from_either_end() {
    let (mut near, mut far) = linked(sockets().await).await;
    assert_eq!((&**near.link.name(), &**far.link.name()), ("relay-1", "node-1"));
    let mut data = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut data);
    for (mut client, mut server) in [connection(&near, &mut far).await, connection(&far, &mut near).await] {
        for _ in 0..2 {
            let sent = async { client.write_all(&data).await.and(client.shutdown().await).unwrap() };
            let ((), (got, error)) = tokio::join!(sent, rest_of(&mut server));
            assert!(got == data && error.is_none(), "{} bytes, {error:?}", got.len());
            (client, server) = (server, client);
        }
    }
    soon(near.link.idle()).await;
    soon(far.link.idle()).await;
}

#[tokio::test]
async fn a_reset_arrives_as_one_after_the_last_words() {
    let (near, mut far) = linked(sockets().await).await;
    let (mut client, mut server) = connection(&near, &mut far).await;
    server.write_all(b"go away").await.unwrap();
    tcp::reset(server);
    assert_eq!(rest_of(&mut client).await, (b"go away".into(), Some(ErrorKind::ConnectionReset)));

    // Also when every buffer on the way is full.
    let (mut client, _server) = connection(&near, &mut far).await;
    while timeout(Duration::from_millis(200), client.write_all(&[0; 1 << 16])).await.is_ok() {}
    tcp::reset(client);
    soon(far.link.idle()).await;

    let (mut client, _server) = connection(&near, &mut far).await;
    drop(far);
    assert_eq!(rest_of(&mut client).await.1, Some(ErrorKind::ConnectionReset));
}

#[tokio::test]
async fn data_goes_ahead_of_the_answer_and_a_refusal_has_its_reason() {
    let (near, mut far) = linked(sockets().await).await;
    let stream = near.link.open(b"header").unwrap();
    stream.send(b"early").await.unwrap();
    let (arrived, header) = far.arrivals.recv().await.unwrap();
    assert_eq!((header, soon(arrived.receive()).await), (b"header".into(), Ok(Some(b"early".into()))));
    arrived.refuse(Refusal::Denied("by\x1bpolicy".into()));
    assert_eq!(stream.answer().await, Ok(Err(Refusal::Denied("by policy".into()))));
}

#[tokio::test]
async fn what_was_sent_before_a_close_reaches_a_slow_reader() {
    let (near, mut far) = linked(sockets().await).await;
    let (stream, arrived) = streams(&near, &mut far).await;
    arrived.end();
    stream.send(b"all of it").await.unwrap();
    stream.end();
    assert_eq!(stream.receive().await, Ok(None));
    drop(stream);
    soon(near.link.close()).await;
    assert!(timeout(Duration::ZERO, arrived.broken()).await.is_err());
    assert_eq!((arrived.receive().await, arrived.receive().await), (Ok(Some(b"all of it".into())), Ok(None)));
}

async fn udp() -> UdpSocket {
    UdpSocket::bind("127.0.0.1:0").await.unwrap()
}

/// A client, a server, and how the flow ends on the server's side. `flows` is for that side.
async fn flow(near: &End, far: &mut End, flows: &Arc<Flows>) -> (UdpSocket, UdpSocket, JoinHandle<Ending>) {
    let (client, door, exit, server) = (udp().await, udp().await, udp().await, udp().await);
    for (from, to) in [(&client, &door), (&exit, &server), (&server, &exit)] {
        from.connect(to.local_addr().unwrap()).await.unwrap();
    }
    let (stream, own) = (near.link.open(b"").unwrap(), Flows::new(1, Duration::from_secs(60)));
    tokio::spawn(async move {
        let mut port = Port::new(door, &own);
        let caller = port.accept().await.unwrap();
        tokio::join!(own.carry(&caller, &stream), port.accept()).0
    });
    let ((stream, _), flows) = (far.arrivals.recv().await.unwrap(), flows.clone());
    stream.accept();
    (client, server, tokio::spawn(async move { flows.carry(&exit, &stream).await }))
}

#[tokio::test]
async fn datagrams_keep_their_boundaries_and_flows_end() {
    let (near, mut far) = linked(sockets().await).await;
    let (flows, mut buffer) = (Arc::new(Flows::new(2, Duration::from_secs(60))), vec![0; 1 << 16]);
    let (client, server, busy) = flow(&near, &mut far, &flows).await;
    let (_client, _server, quiet) = flow(&near, &mut far, &flows).await;
    for (from, to) in [(&client, &server), (&server, &client)] {
        let sizes = [1, 0, 1400, 65_507, 2];
        for size in sizes {
            from.send(&vec![size as u8; size]).await.unwrap();
        }
        for size in sizes {
            let count = soon(to.recv(&mut buffer)).await.unwrap();
            assert!(buffer[..count] == vec![size as u8; size], "{count} bytes for {size}");
        }
    }
    let _third = flow(&near, &mut far, &flows).await;
    assert_eq!(soon(quiet).await.unwrap(), Ending::Idle);
    drop(server);
    client.send(b"anyone?").await.unwrap();
    eventually(|| busy.is_finished()).await;
    assert_eq!(busy.await.unwrap(), Ending::Unreachable);

    let (_client, _server, idle) =
        flow(&near, &mut far, &Flows::new(1, Duration::from_millis(50)).into()).await;
    assert_eq!(soon(idle).await.unwrap(), Ending::Idle);
}
