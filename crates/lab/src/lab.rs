//! The owner of everything.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use tokio::sync::OnceCell;

use crate::cluster::Cluster;
use crate::lan::Network;
use crate::process::Process;
use crate::site::Site;
use crate::spec::ClusterSpec;
use crate::task::lock;

/// Each cluster's number picks its address ranges, and those run out here.
const MAX_CLUSTERS: usize = 50;

/// A temporary directory with clusters and other processes. Dropping the lab removes them all, and so
/// does the death of this process by any signal. Handles that outlive it only return errors.
pub struct Lab {
    site: Arc<Site>,
    network: OnceCell<Arc<Network>>,
    names: Mutex<Vec<String>>,
    clusters: Mutex<Vec<Cluster>>,
}

impl Lab {
    /// An empty lab.
    pub fn new() -> Result<Self> {
        let site = Arc::new(Site::open()?);
        Ok(Self { site, network: OnceCell::new(), names: Mutex::default(), clusters: Mutex::default() })
    }

    /// The lab's directory, which callers may put files in.
    pub fn dir(&self) -> &Path {
        &self.site.dir
    }

    /// Starts a cluster and waits until it can run pods. Join several calls to start them at once.
    pub async fn cluster(&self, spec: impl Into<ClusterSpec>) -> Result<Cluster> {
        let spec = spec.into();
        let name = spec.name.clone();
        let number = self.claim(&name)?;
        let network = if spec.networked {
            let create = || async { Network::create(self.site.clone()).await.map(Arc::new) };
            Some(self.network.get_or_try_init(create).await?.clone())
        } else {
            None
        };
        // Boxed to keep callers' futures small.
        let cluster = Box::pin(Cluster::create(self.site.clone(), network, number, spec)).await;
        let cluster = cluster.with_context(|| format!("starting cluster {name}"))?;
        lock(&self.clusters).push(cluster.clone());
        Ok(cluster)
    }

    /// Runs a program with no input and its output in a log of its own. Names may repeat.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        self.site.spawn(&format!("{name}.{}", self.site.serial()), command)
    }

    /// A loopback port that neither another lab nor an outgoing connection takes while this lab lives.
    pub fn free_port(&self) -> Result<u16> {
        self.site.port()
    }

    fn claim(&self, name: &str) -> Result<u8> {
        let plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let label = plain && (1..=40).contains(&name.len()) && name.trim_matches('-') == name;
        ensure!(label, "a cluster's name must be a DNS label of at most 40 characters, not {name:?}");
        let mut names = lock(&self.names);
        ensure!(!names.iter().any(|taken| taken == name), "this lab already has a cluster named {name}");
        ensure!(names.len() < MAX_CLUSTERS, "a lab holds at most {MAX_CLUSTERS} clusters");
        names.push(name.into());
        Ok(names.len() as u8)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.site.close();
    }
}
