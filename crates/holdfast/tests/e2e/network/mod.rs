//! The pod network, between clusters with the same ranges and no route between their pods. Nothing can dial home.
//!
//! `HOLDFAST_CHECKS=names,cut` runs only those checks.

mod bare;
mod connections;
mod dial_home;
mod faults;
mod leaving;
mod members;
mod names;
mod policies;
mod probe;
mod reports;
mod rig;
mod services;
mod shop;
mod specification;
mod stranger;

use std::time::Instant;

use anyhow::Result;
use holdfast_lab::{can_run, postgres_home, real_nodes_possible};

use crate::kit::Faults;
use probe::Four;
use rig::Rig;

#[tokio::test(flavor = "multi_thread")]
async fn pods_reach_each_other_after_only_peer_and_offload() -> Result<()> {
    if !can_run(real_nodes_possible().and(postgres_home().and(rig::redis()).map(drop))) {
        return Ok(());
    }
    let checks = Checks { began: Instant::now(), faults: Faults::default() };
    let rig = Rig::start().await?;
    let verdict = checks.faults.verdict(run(&rig, &checks).await);
    if verdict.is_err() {
        rig.print_logs().await;
    }
    verdict
}

async fn run(rig: &Rig, checks: &Checks) -> Result<()> {
    let bare = leaving::plumbing(rig).await?;
    rig.peer().await?;
    let four = &Four::start(rig).await?;
    checks.run("restricted", rig.is_restricted()).await;
    tokio::join!(
        checks.run("members", members::form_a_cluster(rig)),
        checks.run("addresses", connections::reach_any_port(rig, four)),
        checks.run("endings", connections::end_as_they_would_directly(four)),
        checks.run("api", names::lead_to_the_api_server(four)),
        checks.run("names", names::mean_what_they_do_at_home(rig, four)),
        checks.run("services", services::keep_their_meaning(rig, four)),
        checks.run("reports", reports::show_links_traffic_and_refusals(rig, four)),
        checks.run("stranger", stranger::gets_nothing(rig, four)),
    );
    tokio::join!(
        checks.run("shop", shop::loses_no_request(rig, four)),
        checks.run("policies", policies::follow_the_specification(rig)),
    );
    checks.run("kill", faults::a_relay_dies(rig, four)).await;
    checks.run("cut", faults::the_link_is_cut(rig, four)).await;
    checks.run("direct", faults::the_path_changes(rig, four)).await;
    checks.run("dock", dial_home::serves_as_well(rig)).await;
    checks.run("bare", bare::addresses_lead_home(rig, four)).await;
    // Unpeering takes the logs away.
    if checks.faults.verdict(Ok(())).is_ok() {
        checks.run("unpeer", leaving::leaves_nothing(rig, &bare)).await;
    }
    Ok(())
}

struct Checks {
    began: Instant,
    faults: Faults,
}

impl Checks {
    async fn run(&self, name: &str, check: impl Future<Output = Result<()>>) {
        let chosen = std::env::var("HOLDFAST_CHECKS");
        if chosen.map_or(true, |chosen| chosen.split(',').any(|one| one == name)) {
            let outcome = Box::pin(check).await;
            let said = outcome.as_ref().map_or_else(|error| format!("{error:#}"), |()| "ok".into());
            println!("[{:.0?}] {name}: {said}", self.began.elapsed());
            self.faults.note(name, outcome);
        }
    }
}
