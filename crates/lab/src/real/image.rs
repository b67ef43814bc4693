//! Container images, built from the machine's own programs so that no registry is needed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use holdfast_fence::host::system_program;
use holdfast_fence::image::Layer;

/// The image that real nodes have. It sleeps by default, and is their pause image too.
pub const IMAGE: &str = "lab.test/busybox:1";
const SLEEP: &[&str] = &["sleep", "2147483647"];

/// Writes [`IMAGE`] as a Docker archive, under these names and with these programs besides, each by its name there.
pub fn write_image(path: &Path, names: &[&str], programs: &[(&str, &Path)]) -> Result<()> {
    fill(Layer::default(), programs)?.write_image(path, names, &[], SLEEP)
}

/// Writes an image whose entry point is this program.
pub fn write_program_image(path: &Path, name: &str, program: &Path) -> Result<()> {
    fill(Layer::default(), &[("program", program)])?.write_image(path, &[name], &["program"], &[])
}

/// Writes [`IMAGE`] under this name, with Debian's PostgreSQL server besides: `initdb` and `postgres`.
pub fn write_postgres_image(path: &Path, name: &str) -> Result<()> {
    let home = postgres_home()?;
    let shared = Path::new("/usr/share/postgresql").join(home.file_name().unwrap_or_default());
    let mut layer = Layer::default();
    copy(&mut layer, &shared)?;
    // The two modules that initdb loads, which it looks for beside its own folder.
    for module in ["lib/plpgsql.so", "lib/dict_snowball.so"] {
        layer.file(module, 0o755, &fs::read(home.join(module))?)?;
    }
    let (initdb, postgres) = (home.join("bin/initdb"), home.join("bin/postgres"));
    fill(layer, &[("initdb", &initdb), ("postgres", &postgres)])?.write_image(path, &[name], &[], SLEEP)
}

/// The folder of an installed PostgreSQL server, whose `bin` also holds `psql`.
pub fn postgres_home() -> Result<PathBuf> {
    let homes = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().map(|entry| entry.path());
    homes
        .filter(|home| home.join("bin/postgres").exists())
        .max()
        .context("Debian's postgresql is not installed")
}

/// Adds a file or a folder at the path that it has here, but for manuals.
fn copy(layer: &mut Layer, path: &Path) -> Result<()> {
    if path.is_file() {
        layer.file(&path.to_string_lossy()[1..], 0o755, &fs::read(path)?)?;
    } else if path.is_dir() && !path.ends_with("man") {
        fs::read_dir(path)?.try_for_each(|entry| copy(layer, &entry?.path()))?;
    }
    Ok(())
}

/// Adds busybox and these programs, with their libraries.
fn fill(mut layer: Layer, programs: &[(&str, &Path)]) -> Result<Layer> {
    let busybox = system_program("busybox")?;
    for (dir, mode) in [("bin", 0o755), ("etc", 0o755), ("tmp", 0o1777), ("var", 0o755), ("var/run", 0o755)] {
        layer.folder(dir, mode)?;
    }
    layer.file("etc/passwd", 0o644, b"root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n")?;
    let mut libraries = std::collections::BTreeSet::new();
    for (name, program) in [("busybox", &*busybox)].iter().chain(programs) {
        layer.file(&format!("bin/{name}"), 0o755, &fs::read(program)?)?;
        // For a static program, ldd fails and names no library.
        let listed = String::from_utf8(Command::new("ldd").arg(program).output()?.stdout)?;
        libraries.extend(listed.split_whitespace().filter(|word| word.starts_with('/')).map(String::from));
    }
    for library in &libraries {
        layer.file(&library[1..], 0o755, &fs::read(library)?)?;
    }
    let applets = String::from_utf8(Command::new(&busybox).arg("--list").output()?.stdout)?;
    ensure!(applets.lines().any(|applet| applet == "sleep"), "this busybox has no sleep");
    for applet in applets.lines().filter(|&applet| applet != "busybox") {
        layer.link(&format!("bin/{applet}"), "busybox")?;
    }
    Ok(layer)
}

/// Upstream's images of a control plane, made from upstream's programs, as `lab.test/PROGRAM:vVERSION`.
/// Each has all the programs and `more`, and so has `lab.test/tools:1`. The tenant chart's defaults name them too.
pub async fn write_kubernetes_image(path: &Path, tools: &crate::Tools, more: &[(&str, &Path)]) -> Result<()> {
    let (mut names, mut programs) = (
        ["lab.test/tools:1", "registry.k8s.io/etcd:3.6.5-0"].map(String::from).to_vec(),
        vec![("etcdutl", tools.path("etcdctl").await?)],
    );
    for program in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"] {
        names.extend(
            ["lab.test", "registry.k8s.io"]
                .map(|registry| format!("{registry}/{program}:v{}", tools.version())),
        );
        programs.push((program, tools.path(program).await?));
    }
    let programs: Vec<_> =
        programs.iter().map(|(name, path)| (*name, &**path)).chain(more.iter().copied()).collect();
    write_image(path, &names.iter().map(String::as_str).collect::<Vec<_>>(), &programs)
}
