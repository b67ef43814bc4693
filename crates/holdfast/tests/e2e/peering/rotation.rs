//! `peer --rotate`, with an agent that reads its credential from the file `edge.yaml`.

use anyhow::Result;
use holdfast_core::api::Json;
use holdfast_core::naming::installed::ANCHOR;
use holdfast_lab::{Route, User};
use serde_json::Value;

use crate::kit::*;

/// `theirs` is the command of the remote's owner.
pub async fn waits_for_the_agent(desk: &Desk, faults: &Faults, theirs: &str) -> Result<()> {
    let (remote, file) = (&desk.pair.remote, |name: &str| desk.pair.lab.dir().join(name));
    let anchors = async || -> Result<usize> {
        let secrets = remote.api().list("/api/v1/secrets?labelSelector=holdfast.dev%2Fpeering").await?;
        Ok(secrets.iter().filter(|secret| name(secret).starts_with(ANCHOR)).count())
    };
    let first: Value = serde_saphyr::from_str(&std::fs::read_to_string(file("edge.yaml"))?)?;
    let first = remote.api_for(&User::token(first["users"][0]["user"]["token"].text()), Route::Direct)?;

    let both = format!("peer virtual --remote-kubeconfig $REMOTE --remote-server {}", remote.addr());
    let unheard = desk.attempt(&format!("{both} --credential-only --rotate --timeout 1s")).await?;
    faults.unless(
        unheard.refuses("still valid").is_ok() && anchors().await? == 2,
        "a credential in use was revoked",
    );
    desk.run(&format!("{theirs} --credential-only --rotate --credential new.yaml")).await?;
    faults.unless(
        anchors().await? == 3,
        "the remote's half revoked a credential before home could have another",
    );

    desk.run("peer virtual --half home --credential-only --credential new.yaml").await?;
    std::fs::rename(file("new.yaml"), file("edge.yaml"))?;
    desk.run(&format!("{theirs} --credential-only")).await?;
    assert_eq!(anchors().await?, 1);
    until_void(&first).await?;

    let urgent = desk
        .attempt(&format!("{theirs} --credential-only --rotate --revoke-now --credential new.yaml"))
        .await?;
    faults.unless(urgent.code == 0 && anchors().await? == 1, "a leaked credential cannot be revoked at once");
    if urgent.code == 0 {
        desk.run("peer virtual --half home --credential-only --credential new.yaml").await?;
        std::fs::rename(file("new.yaml"), file("edge.yaml"))?;
    }
    Ok(())
}
