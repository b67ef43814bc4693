//! Reads the guest's tree, and carries out the steps that change it.

use std::fs::{DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use holdfast_core::guest::disks;
use holdfast_core::guest::volumes::{Entry, File, ROOT, Step, Tree};

use crate::system::{output_of, replace};

pub fn survey() -> Result<Tree> {
    let mut tree = Tree::default();
    let table = fs::read_to_string("/proc/self/mountinfo")?;
    let below = |root| {
        table.lines().filter_map(move |mount| mount.split(' ').nth(4)?.strip_prefix(root)?.strip_prefix('/'))
    };
    tree.mounts.extend(below(ROOT).map(String::from));
    tree.disks.extend(below(disks::ROOT).map(String::from));
    let mut folders = vec![ROOT.into()];
    while let Some(folder) = folders.pop() {
        for found in fs::read_dir::<std::path::PathBuf>(folder)? {
            let (path, about) = found.and_then(|found| Ok((found.path(), found.metadata()?)))?;
            let entry = if about.is_symlink() {
                Entry::Link(fs::read_link(&path)?.to_string_lossy().into())
            } else if about.is_file() {
                Entry::File(File {
                    content: fs::read(&path)?,
                    mode: about.mode() & 0o777,
                    user: about.uid(),
                    group: about.gid(),
                })
            } else {
                folders.extend(about.is_dir().then(|| path.clone()));
                Entry::Folder
            };
            tree.entries.insert(path.strip_prefix(ROOT)?.to_string_lossy().into(), entry);
        }
    }
    Ok(tree)
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

fn swap(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let neighbour = path.with_file_name("..new");
    let swapped =
        remove(&neighbour).and_then(|()| make(&neighbour)).and_then(|()| fs::rename(&neighbour, path));
    swapped.with_context(|| format!("cannot write {}", path.display()))
}

pub fn carry_out(step: &Step, ledger: &Path) -> Result<()> {
    let at = |path: &str| Path::new(ROOT).join(path);
    match step {
        Step::Save(content) => replace(ledger, content.as_bytes()).context("cannot save the ledger"),
        Step::MakeFolder(path) => Ok(DirBuilder::new().recursive(true).mode(0o755).create(at(path))?),
        Step::Mount(path) => {
            let tmpfs = ["-t", "tmpfs", "-o", "mode=755,nosuid,nodev", "tmpfs"];
            output_of(Command::new("mount").args(tmpfs).arg(at(path))).map(drop)
        }
        Step::Unmount(path) => output_of(Command::new("umount").arg("--lazy").arg(at(path))).map(drop),
        Step::Write(path, file) => swap(&at(path), |new| {
            fs::write(new, &file.content)?;
            chown(new, Some(file.user), Some(file.group))?;
            fs::set_permissions(new, Permissions::from_mode(file.mode))
        }),
        Step::MountDisk(name, mount) => {
            let mut script = Command::new("sh");
            script.args([
                "-c",
                include_str!("../../scripts/disk.sh"),
                "disk",
                &mount.device,
                disks::ROOT,
                name,
            ]);
            let said = script.args(mount.group.map(|group| group.to_string())).output()?;
            ensure!(
                said.status.success(),
                "cannot mount the disk of volume {name:?}: {}",
                String::from_utf8_lossy(&said.stderr)
            );
            Ok(())
        }
        Step::UnmountDisk(name) => {
            // A disk that cannot be flushed must still let its pod go.
            let _ = output_of(Command::new("sync").arg("--file-system").arg(disks::path(name)));
            output_of(Command::new("umount").arg("--lazy").arg(disks::path(name))).map(drop)
        }
        Step::Link(path, target) => swap(&at(path), |new| symlink(target, new)),
        Step::Remove(path) => remove(&at(path)).with_context(|| format!("cannot remove {path}")),
    }
}
