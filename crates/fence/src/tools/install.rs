//! Filling the cache. A program is built up in a staging directory under a lock and then renamed into
//! place, so whatever is in the cache is whole.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::command::output;
use super::{ETCD, HELM_3, HELM_4, KUBERNETES, Sources};
use crate::host::{go_arch, search, system_program};
use crate::image::sha256;

const ETCD_RELEASE: &str = "v3.5.21";
const DNS_RELEASE: &str = "1.12.1";

const HELM_URL: &str = "https://get.helm.sh";
const TRAEFIK_RELEASE: &str = "v3.5.3";
const TRAEFIK_URL: &str = "https://github.com/traefik/traefik/releases/download";
const DNS_URL: &str = "https://github.com/coredns/coredns/releases/download";

pub(super) async fn cached(sources: &Sources, version: &str, program: &str) -> Result<PathBuf> {
    let dir = sources.cache.join(version);
    let target = dir.join(program);
    if target.exists() {
        return Ok(target);
    }
    fs::create_dir_all(&dir).with_context(|| format!("creating {}", dir.display()))?;
    let lock = acquire(&dir.join(".lock")).await?;
    if target.exists() {
        return Ok(target);
    }
    let install = Install { sources, version, staging: dir.join(".staging"), dir, lock };
    let start = Instant::now();
    install.run(program).await.with_context(|| format!("installing {program} for Kubernetes {version}"))?;
    eprintln!("lab: installed into {} in {:.0?}", install.dir.display(), start.elapsed());
    Ok(target)
}

async fn acquire(path: &Path) -> Result<File> {
    let file = File::options().create(true).truncate(false).read(true).write(true).open(path)?;
    let mut told = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(fs::TryLockError::Error(error)) => return Err(error.into()),
            Err(fs::TryLockError::WouldBlock) if !std::mem::replace(&mut told, true) => {
                eprintln!("lab: waiting for another install to finish");
            }
            Err(fs::TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

struct Install<'a> {
    sources: &'a Sources,
    version: &'a str,
    dir: PathBuf,
    staging: PathBuf,
    lock: File,
}

/// Also runs when the install is cancelled, as by Ctrl-C.
impl Drop for Install<'_> {
    fn drop(&mut self) {
        // An installer that has only just been killed may still add a file.
        for _ in 0..20 {
            if fs::remove_dir_all(&self.staging).is_ok() || !self.staging.exists() {
                break;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Install<'_> {
    async fn run(&self, program: &str) -> Result<()> {
        // A killed install may have left one.
        let _ = fs::remove_dir_all(&self.staging);
        fs::create_dir(&self.staging)?;
        if let Some(micromamba) = search(&self.sources.path, "micromamba").first() {
            match self.conda(micromamba, program).await {
                Ok(()) => return Ok(()),
                Err(error) => eprintln!("lab: {error:#}\nlab: trying the official release instead"),
            }
        }
        ensure!(cfg!(target_os = "linux"), "official releases are for Linux only; install micromamba");
        match program {
            "etcd" | "etcdctl" => self.etcd_release().await,
            "coredns" => self.dns_release(program).await,
            HELM_3 | HELM_4 => self.helm_release(program).await,
            "traefik" => self.traefik_release(program).await,
            _ => self.kubernetes_release(program).await,
        }
    }

    async fn conda(&self, micromamba: &Path, program: &str) -> Result<()> {
        let (programs, packages): (&[&str], _) = match program {
            "etcd" | "etcdctl" => (&ETCD, vec!["etcd>=3.4".to_owned()]),
            "coredns" => (&["coredns"], vec!["coredns>=1.8.4".to_owned()]),
            HELM_3 | HELM_4 => (&[program], vec![format!("kubernetes-helm={}", helm_version(program))]),
            "traefik" => (&["traefik"], vec!["traefik>=3".to_owned()]),
            _ => {
                (&KUBERNETES, ["server", "client"].map(|p| format!("kubernetes-{p}={}", self.version)).into())
            }
        };
        eprintln!("lab: installing {} from conda-forge (once)", packages.join(" "));
        let prefix = self.staging.join("env");
        let mut command = Command::new(micromamba);
        command.args(["create", "--yes", "--quiet", "-c", "conda-forge", "--override-channels"]);
        command
            .arg("--root-prefix")
            .arg(self.staging.join("root"))
            .arg("--prefix")
            .arg(&prefix)
            .args(packages);
        self.execute(command).await?;
        // These are Go programs, which need nothing else from the environment.
        for name in programs {
            let file = prefix.join("bin").join(Path::new(name).file_name().unwrap_or_default());
            if file.exists() {
                self.publish(&file, name)?;
            }
        }
        ensure!(self.dir.join(program).exists(), "conda-forge's package has no {program}");
        Ok(())
    }

    async fn kubernetes_release(&self, program: &str) -> Result<()> {
        let url =
            format!("{}/v{}/bin/linux/{}/{program}", self.sources.kubernetes_url, self.version, go_arch());
        self.publish(&self.download_checked(&url).await?, program)
    }

    async fn etcd_release(&self) -> Result<()> {
        let release = format!("{}/{ETCD_RELEASE}", self.sources.etcd_url);
        let name = format!("etcd-{ETCD_RELEASE}-linux-{}", go_arch());
        self.unpack(self.download_listed(&release, &format!("{name}.tar.gz"), "SHA256SUMS").await?).await?;
        ETCD.iter().try_for_each(|program| self.publish(&self.staging.join(&name).join(program), program))
    }

    async fn dns_release(&self, program: &str) -> Result<()> {
        let url = format!("{DNS_URL}/v{DNS_RELEASE}/coredns_{DNS_RELEASE}_linux_{}.tgz", go_arch());
        self.unpack(self.download_checked(&url).await?).await?;
        self.publish(&self.staging.join(program), program)
    }

    async fn helm_release(&self, program: &str) -> Result<()> {
        let platform = format!("linux-{}", go_arch());
        let url = format!("{HELM_URL}/helm-v{}-{platform}.tar.gz", helm_version(program));
        self.unpack(self.download_checked(&url).await?).await?;
        self.publish(&self.staging.join(platform).join("helm"), program)
    }

    async fn traefik_release(&self, program: &str) -> Result<()> {
        let (release, name) =
            (format!("{TRAEFIK_URL}/{TRAEFIK_RELEASE}"), format!("traefik_{TRAEFIK_RELEASE}"));
        let archive = format!("{name}_linux_{}.tar.gz", go_arch());
        self.unpack(self.download_listed(&release, &archive, &format!("{name}_checksums.txt")).await?)
            .await?;
        self.publish(&self.staging.join(program), program)
    }

    async fn download_listed(&self, release: &str, archive: &str, list: &str) -> Result<PathBuf> {
        let sums = self.execute(curl(&format!("{release}/{list}"))?).await?;
        let published = sums.lines().find(|line| line.ends_with(archive)).and_then(|l| l.split(' ').next());
        let published = published.with_context(|| format!("{list} does not list {archive}"))?;
        self.download(&format!("{release}/{archive}"), published).await
    }

    async fn download_checked(&self, url: &str) -> Result<PathBuf> {
        let published = self.execute(curl(&format!("{url}.sha256"))?).await?;
        self.download(url, published.split_whitespace().next().unwrap_or_default()).await
    }

    async fn unpack(&self, archive: PathBuf) -> Result<()> {
        let mut tar = Command::new(system_program("tar")?);
        tar.arg("--no-same-owner").arg("-xzf").arg(archive).arg("-C").arg(&self.staging);
        self.execute(tar).await.map(drop)
    }

    async fn download(&self, url: &str, published: &str) -> Result<PathBuf> {
        eprintln!("lab: downloading {url} (once)");
        let file = self.staging.join("download");
        let mut command = curl(url)?;
        command.arg("--output").arg(&file);
        self.execute(command).await?;
        let actual = sha256(&tokio::fs::read(&file).await?);
        ensure!(actual == published, "{url} has checksum {actual}, but {published} was published");
        Ok(file)
    }

    async fn execute(&self, mut command: Command) -> Result<String> {
        // The child shares the lock, so if we are killed, nobody else starts while it still writes.
        command.stdin(self.lock.try_clone()?);
        let mut work = std::pin::pin!(output(command, Duration::from_secs(30 * 60)));
        let start = Instant::now();
        loop {
            match tokio::time::timeout(Duration::from_secs(10), &mut work).await {
                Ok(result) => return result,
                Err(_) => eprintln!("lab: still fetching ({} s)", start.elapsed().as_secs()),
            }
        }
    }

    fn publish(&self, file: &Path, program: &str) -> Result<()> {
        let file = file.canonicalize().with_context(|| format!("looking for {program}"))?;
        fs::set_permissions(&file, fs::Permissions::from_mode(0o755))?;
        File::open(&file)?.sync_all()?;
        let target = self.dir.join(program);
        target.parent().map(fs::create_dir_all).transpose()?;
        Ok(fs::rename(file, target)?)
    }
}

fn helm_version(program: &str) -> &str {
    program.trim_start_matches("helm-").trim_end_matches("/helm")
}

/// curl knows the user's proxies and trusted certificates, which a built-in client would have to learn.
fn curl(url: &str) -> Result<Command> {
    let mut command = Command::new(system_program("curl")?);
    command.args(["--fail", "--silent", "--show-error", "--location", "--proto-redir", "=https"]);
    command.args(["--retry", "2", "--connect-timeout", "20", "--url", url]);
    Ok(command)
}
