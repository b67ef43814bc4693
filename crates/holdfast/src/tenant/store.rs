//! Where snapshots are kept.

use std::fmt;
use std::fs::{self, File};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use holdfast_core::api::is_name;
use holdfast_core::proof::Order;
use holdfast_runtime::aws::s3::Bucket;
use holdfast_runtime::tenant::snapshot;

use super::Hosted;
use crate::output::Private;

#[derive(Clone)]
enum Medium {
    Files,
    Bucket(String),
    /// In the tenant's namespace of the host.
    Claim(String),
}

/// A snapshot or, if its path is empty or ends with a slash, a folder of them.
#[derive(Clone)]
pub struct Place {
    medium: Medium,
    path: String,
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((scheme, rest)) = text.split_once("://") else {
            let is_folder = PathBuf::from(text).is_dir() && !text.ends_with('/');
            return Ok(Self {
                medium: Medium::Files,
                path: format!("{text}{}", if is_folder { "/" } else { "" }),
            });
        };
        let (name, path) = rest.split_once('/').unwrap_or((rest, ""));
        let medium = match scheme {
            "s3" if is_name(name) => Medium::Bucket(name.into()),
            "claim" if is_name(name) => Medium::Claim(name.into()),
            _ => return Err("write it like FILE, s3://BUCKET/KEY or claim://CLAIM/FILE".into()),
        };
        Ok(Self { medium, path: path.into() })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.medium {
            Medium::Files => f.write_str(&self.path),
            Medium::Bucket(name) => write!(f, "s3://{name}/{}", self.path),
            Medium::Claim(name) => write!(f, "claim://{name}/{}", self.path),
        }
    }
}

impl Place {
    pub fn is_folder(&self) -> bool {
        self.path.is_empty() || self.path.ends_with('/')
    }

    pub fn join(&self, name: &str) -> Self {
        Self { medium: self.medium.clone(), path: format!("{}{name}", self.path) }
    }

    /// Saves what `fill` writes, whole or not at all.
    pub async fn save(&self, fill: impl AsyncFnOnce(&mut File) -> Result<()>) -> Result<()> {
        match &self.medium {
            Medium::Files => {
                if let Some(mut old) = Private::predecessor(self.path.as_ref())? {
                    let is_spare = old.metadata()?.len() == 0 || snapshot::verify(&mut old).is_ok();
                    ensure!(is_spare, "{self} exists and is not a snapshot; choose another file");
                }
                let mut file = Private::new(self.path.as_ref())?;
                fill(file.draft.as_file_mut()).await?;
                file.save()
            }
            Medium::Bucket(name) => {
                let (bucket, mut file) = (Bucket::open(name).await?, tempfile::tempfile()?);
                ensure!(
                    !bucket.list(&self.path).await?.contains(&String::new()),
                    "{self} exists; choose another key"
                );
                fill(&mut file).await?;
                bucket.put(&self.path, file).await
            }
            Medium::Claim(_) => {
                bail!("only scheduled snapshots go to a claim; see `holdfast tenant create --snapshot-to`")
            }
        }
    }

    /// Of a folder.
    pub async fn names(&self) -> Result<Vec<String>> {
        match &self.medium {
            Medium::Bucket(name) => Bucket::open(name).await?.list(&self.path).await,
            _ => fs::read_dir(&self.path)?
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into()))
                .collect(),
        }
    }

    pub async fn remove(&self) -> Result<()> {
        match &self.medium {
            Medium::Bucket(name) => Bucket::open(name).await?.delete(&self.path).await,
            _ => Ok(fs::remove_file(&self.path)?),
        }
    }

    /// Gives a whole snapshot.
    pub(super) async fn open(&self, tenant: &Hosted) -> Result<File> {
        let mut file = match &self.medium {
            Medium::Claim(claim) => self.fetch(tenant, claim).await?,
            _ if self.is_folder() => bail!("it is a folder; {}", snapshot::choice(self.names().await?)),
            Medium::Files => File::open(&self.path)?,
            Medium::Bucket(name) => {
                let mut file = tempfile::tempfile()?;
                Bucket::open(name).await?.get(&self.path, &mut file).await.map(|()| file)?
            }
        };
        snapshot::verify(&mut file).map(|_| file)
    }

    async fn fetch(&self, tenant: &Hosted, claim: &str) -> Result<File> {
        let clear = async || tenant.execute(|seen| tenant.carry_out(seen, &Order::Fetched)).await;
        clear().await?;
        let take = async |stream| {
            let mut file = tempfile::tempfile()?;
            snapshot::take(stream, &mut file).await.map(|()| file)
        };
        let fetched = tenant
            .call("-fetch", |seen| tenant.prepare_fetch(seen, claim, &self.path), take)
            .await
            .context("cannot read the claim");
        clear().await.and(fetched)
    }
}
