//! Small files and short commands of this host.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

const LARGEST: u64 = 1 << 20;

/// It stops at the limit, since a device or a pipe may never end.
pub fn read_small(source: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(LARGEST + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST, "it is larger than 1 MiB");
    Ok(bytes)
}

/// What a command prints, or else its complaint.
pub(crate) fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Survives a power cut, and is never seen half written.
pub(crate) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let neighbour = path.with_extension("new");
    let mut file =
        fs::File::options().create(true).write(true).truncate(true).mode(0o600).open(&neighbour)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(neighbour, path)?;
    fs::File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// The file that names this host's name servers, as a pod could reach them.
pub(crate) fn resolver() -> Option<&'static str> {
    ["/run/systemd/resolve/resolv.conf", "/etc/resolv.conf"].into_iter().find(|file| Path::new(file).exists())
}
