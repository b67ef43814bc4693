//! A pod from its creation to its removal.

use anyhow::Result;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_runs_as_a_twin_and_is_deleted() -> Result<()> {
    let pair = Pair::start().await?;
    let _agent = pair.agent(&[])?;
    pair.namespace("shop").await?;
    let home = pair.run("shop", &pod("web")).await?;
    let twin = pair.twin_of(&home).await?;
    assert_eq!(container(&home)["containerID"], container(&twin)["containerID"]);
    pair.home.api().delete(&path_of(&home)).await?;
    until_gone(&pair.home, &path_of(&home)).await?;
    assert!(pair.twins_of(&home).await?.is_empty());
    Ok(())
}
