//! Many pods in one namespace of a distant remote.

use std::time::Duration;

use anyhow::Result;
use holdfast_lab::{Mode, Proxy, User};

use crate::Setup;
use crate::figures::Figures;
use crate::load::PATIENCE;
use crate::rig::Rig;

const PODS: usize = 1000;
const ROUND_TRIP: Duration = Duration::from_millis(50);

fn link(rig: &Rig) -> Result<Proxy> {
    let link = rig.remote.proxy()?;
    link.set(Mode::Delay(ROUND_TRIP / 2)).map(|()| link)
}

pub async fn run(setup: &Setup, figures: &mut Figures) -> Result<()> {
    let (pods, rig) = (setup.scaled(PODS), Rig::start(setup).await?);
    let (mut load, delayed) = (rig.floor(), link(&rig)?);
    load.client = rig.remote.api_for(&User::admin(), &delayed)?.with_timeout(PATIENCE);
    let floor = load.burst(&[load.used_namespace("busy").await?], pods).await?;
    drop((load, delayed, rig));

    let mut rig = Rig::start(setup).await?;
    (rig.flags, rig.link) = (&["--confined=baseline"], Some(link(&rig)?));
    let (_agent, load) = (rig.serve().await?, rig.offloaded());
    let (namespace, before) = (load.used_namespace("busy").await?, rig.cpu_of_all().await?);
    let burst = load.burst(&[namespace], pods).await?;
    let spent =
        rig.cpu_of_all().await?.into_iter().zip(before).map(|((_, after), (_, before))| after - before);
    figures.beside_floor("Burst", burst.seconds(), floor.seconds(), "s");
    figures.add("Offloaded pods a second", pods as f64 / burst.seconds(), "");
    figures.add(
        "Cores that all but the agent keep busy",
        spent.sum::<Duration>().as_secs_f64() / burst.seconds(),
        "",
    );
    Ok(())
}
