//! The flags of `--machines local`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use holdfast_core::network::IpNet;
use holdfast_fence::{ensure_visible, host};
use holdfast_runtime::machines::local::{self, Local};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "With --machines local")]
pub struct OnHost {
    /// Where the machines' disks and records are [default: /var/lib/holdfast]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Load this Docker or OCI image archive into every new machine; may be repeated
    #[arg(long, value_name = "ARCHIVE")]
    preload_image: Vec<PathBuf>,
    /// The machines' kubelet, 1.32 or later [default: the one on PATH, or else a download]
    #[arg(long, value_name = "FILE")]
    kubelet: Option<PathBuf>,
    /// The machines' addresses [default: a free /22 of 198.18.0.0/15]
    #[arg(long, value_name = "CIDR", value_parser = crate::options::range)]
    machine_range: Option<IpNet>,
    /// Let machines reach other hosts, such as registries, under this host's address
    #[arg(long)]
    machine_nat: bool,
    /// On cgroup v2, the machines' parent [default: /sys/fs/cgroup]
    #[arg(long, value_name = "DIR")]
    machine_cgroup: Option<PathBuf>,
}

fn is_recent_kubelet(file: &Path) -> bool {
    let Ok(said) = std::process::Command::new(file).arg("--version").output() else { return false };
    let said = String::from_utf8_lossy(&said.stdout);
    let minor = said.strip_prefix("Kubernetes v1.").and_then(|rest| rest.split('.').next()?.parse().ok());
    minor >= Some(32_u32)
}

/// The path under which a machine sees this file.
fn visible(file: &Path) -> Result<PathBuf> {
    let file = file.canonicalize().with_context(|| format!("cannot read {}", file.display()))?;
    ensure_visible(&file)?;
    Ok(file)
}

impl OnHost {
    /// Whether it has none but the state folder, which is harmless to any driver.
    pub fn is_unused(&self, by_a_driver: bool) -> bool {
        *self == Self { state_dir: self.state_dir.clone().filter(|_| by_a_driver), ..Self::default() }
    }

    pub async fn open(self) -> Result<Local> {
        local::possible(self.machine_cgroup.as_deref())?;
        let kubelet = match self.kubelet.or(host::system_program("kubelet").ok()) {
            Some(kubelet) => kubelet,
            None => async { holdfast_fence::tools::Tools::new(None).await?.path("kubelet").await }
                .await
                .context("cannot fetch a kubelet; pass --kubelet")?,
        };
        let (own, kubelet) = (visible(&std::env::current_exe()?)?, visible(&kubelet)?);
        let shown = kubelet.display();
        ensure!(
            is_recent_kubelet(&kubelet),
            "{shown} is not a kubelet of 1.32 or later; pass another --kubelet"
        );
        let mut programs = vec![("holdfast".into(), own), ("kubelet".into(), kubelet)];
        for (number, archive) in self.preload_image.iter().enumerate() {
            let archive = visible(archive)?;
            holdfast_fence::image::check_archive(&archive).with_context(|| {
                let archive = archive.display();
                format!("cannot use --preload-image {archive}; make it with `docker save`, uncompressed")
            })?;
            programs.push((format!("images/{number}"), archive));
        }
        let dir = std::path::absolute(self.state_dir.unwrap_or("/var/lib/holdfast".into()))?;
        let (range, nat, cgroup) = (self.machine_range, self.machine_nat, self.machine_cgroup);
        Local::open(local::Options { dir, programs, range, nat, cgroup })
    }
}
