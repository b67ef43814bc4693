//! A kubelet assumes that it owns its machine. This gives one a machine of its own on a shared host, for the
//! local driver and for the lab's nodes.

pub mod cgroups;
pub mod host;
pub mod image;
pub mod runtime;
pub mod tools;

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};

/// Behind the fence, these are empty and private.
const HIDDEN: [&str; 3] = ["/run", "/var/log", "/var/lib"];
const NAMESPACES: [&str; 8] =
    ["--pid", "--fork", "--mount", "--uts", "--ipc", "--propagation=private", "--mount-proc", "--"];

/// The arguments for `unshare` that run `script` as the init of a machine in these cgroups. `dir` must be the
/// working directory, which the machine can reach as such wherever it is.
pub fn arguments(dir: &Path, script: &str, cgroups: &cgroups::Cgroups) -> Result<Vec<OsString>> {
    std::fs::write(dir.join("fence.sh"), include_str!("../scripts/fence.sh"))?;
    std::fs::write(dir.join("init.sh"), script)?;
    let words = NAMESPACES.into_iter().chain(["sh", "./fence.sh"]).map(Into::into);
    Ok(words.chain(cgroups.paths.iter().map(Into::into)).collect())
}

pub fn ensure_visible(path: &Path) -> Result<()> {
    let hidden = HIDDEN.iter().find(|dir| path.starts_with(dir));
    ensure!(
        hidden.is_none(),
        "a machine cannot see {}; keep it outside {}",
        path.display(),
        HIDDEN.join(", ")
    );
    Ok(())
}
