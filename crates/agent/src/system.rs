//! Small files and short commands of this host.

use std::io::Read;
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
