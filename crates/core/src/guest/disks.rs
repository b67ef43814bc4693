//! The pod's disks. What is mounted follows from the mount table, so a crash at any step can be completed or undone.

use super::protocol::Mounts;
use super::volumes::{Step, Tree};

/// Not below the volume manager's root, whose folders are removed with all that is in them.
pub const ROOT: &str = "/run/holdfast/disks";

pub fn path(name: &str) -> String {
    format!("{ROOT}/{name}")
}

pub fn set_up(tree: &Tree, wanted: &Mounts) -> Vec<Step> {
    let missing = wanted.iter().filter(|(name, _)| !tree.disks.contains(*name));
    missing.map(|(name, mount)| Step::MountDisk(name.clone(), mount.clone())).collect()
}

/// It needs no word of what was set up.
pub fn tear_down(tree: &Tree) -> Vec<Step> {
    tree.disks.iter().rev().cloned().map(Step::UnmountDisk).collect()
}
