//! Helm, for the commands that run it.

use std::env;
use std::ffi::OsString;

use anyhow::Result;
use holdfast_fence::tools::{HELM_4, Tools};

/// `PATH`, with Helm on it.
pub async fn path_with_helm() -> Result<OsString> {
    path_with(HELM_4).await
}

/// `PATH`, with this release of Helm first on it.
pub async fn path_with(helm: &str) -> Result<OsString> {
    let helm = Tools::new(None).await?.path(helm).await?;
    let usual = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths(helm.parent().map(Into::into).into_iter().chain(env::split_paths(&usual)))?)
}
