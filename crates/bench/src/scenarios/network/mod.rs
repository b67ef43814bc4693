//! The pod network, installed by `peer`, beside plain routing between the same two pods.

mod caller;
pub mod moves;
mod peering;
pub mod server;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use holdfast_lab::Container;
use peering::{Path, Peering};
use tokio::task::block_in_place;

use crate::Setup;
use crate::figures::Figures;
use crate::numbers::grouped;
use crate::usage::millis;

const STREAM_MILLISECONDS: usize = 5000;
const REQUESTS: usize = 5000;
const DELAYED_REQUESTS: usize = 20;
const CONNECTIONS: usize = 10_000;
const ROUND_TRIP: Duration = Duration::from_millis(50);
/// A link is older than the delay, and both it and TCP go by the shortest round trip of the last 15 s or less.
const FORGETTING: Duration = Duration::from_secs(20);

pub async fn run(setup: &Setup, figures: &mut Figures) -> Result<()> {
    server::allow_open_files()?;
    let peering = Peering::start(setup).await?;
    for path in [Path::ApiServer, Path::Direct] {
        peering.take(path).await?;
        let pods = peering.pods().await?;
        let mut trial = Trial { setup, figures, path, pods: &pods };
        block_in_place(|| trial.near())?;
        trial.crowded(&peering).await?;
        peering.delay(ROUND_TRIP / 2).await?;
        tokio::time::sleep(FORGETTING).await;
        block_in_place(|| trial.far())?;
        peering.delay(Duration::ZERO).await?;
    }
    Ok(())
}

/// A pod at home, and the two addresses at which it reaches one twin.
struct Pods {
    caller: Container,
    /// The twin's own, to which the lab has routes.
    plain: IpAddr,
    /// The one that home shows.
    offloaded: IpAddr,
}

impl Pods {
    /// Measures by plain routing, and then through holdfast.
    fn both(&self, measure: impl Fn(IpAddr) -> Result<f64> + Sync) -> Result<(f64, f64)> {
        self.caller.enter(|| Ok((measure(self.plain)?, measure(self.offloaded)?)))
    }
}

struct Trial<'a> {
    setup: &'a Setup,
    figures: &'a mut Figures,
    path: Path,
    pods: &'a Pods,
}

impl Trial<'_> {
    fn add(&mut self, measure: &str, value: f64, unit: &'static str) {
        self.figures.add(format!("{}: {measure}", self.path), value, unit);
    }

    fn stream(&mut self, measure: &str) -> Result<()> {
        let time = Duration::from_millis(self.setup.scaled(STREAM_MILLISECONDS) as u64);
        let (plain, ours) = self.pods.both(|to| caller::download(to, time))?;
        self.add(&format!("{measure}, plain"), plain, "MB/s");
        self.add(&format!("{measure}, holdfast"), ours, "MB/s");
        self.add(&format!("{measure}, ratio"), 100.0 * ours / plain, "% of plain");
        Ok(())
    }

    fn near(&mut self) -> Result<()> {
        self.stream("one stream")?;
        let count = self.setup.scaled(REQUESTS);
        let (plain, ours) = self.pods.both(|to| caller::request(to, count))?;
        self.add("a request, plain", plain, "ms");
        self.add("added to a request", ours - plain, "ms");
        Ok(())
    }

    fn far(&mut self) -> Result<()> {
        let delay = format!("with {} ms", millis(ROUND_TRIP));
        self.stream(&format!("{delay}, one stream"))?;
        let count = self.setup.scaled(DELAYED_REQUESTS).max(3);
        let (round_trip, request) = self.pods.both(|to| caller::request(to, count))?;
        self.add(&format!("{delay}, added to a request"), request - round_trip, "ms");
        let (plain, ours) = self.pods.both(|to| caller::first_request(to, count))?;
        for (way, time) in [("plain", plain), ("holdfast", ours)] {
            let measure = format!("{delay}, a new connection's first answer, {way}");
            self.add(&measure, time / round_trip, "round trips");
        }
        Ok(())
    }

    async fn crowded(&mut self, peering: &Peering) -> Result<()> {
        let (count, Pods { caller, offloaded, .. }) = (self.setup.scaled(CONNECTIONS), self.pods);
        let mut open = block_in_place(|| caller.enter(|| caller::crowd(*offloaded, count)))?;
        let (gateway, relays) = peering.megabytes().await?;
        // The figures stand only if every connection was still open.
        block_in_place(|| open.iter_mut().try_for_each(caller::ask))?;
        self.add(&format!("{} connections, the gateway's memory", grouped(count)), gateway, "MB");
        self.add(&format!("{} connections, both relays' memory", grouped(count)), relays, "MB");
        Ok(())
    }
}
