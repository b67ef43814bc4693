//! Container images of one layer, as Docker archives, so that no registry is needed.

use std::io;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

pub fn sha256(data: &[u8]) -> String {
    Sha256::digest(data).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A tar archive whose entries belong to root.
pub struct Layer(Builder<Vec<u8>>);

impl Default for Layer {
    fn default() -> Self {
        Self(Builder::new(Vec::new()))
    }
}

impl Layer {
    pub fn folder(&mut self, path: &str, mode: u32) -> io::Result<()> {
        self.0.append_data(&mut header(EntryType::Directory, mode, 0), path, io::empty())
    }

    pub fn file(&mut self, path: &str, mode: u32, data: &[u8]) -> io::Result<()> {
        self.0.append_data(&mut header(EntryType::Regular, mode, data.len()), path, data)
    }

    pub fn link(&mut self, path: &str, target: &str) -> io::Result<()> {
        self.0.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)
    }

    /// Writes the image that has these names, and by default runs `entrypoint` followed by `command`.
    pub fn write_image(
        self,
        path: &Path,
        names: &[&str],
        entrypoint: &[&str],
        command: &[&str],
    ) -> Result<()> {
        let layer = self.0.into_inner()?;
        let config = json!({
            "architecture": crate::host::go_arch(),
            "os": "linux",
            "config": {"Env": ["PATH=/bin"], "Entrypoint": entrypoint, "Cmd": command},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&layer))]},
        });
        let manifest = json!([{"Config": "config.json", "RepoTags": names, "Layers": ["layer.tar"]}]);
        let mut archive = Self::default();
        archive.file("manifest.json", 0o644, manifest.to_string().as_bytes())?;
        archive.file("config.json", 0o644, config.to_string().as_bytes())?;
        archive.file("layer.tar", 0o644, &layer)?;
        Ok(std::fs::write(path, archive.0.into_inner()?)?)
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// `Ok` if this looks like a Docker or OCI archive.
pub fn check_archive(path: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(std::fs::File::open(path)?);
    let mut names =
        archive.entries_with_seek()?.map_while(|entry| Some(entry.ok()?.path().ok()?.into_owned()));
    anyhow::ensure!(
        names.any(|name| name.ends_with("manifest.json") || name.ends_with("index.json")),
        "it is not an image archive"
    );
    Ok(())
}
