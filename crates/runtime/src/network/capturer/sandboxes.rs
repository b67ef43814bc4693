//! Finds the network namespaces of pods, by the names that every kubelet gives their cgroups.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone, PartialEq, Eq)]
pub struct Sandbox {
    pub namespace: PathBuf,
    inode: u64,
}

impl Sandbox {
    fn of(pid: u32) -> Option<Self> {
        let namespace = PathBuf::from(format!("/proc/{pid}/ns/net"));
        Some(Self { inode: fs::metadata(&namespace).ok()?.ino(), namespace })
    }

    /// A kubelet may give a pod a new one.
    pub fn stands(&self) -> bool {
        fs::metadata(&self.namespace).is_ok_and(|now| now.ino() == self.inode)
    }
}

/// By UID, for those of these pods that have one. It is that of the pod's oldest process, since a later one may have made its own.
pub fn find(pods: &BTreeSet<Arc<str>>) -> BTreeMap<Arc<str>, Sandbox> {
    let (node, mut found) = (Sandbox::of(1).map(|node| node.inode), BTreeSet::new());
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    for pid in processes.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok()) {
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        // The systemd driver spells a UID with underscores.
        let cgroups = read("cgroup").replace('_', "-");
        // A pod may name cgroups below its own as it likes, so the first counts.
        let named = pods.iter().filter_map(|uid| Some((cgroups.find(&format!("pod{uid}"))?, uid))).min();
        let is_first = |at: &usize| !cgroups[..*at].rsplit('\n').next().is_some_and(names_a_pod);
        if let Some((_, uid)) = named.filter(|(at, _)| is_first(at))
            && let Some(started) = started(&read("stat"))
        {
            found.insert((std::cmp::Reverse((started, pid)), uid));
        }
    }
    let oldest_last =
        found.into_iter().filter_map(|(process, uid)| Some((uid.clone(), Sandbox::of(process.0.1)?)));
    // A runtime's own helpers are in the pod's cgroup too.
    oldest_last.filter(|(_, sandbox)| node.is_some_and(|node| node != sandbox.inode)).collect()
}

fn names_a_pod(path: &str) -> bool {
    let is_uid = |text: &str| text.bytes().take(8).filter(u8::is_ascii_hexdigit).count() == 8;
    path.split("pod").skip(1).any(is_uid)
}

/// The 22nd field. The second is a name, which may hold anything.
fn started(stat: &str) -> Option<u64> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()
}
