//! Finding the programs: on `PATH`, in the cache, or by installing them.

mod command;
mod install;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::sync::Mutex;

use crate::host::search;
pub use command::output;

/// The Kubernetes version that is installed when nothing says otherwise.
pub const DEFAULT_VERSION: &str = "1.34.3";

/// The oldest Helm that holdfast takes, and the newest that it is tested with. Plain `helm` is any on `PATH`, or else the second.
pub const HELM_3: &str = "helm-3.14.4/helm";
pub const HELM_4: &str = "helm-4.2.0/helm";

const ETCD: [&str; 2] = ["etcd", "etcdctl"];
/// Each is the only program of its release.
const OTHERS: [&str; 5] = ["coredns", "helm", HELM_3, HELM_4, "traefik"];
const KUBERNETES: [&str; 6] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "kubectl"];

/// Where programs come from.
#[derive(Clone, Debug)]
pub struct Sources {
    /// Searched like `PATH`, for the programs themselves and for micromamba.
    pub path: OsString,
    /// Holds installed programs, in one directory per Kubernetes version.
    pub cache: PathBuf,
    /// The base URL of Kubernetes' releases.
    pub kubernetes_url: String,
    /// The base URL of etcd's releases.
    pub etcd_url: String,
}

impl Sources {
    /// `PATH`, the user's cache directory and the official release sites.
    pub fn from_env() -> Result<Self> {
        let var = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let cache = var("HOLDFAST_LAB_CACHE")
            .or_else(|| Some(var("XDG_CACHE_HOME")?.join("holdfast")))
            .or_else(|| Some(std::env::home_dir()?.join(".cache/holdfast")))
            .context("there is no home directory to cache programs in; set HOLDFAST_LAB_CACHE")?;
        Ok(Self {
            path: std::env::var_os("PATH").unwrap_or_default(),
            cache: std::path::absolute(cache)?,
            kubernetes_url: "https://dl.k8s.io/release".into(),
            etcd_url: "https://github.com/etcd-io/etcd/releases/download".into(),
        })
    }
}

/// The programs of one Kubernetes version, each found or installed when first asked for.
pub struct Tools {
    version: String,
    sources: Sources,
    found: Mutex<HashMap<String, PathBuf>>,
}

impl Tools {
    /// Programs of `version`. The default is `HOLDFAST_LAB_KUBERNETES`, else the version of a
    /// kube-apiserver on `PATH`, else [`DEFAULT_VERSION`].
    pub async fn new(version: Option<&str>) -> Result<Self> {
        let sources = Sources::from_env()?;
        let mut version =
            version.map(str::to_owned).or_else(|| std::env::var("HOLDFAST_LAB_KUBERNETES").ok());
        if version.is_none()
            && let Some(program) = search(&sources.path, "kube-apiserver").first()
        {
            version = version_of(program).await;
        }
        Self::with_sources(version.as_deref().unwrap_or(DEFAULT_VERSION), sources)
    }

    /// Programs of `version` from other sources, such as a mirror.
    pub fn with_sources(version: &str, sources: Sources) -> Result<Self> {
        let version = version.trim_start_matches('v');
        let valid = version.split('.').count() == 3 && version.split('.').all(|n| n.parse::<u16>().is_ok());
        ensure!(valid, "a Kubernetes version looks like {DEFAULT_VERSION}, not {version:?}");
        Ok(Self { version: version.into(), sources, found: Mutex::default() })
    }

    /// The Kubernetes version, such as `1.34.3`.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The path of etcd, etcdctl, coredns, helm, traefik, kubectl, kubelet or a `kube-*` component.
    pub async fn path(&self, program: &str) -> Result<PathBuf> {
        ensure!(
            [&ETCD[..], &OTHERS, &KUBERNETES].concat().contains(&program),
            "the lab does not provide {program}"
        );
        let mut found = self.found.lock().await;
        if let Some(path) = found.get(program) {
            return Ok(path.clone());
        }
        let path = match self.on_path(program).await {
            Some(path) => path,
            None if program == "helm" => install::cached(&self.sources, &self.version, HELM_4).await?,
            None => install::cached(&self.sources, &self.version, program).await?,
        };
        found.insert(program.into(), path.clone());
        Ok(path)
    }

    async fn on_path(&self, program: &str) -> Option<PathBuf> {
        for path in search(&self.sources.path, program) {
            if !KUBERNETES.contains(&program) || version_of(&path).await.as_ref() == Some(&self.version) {
                return Some(path);
            }
        }
        None
    }
}

async fn version_of(program: &Path) -> Option<String> {
    let mut command = std::process::Command::new(program);
    command.stdin(std::process::Stdio::null());
    // A wrapper around kubectl may ask the user's current cluster which version to run.
    command.env("KUBECONFIG", "/dev/null");
    command.args(if program.ends_with("kubectl") { &["version", "--client"][..] } else { &["--version"] });
    let said = output(command, Duration::from_secs(30)).await.ok()?;
    let version = said.split_whitespace().find(|word| word.starts_with("v1."))?;
    Some(version[1..].split(['-', '+']).next()?.into())
}
