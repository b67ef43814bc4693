//! A trusted end that sends anything at all. `HOLDFAST_FUZZ_SEEDS` makes the run longer.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use holdfast_net::{Health, Link, Stream};
use tokio::io::{AsyncWriteExt, duplex};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::rig::{BYTES, budget, identities, soon};

fn frame(kind: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &stream.to_be_bytes(), &(payload.len() as u16).to_be_bytes(), payload].concat()
}

/// A conversation that is nearly right gets much further than noise does.
fn script(rng: &mut Rng) -> Vec<Vec<u8>> {
    let mut parts =
        vec![b"holdfast\0\x01\0\x01x".to_vec(), frame(1, 2, b"a"), frame(1, 4, b""), frame(2, 1, b"")];
    for _ in 0..rng.usize(..40) {
        let stream = [1, 2, 4, 1, 2, 4, 2, 4, 3, 6, rng.u32(..2), rng.u32(..)][rng.usize(..12)];
        let number = [0, 1, 16 << 10, u32::MAX, rng.u32(..)][rng.usize(..5)].to_be_bytes();
        parts.push(match rng.u8(..24) {
            0 => frame(rng.u8(1..=2), stream, b""),
            1 => frame(3, stream, &[rng.u8(..3), 0xff, 0x1b]),
            2 => frame(6, stream, &number),
            3 => frame(rng.u8(7..=8), stream, b""),
            4..8 => frame(rng.u8(9..=10), 0, &[number, number].concat()),
            8 => frame(rng.u8(11..=12), rng.u32(..8) / 7, b""),
            9..14 => frame(5, stream, &number),
            _ => frame(4, stream, &vec![rng.u8(..); rng.usize(1..9000)]),
        });
    }
    for _ in 0..rng.usize(..3) {
        let part = rng.usize(..parts.len());
        let (length, part) = (parts[part].len(), &mut parts[part]);
        match rng.u8(..3) {
            0 if length > 0 => part[rng.usize(..length.min(12))] = rng.u8(..),
            1 => part.truncate(rng.usize(..=length)),
            _ => *part = std::iter::repeat_with(|| rng.u8(..)).take(length).collect(),
        }
    }
    parts
}

async fn echo(stream: Stream) {
    while let Ok(Some(piece)) = stream.receive().await {
        let _ = stream.send(&piece).await;
    }
    stream.end();
}

#[tokio::test(start_paused = true)]
async fn nothing_that_the_other_end_sends_panics_hangs_or_leaks() {
    let seeds = std::env::var("HOLDFAST_FUZZ_SEEDS").map_or(1000, |seeds| seeds.parse().unwrap());
    let ([gateway, relay], budget, mut endings) = (identities(), budget(), BTreeSet::new());
    for seed in 0..seeds {
        let ((near, far), acceptor) = (duplex(1 << 20), relay.acceptor().unwrap());
        let hostile = async {
            let (mut tls, mut rng) = (acceptor.accept(far).await.unwrap(), Rng::with_seed(seed));
            for part in script(&mut rng) {
                let _ = tls.write_all(&part).await;
                sleep(Duration::from_millis([0, 1, 1, 700][rng.usize(..4)])).await;
            }
        };
        let live = async {
            let Ok((link, mut arrivals)) = Link::dial(near, &gateway, "", budget.clone()).await else {
                return;
            };
            let mut streams = JoinSet::new();
            for stream in [link.open(b""), link.open(b"")].into_iter().flatten() {
                streams.spawn(echo(stream));
            }
            while let Some((stream, _)) = arrivals.recv().await {
                stream.accept();
                streams.spawn(echo(stream));
            }
            streams.join_all().await;
            // A link whose task panicked has no ending.
            endings.insert(link.ending().unwrap_or_else(|| panic!("seed {seed}")).to_owned());
        };
        let ended = timeout(Duration::from_secs(90), async { tokio::join!(hostile, live) }).await;
        assert!(ended.is_ok() && budget.spare_bytes() == BYTES, "seed {seed}");
    }
    for rule in ["cannot be read", "more than its credit", "out of turn", "not free", "without a stream"] {
        assert!(endings.iter().any(|ending| ending.contains(rule)), "no seed got to {rule:?}: {endings:?}");
    }
}

#[tokio::test]
async fn an_end_that_asks_and_never_reads_is_cut_off() {
    let ([gateway, relay], (near, far)) = (identities(), duplex(1 << 16));
    tokio::spawn(async move {
        let mut tls = relay.acceptor().unwrap().accept(far).await.unwrap();
        tls.write_all(b"holdfast\0\x01\0\0").await.unwrap();
        let opens: Vec<u8> = (1..4000).flat_map(|number| frame(1, number * 2, b"")).collect();
        while tls.write_all(&opens).await.is_ok() {}
    });
    let (link, _arrivals) = Link::dial(near, &gateway, "", holdfast_net::Budget::new(0, 0)).await.unwrap();
    soon(link.until(|health| health == Health::Ended)).await;
    assert!(link.ending().unwrap().contains("does not read"));
}
