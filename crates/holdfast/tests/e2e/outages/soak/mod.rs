//! Random faults under user churn, with the promises checked throughout.
//!
//! The seed fixes each lane's choices, but not how real processes interleave.

mod churn;
mod crew;
mod faults;
mod promises;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;

use super::rig::Rig;
use crate::kit::*;
use crew::Crew;
use faults::Links;
use promises::Promises;

/// What the lanes of a soak share.
struct Soak<'a> {
    rig: &'a Rig,
    started: Instant,
    length: Duration,
    counts: RefCell<BTreeMap<String, usize>>,
}

impl Soak<'_> {
    fn goes_on(&self) -> bool {
        self.started.elapsed() < self.length
    }

    fn count(&self, what: &str) {
        *self.counts.borrow_mut().entry(what.into()).or_default() += 1;
    }

    /// Counts a fault and prints it, so that a failure comes with its history.
    fn fault(&self, what: &str) {
        println!("{:7.1}s {what}", self.started.elapsed().as_secs_f32());
        self.count(&format!("fault: {what}"));
    }
}

async fn pause(rng: &mut Rng, seconds: Range<u64>) {
    tokio::time::sleep(Duration::from_millis(rng.u64(seconds.start * 1000..seconds.end * 1000))).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes HOLDFAST_SOAK_MINUTES, by default 30"]
async fn random_faults() -> Result<()> {
    let minutes: u64 = std::env::var("HOLDFAST_SOAK_MINUTES").map_or(Ok(30), |minutes| minutes.parse())?;
    let mut rng = seeded()?;
    let rig = Rig::start().await?;
    let links = Links::open(&rig)?;
    let mut crew = Crew::start(&rig, &links).await?;
    let promises = Promises::make(&rig).await?;
    churn::set_up(&rig).await?;

    let (started, length) = (Instant::now(), Duration::from_secs(minutes * 60));
    let soak = Soak { rig: &rig, started, length, counts: RefCell::default() };
    let outcome = async {
        tokio::try_join!(
            churn::run(&soak, rng.fork()),
            crew.suffer(&soak, rng.fork()),
            faults::break_links(&soak, &links, rng.fork()),
            faults::disrupt_twins(&soak, rng.fork()),
            promises.watch(&soak),
        )?;
        crew.muster(&soak).await?;
        promises.converge().await
    }
    .await;
    soak.counts.take().iter().for_each(|(what, count)| println!("{count:6} {what}"));
    println!("{:6} runs on the remote", rig.remote.ledger().runs().len());
    outcome.inspect_err(|_| eprint!("{}", crew.log_tails()))
}
