//! Docks and diallers on loopback.

use std::future::pending;
use std::net::SocketAddr;

use holdfast_net::{LinkError, Refusal};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, copy_bidirectional};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::*;
use crate::network::upkeep::new_pair;

async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(60), work).await.expect("it took too long")
}

fn keys<const N: usize>() -> [String; N] {
    [(); N].map(|()| new_pair().map(|pair| pair.certificate + &pair.key).unwrap())
}

fn end(name: &str, keys: &[&String]) -> (Arc<End>, TempDir) {
    let folder = TempDir::new().unwrap();
    keys.iter().zip(0..).for_each(|(key, n)| fs::write(folder.path().join(format!("{n}.pem")), key).unwrap());
    (End::new(name.into(), folder.path().into()), folder)
}

async fn port() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// It says `word`, and then echoes.
async fn target(word: u8) -> String {
    let (listener, address) = port().await;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (mut input, mut output) = socket.into_split();
            tokio::spawn(async move { (output.write_u8(word).await, copy(&mut input, &mut output).await) });
        }
    });
    address.to_string()
}

async fn balancer(docks: Vec<SocketAddr>) -> String {
    let (listener, address) = port().await;
    tokio::spawn(async move {
        for dock in docks.into_iter().cycle() {
            let (mut caller, _) = listener.accept().await.unwrap();
            tokio::spawn(async move {
                copy_bidirectional(&mut caller, &mut TcpStream::connect(dock).await?).await
            });
        }
    });
    address.to_string()
}

struct Dock {
    end: Arc<End>,
    _keys: TempDir,
    /// For links, the API server and the relays.
    ports: [SocketAddr; 3],
    stop: oneshot::Sender<()>,
    running: JoinHandle<Result<()>>,
}

async fn dock(name: &str, key: &String) -> Dock {
    let ((end, _keys), (stop, stopped)) = (end(name, &[key]), oneshot::channel());
    let ((links, a), (api_server, b), (relays, c)) = (port().await, port().await, port().await);
    let ports = dock::Ports { links, api_server, relays, monitor: None };
    let running = tokio::spawn(dock::run(end.clone(), ports, async { drop(stopped.await) }));
    Dock { end, _keys, ports: [a, b, c], stop, running }
}

async fn start_dialler(home: String, keys: &[&String]) -> (Arc<End>, TempDir) {
    let (end, folder) = end("dialler", keys);
    let addresses =
        dialler::Addresses { home, api_server: target(b'a').await, relays: Some(target(b'r').await) };
    tokio::spawn(dialler::run(end.clone(), addresses, None, pending()));
    (end, folder)
}

async fn until_live(end: &End, count: usize) {
    soon(end.links.until(|table| (live(table).len() == count).then_some(()))).await;
}

#[tokio::test]
async fn a_dialler_finds_each_dock_whichever_key_it_has_and_a_dock_drains() {
    let [old, new] = keys();
    let (first, second) = (dock("first", &old).await, dock("second", &new).await);
    let home = balancer([[first.ports[0]; 3].as_slice(), &[second.ports[0]; 2]].concat()).await;
    let (dialler, _keys) = start_dialler(home, &[&old, &new]).await;
    until_live(&dialler, 2).await;
    assert_eq!(dialler.links.now().peers().len(), 2);
    assert_eq!(first.end.links.now().all.len(), 1, "a spare link was kept");

    let mut calls = Vec::new();
    for (port, word) in [(first.ports[1], b'a'), (second.ports[2], b'r')] {
        let mut call = TcpStream::connect(port).await.unwrap();
        assert_eq!(soon(call.read_u8()).await.unwrap(), word);
        calls.push(call);
    }
    drop(first.stop);
    until_live(&dialler, 1).await;
    sleep(CROSSING + CROSSING / 4).await;
    calls[0].write_u8(7).await.unwrap();
    assert_eq!(soon(calls[0].read_u8()).await.unwrap(), 7);
    drop(calls);
    soon(first.running).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_crowd_at_a_dock_displaces_only_itself() {
    let [key] = keys();
    let dock = dock("dock", &key).await;
    let _dialler = start_dialler(dock.ports[0].to_string(), &[&key]).await;
    until_live(&dock.end, 1).await;
    let call = async |from: u8| {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, from], 0).into()).unwrap();
        let mut call = socket.connect(dock.ports[1]).await.unwrap();
        assert_eq!(soon(call.read_u8()).await.unwrap(), b'a');
        call
    };
    let (mut agent, mut crowd) = (call(1).await, Vec::new());
    for _ in 0..dock::MOST_CALLERS {
        crowd.push(call(2).await);
    }
    assert!(soon(crowd[0].read_u8()).await.is_err());
    agent.write_u8(7).await.unwrap();
    assert_eq!(soon(agent.read_u8()).await.unwrap(), 7);
}

#[tokio::test]
async fn a_dock_takes_no_other_key_and_no_stream() {
    let [key, other] = keys();
    let dock = dock("dock", &key).await;
    let (own, _keys) = end("dialler", &[&key, &other]);
    let dial = async |identity: Identity| {
        Link::dial(TcpStream::connect(dock.ports[0]).await.unwrap(), &identity, "dialler", own.budget.clone())
            .await
    };
    let (right, wrong) = (own.identity(0).unwrap(), own.identity(1).unwrap());
    let refused = soon(dial(Identity { trusted: right.trusted.clone(), ..wrong })).await;
    assert!(matches!(refused, Err(LinkError::Untrusted | LinkError::Io(_))));
    assert!(dock.end.links.now().all.is_empty());

    let (link, _arrivals) = soon(dial(right)).await.unwrap();
    let stream = link.open(API_SERVER).unwrap();
    assert!(matches!(soon(stream.answer()).await, Ok(Err(Refusal::Denied(_)))));
}

#[tokio::test]
async fn a_dialler_takes_no_address_from_a_dock() {
    let [key] = keys();
    let dock = dock("dock", &key).await;
    let _dialler = start_dialler(dock.ports[0].to_string(), &[&key]).await;
    let linked = soon(dock.end.links.until(|table| table.best(|_| true))).await;
    let stream = linked.link.open(target(b'x').await.as_bytes()).unwrap();
    assert!(matches!(soon(stream.answer()).await, Ok(Err(Refusal::Denied(_)))));
}
