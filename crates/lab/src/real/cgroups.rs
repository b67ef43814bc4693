//! A node's cgroups. They hang under the caller's, so the caller's limits cover the node and its pods.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::site::Site;
use crate::wait::eventually;

const ROOT: &str = "/sys/fs/cgroup";

fn is_v2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// The directory in each hierarchy under which nodes go.
pub(super) fn parents() -> Result<Vec<PathBuf>> {
    let mounts = fs::read_to_string("/proc/self/mountinfo")?;
    let own = fs::read_to_string("/proc/self/cgroup")?;
    let mut parents: Vec<_> = own.lines().filter_map(|line| locate(line, &mounts)).collect();
    ensure!(!parents.is_empty(), "real nodes need cgroups under {ROOT}");
    if is_v2() {
        if let Some(chosen) = std::env::var_os("HOLDFAST_LAB_CGROUP") {
            parents = vec![chosen.into()];
        }
        let offered = fs::read_to_string(parents[0].join("cgroup.subtree_control")).unwrap_or_default();
        ensure!(
            ["cpu", "memory", "pids"].iter().all(|name| offered.split_whitespace().any(|has| has == *name)),
            "real nodes need a cgroup that hands down the cpu, memory and pids controllers, and {} does not; \
             name one in HOLDFAST_LAB_CGROUP, such as {ROOT}",
            parents[0].display(),
        );
    }
    for parent in &parents {
        let writable = fs::File::options().write(true).open(parent.join("cgroup.procs"));
        writable.with_context(|| format!("real nodes need to write to {}", parent.display()))?;
    }
    Ok(parents)
}

/// Finds the directory that a line of /proc/self/cgroup stands for, if its hierarchy is mounted.
fn locate(line: &str, mountinfo: &str) -> Option<PathBuf> {
    let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
    mountinfo.lines().find_map(|mount| {
        let (place, source) = mount.split_once(" - ")?;
        let mut place = place.split(' ').skip(3);
        let (root, point) = (place.next()?, place.next()?);
        let (kind, options) = (source.split(' ').next()?, source.split(' ').nth(2)?);
        let fits = match controllers.split(',').next()? {
            "" => kind == "cgroup2",
            controller => kind == "cgroup" && options.split(',').any(|option| option == controller),
        };
        let below = Path::new(path).strip_prefix(root).ok()?;
        (fits && point.starts_with(ROOT)).then(|| Path::new(point).join(below))
    })
}

pub(super) struct Cgroups {
    pub paths: Vec<PathBuf>,
}

impl Cgroups {
    /// Picks the paths and has the janitor remember them.
    pub fn plan(site: &Site, node: &str) -> Result<Self> {
        let lab = site.dir.file_name().context("the lab's directory has no name")?.to_string_lossy();
        let paths: Vec<_> = parents()?.iter().map(|parent| parent.join(format!("{lab}-{node}"))).collect();
        paths.iter().try_for_each(|path| site.adopt_cgroup(path))?;
        Ok(Self { paths })
    }

    pub fn create(&self) -> Result<()> {
        for path in &self.paths {
            fs::create_dir(path).with_context(|| format!("creating {}", path.display()))?;
            // A new v1 cpuset is empty, and accepts no process until it is filled.
            for file in ["cpuset.cpus", "cpuset.mems"] {
                if !is_v2() && path.join(file).exists() {
                    fs::write(path.join(file), fs::read(path.join("..").join(file))?)?;
                }
            }
        }
        Ok(())
    }

    /// On v2, moves `pid` to the leaf that the node's init makes, so that controllers can be handed down.
    pub fn vacate(&self, pid: u32) -> Result<()> {
        if is_v2() {
            fs::write(self.paths[0].join("init/cgroup.procs"), pid.to_string())?;
        }
        Ok(())
    }

    /// Removes them, which succeeds only once every process of the node has died.
    pub async fn remove(&self) -> Result<()> {
        eventually(Duration::from_secs(60), "the node's cgroups to empty", || async {
            self.paths.iter().filter(|path| path.exists()).try_for_each(|path| remove_tree(path))
        })
        .await
    }
}

fn remove_tree(path: &Path) -> Result<()> {
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        }
    }
    fs::remove_dir(path).with_context(|| format!("removing {}", path.display()))
}
