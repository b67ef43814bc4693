//! Two ends, and what lies between them.

use std::sync::Arc;
use std::time::Duration;

use holdfast_net::{Arrivals, Budget, Identity, Link, Stream, tcp};
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub const BYTES: usize = 64 << 20;

pub fn identities() -> [Identity; 2] {
    let made = [(); 2].map(|()| rcgen::generate_simple_self_signed([]).unwrap());
    [0, 1].map(|own| {
        let key = PrivateKeyDer::Pkcs8(made[own].signing_key.serialize_der().into());
        Identity::new(key, made[own].cert.der().clone(), &[made[1 - own].cert.der().clone()])
    })
}

pub fn budget() -> Arc<Budget> {
    Budget::new(20_000, BYTES)
}

pub struct End {
    pub link: Link,
    pub arrivals: Arrivals,
    pub budget: Arc<Budget>,
}

pub async fn linked<T: AsyncRead + AsyncWrite + Unpin + Send + 'static>((near, far): (T, T)) -> (End, End) {
    let ([gateway, relay], ours, theirs) = (identities(), budget(), budget());
    let ends = tokio::try_join!(
        Link::dial(near, &gateway, "node-1", ours.clone()),
        Link::accept(far, &relay, "relay-1", theirs.clone())
    );
    let end = |(link, arrivals), budget| End { link, arrivals, budget };
    ends.map(|(near, far)| (end(near, ours), end(far, theirs))).unwrap()
}

pub async fn sockets() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let far = listener.accept().await.unwrap().0;
    [&near, &far].into_iter().for_each(tcp::tune);
    (near, far)
}

/// Both ends of a new stream, which is accepted.
pub async fn streams(near: &End, far: &mut End) -> (Stream, Stream) {
    let opened = near.link.open(b"").unwrap();
    let (arrived, _) = far.arrivals.recv().await.unwrap();
    arrived.accept();
    (opened, arrived)
}

/// A client and a server, connected by way of the link.
pub async fn connection(near: &End, far: &mut End) -> (TcpStream, TcpStream) {
    let ((client, entry), (exit, server)) = (sockets().await, sockets().await);
    let (opened, arrived) = streams(near, far).await;
    tokio::spawn(async move { tcp::carry(entry, &opened).await });
    tokio::spawn(async move { tcp::carry(exit, &arrived).await });
    (client, server)
}

/// A path with that round trip and that many bytes a second, and a switch that stalls it.
pub fn wire(round_trip: Duration, rate: u32) -> ((DuplexStream, DuplexStream), watch::Sender<bool>) {
    let ((near, left), (far, right), stalled) =
        (duplex(64 << 10), duplex(64 << 10), watch::Sender::new(false));
    let (left, right) = (split(left), split(right));
    for (mut from, mut to) in [(left.0, right.1), (right.0, left.1)] {
        let ((sent, mut in_flight), mut stalled) = (mpsc::unbounded_channel(), stalled.subscribe());
        tokio::spawn(async move {
            let (mut buffer, mut free_at) = (vec![0; 16 << 10], Instant::now());
            while let Ok(count @ 1..) = from.read(&mut buffer).await {
                free_at = free_at.max(Instant::now()) + Duration::from_secs(count as u64) / rate;
                let _ = sent.send((free_at + round_trip / 2, buffer[..count].to_vec()));
                // Timers are only so fine.
                if free_at > Instant::now() + Duration::from_millis(4) {
                    sleep_until(free_at - Duration::from_millis(2)).await;
                }
            }
        });
        tokio::spawn(async move {
            while let Some((due, bytes)) = in_flight.recv().await {
                sleep_until(due).await;
                let _ = stalled.wait_for(|stalled| !stalled).await;
                let _ = to.write_all(&bytes).await;
            }
            to.shutdown().await
        });
    }
    ((near, far), stalled)
}

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(20), work).await.expect("it took too long")
}

pub async fn eventually(holds: impl Fn() -> bool) {
    soon(async {
        while !holds() {
            sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}
