//! The end on the remote. It dials the docks, and joins their streams to two fixed addresses.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use holdfast_net::{Arrivals, Health, Link, Refusal, Stream, tcp};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{API_SERVER, End, PATIENCE, RELAYS, is_spare, live};

/// As many as the chart runs.
const DOCKS: usize = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// The search never ends, since a new dock is not Ready until it is found, and until then the old one stays.
const LONGEST_SEARCH: Duration = Duration::from_secs(10);

/// Each is `HOST:PORT`.
pub struct Addresses {
    /// It leads to any one of the docks.
    pub home: String,
    pub api_server: String,
    pub relays: Option<String>,
}

/// Runs until `stop` has resolved and its connections have ended.
pub async fn run(
    end: Arc<End>,
    addresses: Addresses,
    monitor: Option<TcpListener>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let mut tasks = JoinSet::new();
    tasks.spawn(search(end.clone(), Arc::new(addresses)));
    end.run(tasks, monitor, stop).await
}

async fn search(end: Arc<End>, addresses: Arc<Addresses>) {
    let (mut pause, mut turn, mut complaints) = (FIRST_PAUSE, 0usize, 0u32);
    while !end.links.now().draining {
        let late = |_| Err(anyhow!("no answer within {}s", PATIENCE.as_secs()));
        let outcome = timeout(PATIENCE, dial(&end, &addresses, turn)).await.unwrap_or_else(late);
        let held = live(&end.links.now()).len();
        match outcome {
            Ok(true) => (pause, complaints) = (FIRST_PAUSE, 0),
            Ok(false) => {}
            Err(error) => {
                turn = turn.wrapping_add(1);
                complaints = if held == 0 { complaints.saturating_add(1) } else { 0 };
                if complaints.is_power_of_two() {
                    tracing::warn!("cannot dial home at {}: {error:#}", addresses.home);
                }
            }
        }
        pause = (pause * 2).min(if held < DOCKS { LONGEST_PAUSE } else { LONGEST_SEARCH });
        let loss = end.links.until(|table| (live(table).len() < held).then_some(()));
        if timeout(pause.mul_f64(0.5 + fastrand::f64() / 2.0), loss).await.is_ok() {
            pause = FIRST_PAUSE;
            sleep(pause).await;
        }
    }
    std::future::pending().await
}

/// Returns whether it has found a dock with which there was no live link.
async fn dial(end: &End, addresses: &Arc<Addresses>, turn: usize) -> Result<bool> {
    let (identity, socket) = (end.identity(turn)?, tcp::connect(&addresses.home).await?);
    let hello = live(&end.links.now()).iter().fold(end.name.clone(), |hello, dock| hello + " " + dock);
    let (link, arrivals) = Link::dial(socket, &identity, &hello, end.budget.clone()).await?;
    let dock = link.name().clone();
    if is_spare(&hello, &dock) {
        return Ok(false);
    }
    end.links.retire(|one| one.peer == dock && one.link.health() == Health::Silent);
    end.add(&dock, link);
    tokio::spawn(serve(arrivals, addresses.clone()));
    Ok(true)
}

async fn serve(mut arrivals: Arrivals, addresses: Arc<Addresses>) {
    while let Some((stream, header)) = arrivals.recv().await {
        match (&header[..], &addresses.relays) {
            (API_SERVER, _) => drop(tokio::spawn(join(stream, addresses.api_server.clone()))),
            (RELAYS, Some(relays)) => drop(tokio::spawn(join(stream, relays.clone()))),
            _ => {
                stream.refuse(Refusal::Denied("a dialler leads only to the API server and the relays".into()))
            }
        }
    }
}

async fn join(stream: Stream, to: String) {
    match timeout(PATIENCE, TcpStream::connect(&to)).await.unwrap_or_else(|late| Err(late.into())) {
        Ok(socket) => {
            stream.accept();
            tcp::carry(socket, &stream).await;
        }
        Err(error) => {
            let why = format!("cannot connect to {to}: {error}");
            tracing::info!("{why}");
            stream.refuse(Refusal::Unable(why));
        }
    }
}
