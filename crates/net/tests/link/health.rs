//! Who gets a link, and when one counts as dead.

use std::time::Duration;

use holdfast_net::{Broken, Health, Identity, Link, LinkError};
use tokio::io::{AsyncWriteExt, duplex};
use tokio::time::{Instant, timeout};

use crate::rig::{budget, identities, linked, wire};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test]
async fn each_end_must_hold_a_pinned_key() {
    let ([gateway, relay], [stranger, _]) = (identities(), identities());
    let posing = |as_end: &Identity| Identity { trusted: as_end.trusted.clone(), ..stranger.clone() };
    for (dialler, listener) in [(&posing(&gateway), &relay), (&gateway, &posing(&relay))] {
        let (near, far) = duplex(1 << 16);
        let ends =
            tokio::join!(Link::dial(near, dialler, "", budget()), Link::accept(far, listener, "", budget()));
        assert!(matches!(ends, (Err(LinkError::Untrusted), Err(LinkError::Untrusted))));
    }
    let (near, far) = duplex(1 << 16);
    let rotating = Identity::new(
        relay.key.clone_key(),
        relay.certificate,
        &[stranger.certificate, gateway.certificate.clone()],
    );
    tokio::try_join!(Link::dial(near, &gateway, "", budget()), Link::accept(far, &rotating, "", budget()))
        .unwrap();
}

#[tokio::test]
async fn another_version_is_named() {
    let ([gateway, relay], (near, far)) = (identities(), duplex(1 << 16));
    let newer = async {
        let mut tls = relay.acceptor().unwrap().accept(far).await.unwrap();
        tls.write_all(b"holdfast\0\x02").await.unwrap();
        tls
    };
    let error = tokio::join!(Link::dial(near, &gateway, "", budget()), newer).0.err().unwrap();
    assert!(error.to_string().contains("version 2 of the link and this one 1"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn silence_shows_in_four_seconds_and_a_short_one_cuts_nothing() {
    let (path, stalled) = wire(SECOND / 20, u32::MAX);
    let (near, mut far) = linked(path).await;
    let stream = near.link.open(b"").unwrap();
    let (arrived, _) = far.arrivals.recv().await.unwrap();
    assert!(timeout(SECOND * 4 * 3600, near.link.until(|it| it != Health::Live)).await.is_err());
    assert!((50..55).contains(&near.link.round_trip().unwrap().as_millis()));

    let (began, _) = (Instant::now(), stalled.send(true));
    assert_eq!(near.link.until(|it| it != Health::Live).await, Health::Silent);
    assert!(began.elapsed() <= SECOND * 4);
    stream.send(b"still here").await.unwrap();
    stalled.send_replace(false);
    assert_eq!(near.link.until(|it| it != Health::Silent).await, Health::Live);
    assert_eq!(arrived.receive().await, Ok(Some(b"still here".into())));

    far.link.drain();
    assert_eq!(near.link.until(|it| it != Health::Live).await, Health::Draining);
    stalled.send_replace(true);
    assert_eq!(timeout(SECOND * 31, stream.broken()).await, Ok(Broken::LinkLost));
}

#[tokio::test(start_paused = true)]
async fn a_saturated_link_is_not_silent() {
    let (path, _switch) = wire(SECOND / 20, 20_000);
    let (near, mut far) = linked(path).await;
    for _ in 0..50 {
        let stream = near.link.open(b"").unwrap();
        tokio::spawn(async move { while stream.send(&[0; 1 << 16]).await.is_ok() {} });
    }
    let read = async {
        while let Some((stream, _)) = far.arrivals.recv().await {
            tokio::spawn(async move { while stream.receive().await.is_ok() {} });
        }
    };
    let ailing = async {
        tokio::select! {
            _ = near.link.until(|it| it != Health::Live) => {}
            _ = far.link.until(|it| it != Health::Live) => {}
            () = read => {}
        }
    };
    assert!(timeout(SECOND * 120, ailing).await.is_err());
    assert!(near.link.round_trip().unwrap() > SECOND * 4, "the link was not saturated");
}
