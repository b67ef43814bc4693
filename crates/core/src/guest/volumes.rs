//! The volume manager. It remembers nothing: each plan follows from what is on the disk and in the mount table,
//! so whatever a crash has left can be completed or torn down.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// On a tmpfs, so no Secret reaches the disk. Every path of a [`Tree`] or a [`Step`] is below it.
pub const ROOT: &str = "/run/holdfast/pod";
pub const VOLUMES: &str = "volumes";
/// The link to the present generation of a volume's files, named as a kubelet names it.
const DATA: &str = "..data";

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct File {
    #[serde(serialize_with = "encode", deserialize_with = "decode")]
    pub content: Vec<u8>,
    pub mode: u32,
    pub user: u32,
    pub group: u32,
}

fn encode<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&STANDARD.encode(bytes))
}

fn decode<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    STANDARD.decode(String::deserialize(from)?).map_err(serde::de::Error::custom)
}

impl File {
    pub fn private(content: impl Into<Vec<u8>>) -> Self {
        Self { content: content.into(), mode: 0o600, user: 0, group: 0 }
    }
}

/// By path within their volume.
pub type Files = BTreeMap<String, File>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Entry {
    Folder,
    File(File),
    Link(String),
}

/// What was found below [`ROOT`].
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Tree {
    pub entries: BTreeMap<String, Entry>,
    pub mounts: BTreeSet<String>,
    /// The mount points below [`super::disks::ROOT`].
    pub disks: BTreeSet<String>,
}

/// Of a disk.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mount {
    pub device: String,
    /// The pod's `fsGroup`.
    pub group: Option<u32>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Step {
    /// Stores the ledger, so that it survives a power cut.
    Save(String),
    /// With the folders above it.
    MakeFolder(String),
    /// An empty tmpfs.
    Mount(String),
    Unmount(String),
    /// These two replace at one stroke, by way of a neighbour whose name starts with two dots.
    Write(String, File),
    Link(String, String),
    /// With all that is below it.
    Remove(String),
    /// Formats it if it is blank. It may fail, as while the device is still to appear.
    MountDisk(String, Mount),
    /// Flushes it first.
    UnmountDisk(String),
}

impl Tree {
    /// The entries below a folder, by their paths within it.
    pub fn below(&self, folder: &str) -> impl Iterator<Item = (&str, &Entry)> + use<'_> {
        let prefix = format!("{folder}/");
        let from = self.entries.range(prefix.clone()..);
        from.map_while(move |(path, entry)| Some((path.strip_prefix(&prefix)?, entry)))
    }

    fn children(&self, folder: &str) -> impl Iterator<Item = &str> {
        self.below(folder).map(|(path, _)| path).filter(|path| !path.contains('/'))
    }

    fn target(&self, link: &str) -> Option<&str> {
        if let Entry::Link(target) = self.entries.get(link)? { Some(target) } else { None }
    }

    pub fn has_volumes(&self) -> bool {
        !self.mounts.is_empty() || !self.disks.is_empty() || self.below(VOLUMES).next().is_some()
    }
}

/// Whether these can be written as they are, and stay inside their volume.
pub fn is_sound(name: &str, files: &Files) -> bool {
    let plain = |part: &str| !matches!(part, "" | "." | "..") && part.len() <= 255 && !part.contains('\0');
    let fits = |path: &String| {
        let mut folders = path.match_indices('/').map(|(at, _)| &path[..at]);
        path.split('/').all(plain)
            && !path.starts_with("..")
            && path.len() <= 3000
            && !folders.any(|folder| files.contains_key(folder))
    };
    plain(name) && !name.contains('/') && files.keys().all(fits)
}

/// The steps that give a volume these files. A reader sees all of the old ones or all of the new.
pub fn set_up(tree: &Tree, name: &str, files: &Files) -> Vec<Step> {
    let (folder, mut steps, empty) = (format!("{VOLUMES}/{name}"), Vec::new(), Tree::default());
    let at = |name: &str| format!("{folder}/{name}");
    let tree = if tree.mounts.contains(&folder) {
        tree
    } else {
        steps.extend([Step::MakeFolder(folder.clone()), Step::Mount(folder.clone())]);
        &empty
    };
    let present = tree.target(&at(DATA));
    let holds_them = |generation: &&str| {
        let found = tree.below(&at(generation)).filter_map(|(path, entry)| match entry {
            Entry::File(file) => Some((path.to_owned(), file.clone())),
            _ => None,
        });
        found.collect::<Files>() == *files
    };
    let generation = present.filter(holds_them).map(String::from).unwrap_or_else(|| {
        let number = present.and_then(|name| name.trim_start_matches('.').parse::<u64>().ok()).unwrap_or(0);
        let next = format!("..{}", number.wrapping_add(1));
        // An earlier attempt may have left part of it.
        steps.extend([Step::Remove(at(&next)), Step::MakeFolder(at(&next))]);
        for (path, file) in files {
            steps.extend(
                path.rsplit_once('/').map(|(inner, _)| Step::MakeFolder(at(&format!("{next}/{inner}")))),
            );
            steps.push(Step::Write(at(&format!("{next}/{path}")), file.clone()));
        }
        steps.push(Step::Link(at(DATA), next.clone()));
        next
    });
    let tops: BTreeSet<&str> = files.keys().filter_map(|path| path.split('/').next()).collect();
    for top in tops.iter().filter(|top| tree.target(&at(top)).is_none()) {
        steps.push(Step::Link(at(top), format!("{DATA}/{top}")));
    }
    let stale =
        tree.children(&folder).filter(|name| !tops.contains(name) && *name != DATA && *name != generation);
    steps.extend(stale.map(|name| Step::Remove(at(name))));
    steps
}

/// The steps that leave nothing of any volume. They need no word of what was set up.
pub fn tear_down(tree: &Tree) -> Vec<Step> {
    let mounts = tree.mounts.iter().rev().cloned().map(Step::Unmount);
    mounts.chain(tree.children(VOLUMES).map(|name| Step::Remove(format!("{VOLUMES}/{name}")))).collect()
}
