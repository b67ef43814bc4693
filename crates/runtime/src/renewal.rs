//! Keeps the agent's token for the remote young. The kubelet carries the new one to every replica's file.
//! The gateways' token and the keys of the pod network are kept along with it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use holdfast_core::api::{Failure, Key, Kind};
use holdfast_core::model::Token;
use holdfast_core::ops::peering::{acknowledge, receipt, store_token, token_request};

use crate::Connection;
use crate::network::upkeep::keep_up;

const INTERVAL: Duration = Duration::from_secs(30);
const TOKEN_CHECK: Duration = Duration::from_secs(1);

/// Every replica does this. The write is conditional, so one of them wins.
pub async fn keep_renewing(secret: Key, [home, remote]: [Arc<Connection>; 2]) {
    tokio::join!(
        keep_acknowledging(secret.clone(), home.clone(), remote.clone()),
        keep_young(secret, home, remote)
    );
}

async fn keep_young(secret: Key, home: Arc<Connection>, remote: Arc<Connection>) {
    let mut failures = 0u32;
    loop {
        match renew(&secret, &home, &remote).await {
            Ok(()) => failures = 0,
            Err(error) => {
                failures = failures.saturating_add(1);
                if failures.is_power_of_two() {
                    tracing::warn!(
                        "cannot renew the credential in Secret {secret}: {:?}",
                        format!("{error:#}")
                    );
                }
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// Tells `holdfast peer --rotate` which credential works from here, at once when that changes. That revokes
/// the earlier ones, so the gateways get their new token first.
async fn keep_acknowledging(secret: Key, home: Arc<Connection>, remote: Arc<Connection>) {
    let mut last: Option<(Token, Instant)> = None;
    let mut failures = 0u32;
    loop {
        let is_due =
            |token: &Token| last.as_ref().is_none_or(|(told, at)| told != token || at.elapsed() >= INTERVAL);
        if let Some(token) = remote.token().as_deref().and_then(Token::read).filter(is_due) {
            if let Err(error) = keep_up(&secret, &home, &remote).await {
                failures = failures.saturating_add(1);
                if failures.is_power_of_two() {
                    tracing::warn!("cannot look after the pod network: {:?}", format!("{error:#}"));
                }
                tokio::time::sleep(TOKEN_CHECK.saturating_mul(failures).min(INTERVAL / 3)).await;
                continue;
            }
            failures = 0;
            let write = remote.ask(&receipt(&token)).await.map(|found| acknowledge(&token, &found));
            if let Ok(Some(request)) = write {
                let _ = remote.ask(&request).await;
            }
            last = Some((token, Instant::now()));
        }
        tokio::time::sleep(TOKEN_CHECK).await;
    }
}

async fn renew(key: &Key, home: &Connection, remote: &Connection) -> Result<()> {
    let secret = home.get(Kind::Secret, key).await?;
    let token =
        Token::stored(&secret).context("its key `token` holds no service account token that expires")?;
    if !token.is_due(remote.clocks().await?.0) {
        return Ok(());
    }
    let answer = remote.ask(&token_request(&token.account, token.anchor.as_deref())).await?;
    match home.ask(&store_token(&secret, &answer)).await {
        Ok(_) => tracing::info!("renewed the credential for the remote"),
        Err(Failure::Conflict) => {}
        Err(failure) => return Err(failure.into()),
    }
    Ok(())
}
