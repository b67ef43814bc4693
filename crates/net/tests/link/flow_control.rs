//! Speed, fairness and memory. Time is simulated, so a busy machine changes no figure.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use holdfast_net::wire::FIRST_CREDIT;
use holdfast_net::{Refusal, Stream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::rig::{BYTES, eventually, linked, soon, streams, wire};

const ROUND_TRIP: Duration = Duration::from_millis(50);
const SECOND: Duration = Duration::from_secs(1);

/// Sends without end, and counts what was sent.
async fn flood(stream: Stream, count: Arc<AtomicUsize>) {
    while stream.send(&[0; 16 << 10]).await.is_ok() {
        count.fetch_add(16 << 10, Relaxed);
    }
}

async fn read(stream: &Stream, mut bytes: usize) {
    while bytes > 0 {
        bytes = bytes.saturating_sub(stream.receive().await.unwrap().unwrap().len());
    }
}

#[tokio::test(start_paused = true)]
async fn one_stream_fills_a_long_path_beside_stalled_ones() {
    const RATE: usize = 25 << 20;
    let (path, _switch) = wire(ROUND_TRIP, RATE as u32);
    let ((near, mut far), held) = (linked(path).await, Arc::new(AtomicUsize::new(0)));
    let mut stalled = Vec::new();
    for _ in 0..1000 {
        let (opened, arrived) = streams(&near, &mut far).await;
        tokio::spawn(flood(opened, held.clone()));
        stalled.push(arrived);
    }
    sleep(SECOND).await;
    assert_eq!(held.load(Relaxed), 1000 * FIRST_CREDIT);

    let ((opened, arrived), began) = (streams(&near, &mut far).await, Instant::now());
    tokio::spawn(flood(opened, Arc::default()));
    read(&arrived, 2 * RATE).await;
    assert!(began.elapsed() < SECOND * 2 * 100 / 85, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn windows_stay_within_the_budget_and_idle_ones_give_it_back() {
    let (path, _switch) = wire(ROUND_TRIP * 4, u32::MAX);
    let ((near, mut far), sent) = (linked(path).await, Arc::new(AtomicUsize::new(0)));
    let (opened, arrived) = streams(&near, &mut far).await;
    tokio::join!(read(&arrived, 1 << 20), opened.send(&[0; 1 << 20])).1.unwrap();
    assert!(far.budget.spare_bytes() < BYTES - (1 << 20));
    tokio::select! {
        _ = arrived.receive() => panic!("nothing more was sent"),
        () = eventually(|| far.budget.spare_bytes() == BYTES) => {}
    }

    // Readers that are fast at first, and then stop.
    let mut stalled = Vec::new();
    for _ in 0..12 {
        let (opened, arrived) = streams(&near, &mut far).await;
        tokio::spawn(flood(opened, sent.clone()));
        read(&arrived, 4 << 20).await;
        stalled.push(arrived);
    }
    sleep(SECOND).await;
    let held = sent.load(Relaxed) - 12 * (4 << 20);
    assert!((BYTES / 2..BYTES).contains(&held), "{held}");
    drop(stalled);
    assert_eq!(far.budget.spare_bytes(), BYTES);
}

#[tokio::test(start_paused = true)]
async fn a_request_does_not_wait_long_behind_bulk() {
    let (path, _switch) = wire(ROUND_TRIP, 10 << 20);
    let ((near, mut far), mut bulk) = (linked(path).await, JoinSet::new());
    let counts: Vec<Arc<AtomicUsize>> = (0..20).map(|_| Arc::default()).collect();
    for count in &counts {
        let (opened, arrived) = streams(&near, &mut far).await;
        bulk.spawn(flood(opened, count.clone()));
        bulk.spawn(async move { read(&arrived, usize::MAX).await });
    }
    let (client, server) = streams(&near, &mut far).await;
    for _ in 0..10 {
        let began = Instant::now();
        for (from, to) in [(&client, &server), (&server, &client)] {
            from.send(b"?").await.unwrap();
            read(to, 1).await;
        }
        assert!(began.elapsed() < ROUND_TRIP * 2, "{:?}", began.elapsed());
    }
    let sent = || counts.iter().map(|count| count.swap(0, Relaxed)).collect::<Vec<_>>();
    sent();
    sleep(SECOND).await;
    let sent = sent();
    assert!(sent.iter().all(|bytes| *bytes > (10 << 20) / 20 / 2), "{sent:?}");
}

#[tokio::test(start_paused = true)]
async fn streams_beyond_the_budget_are_sent_elsewhere() {
    let (path, _switch) = wire(ROUND_TRIP, u32::MAX);
    let (near, mut far) = linked(path).await;
    // Even if the opener forgets them, they count until they are dealt with.
    (0..20_000).for_each(|_| drop(near.link.open(b"")));
    assert!(matches!(soon(near.link.open(b"").unwrap().answer()).await, Ok(Err(Refusal::Unable(_)))));
    while far.arrivals.try_recv().is_ok() {}
    assert_eq!(streams(&near, &mut far).await.0.answer().await, Ok(Ok(())));
}
