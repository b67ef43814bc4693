//! Follows the kubelet's log, for its Events.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

/// Of a log that grows faster, only the end is read.
const MOST: u64 = 256 << 10;

pub struct Tail {
    path: PathBuf,
    read: u64,
}

impl Tail {
    /// What an earlier guest has seen is not told again.
    pub fn of(path: PathBuf) -> Self {
        Self { read: path.metadata().map_or(0, |about| about.len()), path }
    }

    /// The kubelet writes each entry at one stroke.
    pub fn news(&mut self) -> std::io::Result<String> {
        let (mut file, mut bytes) = (File::open(&self.path)?, Vec::new());
        let length = file.metadata()?.len();
        let from = file.seek(SeekFrom::Start(self.read.clamp(length.saturating_sub(MOST), length)))?;
        self.read = from + file.take(length - from).read_to_end(&mut bytes)? as u64;
        Ok(String::from_utf8_lossy(&bytes).into())
    }
}
