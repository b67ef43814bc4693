//! The checks that need only a plain pair and an agent with no flags. Each has namespaces of its own.

use anyhow::Result;

use crate::failures::teardown;
use crate::kit::*;
use crate::{copies, life_cycle, placement, tokens};

#[tokio::test(flavor = "multi_thread")]
async fn tokens_copies_life_cycles_and_refusals() -> Result<()> {
    let (pair, faults) = (Pair::start().await?, Faults::default());
    let agent = serve(&pair, &[]).await?;
    // These two kill the agent, and the first counts its requests in all namespaces.
    let agent = tokens::a_token_is_homes_bound_to_its_pod_and_minted_only_when_due(&pair, agent).await?;
    let _agent = teardown::stuck_volume(&pair, agent).await?;

    let side_by_side = all([
        Box::pin(copies::only_what_pods_refer_to_is_copied_and_it_follows_home(&pair)),
        Box::pin(life_cycle::pods_start_change_lose_their_twins_and_are_deleted(&pair)),
        Box::pin(teardown::ghost_pod(&pair)),
    ]);
    faults.note("side by side", side_by_side.await);
    // Under `single`, it has the remote refuse every pod for a while.
    faults.note("refusals", placement::a_refused_pod_says_why_and_delays_no_other(&pair).await);
    faults.verdict(Ok(()))
}
