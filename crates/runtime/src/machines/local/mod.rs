//! The local driver: a machine is a set of namespaces and cgroups on this host, and outlives its agent.
//!
//! The state folder stands in for a cloud's own records. A machine has power for as long as its init holds
//! the lock on its file `power`, so no process ID is ever stored.

mod disks;
mod network;

use std::fs;
use std::fs::File;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use holdfast_core::api::marks::CURRENT_FORMAT;
use holdfast_core::api::{Cause, Failure, short_hash};
use holdfast_core::guest::protocol::Marks;
use holdfast_core::model::fleet::catalogue::{Catalogue, Type};
use holdfast_core::model::fleet::{Launch, Machine, State};
use holdfast_core::network::IpNet;
use holdfast_fence::cgroups::Cgroups;
use holdfast_fence::image::sha256;
use holdfast_fence::{cgroups, host};
use network::Network;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Driver;
use crate::system::{replace, resolver};

const RECORD: &str = "machine.json";
/// How long the record of a terminated machine answers a repeat of its launch.
const AFTERLIFE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Options {
    pub dir: PathBuf,
    /// Each by its path in a machine's folder of programs.
    pub programs: Vec<(String, PathBuf)>,
    /// Counts only when the state folder is new.
    pub range: Option<IpNet>,
    pub nat: bool,
    pub cgroup: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Site {
    format: u64,
    id: String,
    range: String,
}

struct Host {
    options: Options,
    id: String,
    network: Network,
    cgroups: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct Local(Arc<Host>);

/// Nothing if there is no such file.
fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let damaged = || format!("{} is damaged; restore it", path.display());
    match fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        content => serde_json::from_slice(&content.with_context(damaged)?).map(Some).with_context(damaged),
    }
}

fn store(path: &Path, content: &impl Serialize) -> Result<()> {
    replace(path, &serde_json::to_vec(content)?).with_context(|| format!("cannot write {}", path.display()))
}

/// Agents of several nodes, or a leader and its standby, may share a state folder.
fn lock(dir: &Path) -> Result<File> {
    let file = File::create(dir.join("lock"))?;
    file.lock()?;
    Ok(file)
}

/// The error says what is needed.
pub fn possible(cgroup: Option<&Path>) -> Result<Vec<PathBuf>> {
    let parents = host::check(&[])
        .and_then(|()| cgroups::parents(cgroup.or(Some(Path::new(cgroups::ROOT))), "--machine-cgroup"));
    parents.map_err(|need| anyhow!("local machines need {need:#}"))
}

impl Local {
    pub fn open(options: Options) -> Result<Self> {
        let (cgroups, dir) = (possible(options.cgroup.as_deref())?, &options.dir);
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(dir.join("machines"));
        made.with_context(|| format!("cannot make {}; pass another --state-dir", dir.display()))?;
        let (_lock, file) = (lock(dir)?, dir.join("site.json"));
        if !file.exists() {
            let id = format!("local-{}", short_hash(&format!("{dir:?}{:?}", std::time::SystemTime::now())));
            let range = options.range.map_or_else(|| network::free_range(&id), Ok)?.trunc().to_string();
            Network::new(&id, &range, false)?;
            store(&file, &Site { format: CURRENT_FORMAT, id, range })?;
        }
        let Site { format, id, range } = read(&file)?.context("the state folder has vanished")?;
        ensure!(format == CURRENT_FORMAT, "{} is of a newer holdfast; use that one", dir.display());
        let is_same = options.range.is_none_or(|wanted| wanted.trunc().to_string() == range);
        ensure!(
            is_same,
            "the machines of {} are in {range}; drop --machine-range, or pass another --state-dir",
            dir.display()
        );
        let network = Network::new(&id, &range, options.nat)?;
        Ok(Self(Arc::new(Host { options, id, network, cgroups })))
    }

    /// The work goes on to its end even if the caller stops waiting.
    async fn work<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Host) -> Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let host = self.0.clone();
        let result =
            tokio::task::spawn_blocking(move || job(&host)).await.unwrap_or_else(|error| Err(error.into()));
        result.map_err(|error| {
            error.downcast().unwrap_or_else(|error| Failure::Unknown(format!("{error:#}").into()))
        })
    }
}

impl Host {
    /// An ID comes from a pod's record, which its user can edit.
    fn dir(&self, id: &str) -> Result<PathBuf> {
        let is_id = id
            .strip_prefix("m-")
            .is_some_and(|rest| rest.len() == 12 && rest.bytes().all(|byte| byte.is_ascii_hexdigit()));
        ensure!(is_id, Failure::NotFound);
        Ok(self.options.dir.join("machines").join(id))
    }

    fn find(&self, id: &str) -> Result<Option<Machine>> {
        let dir = self.dir(id)?;
        // Probed first, so that a machine which is being terminated never shows as stopped.
        let is_off = || File::open(dir.join("power")).is_ok_and(|power| power.try_lock_shared().is_ok());
        let is_off = dir.join(RECORD).exists() && is_off();
        let stop = |machine: Machine| Machine { state: machine.state.max(State::Stopped), ..machine };
        Ok(read(&dir.join(RECORD))?.map(|machine| if is_off { stop(machine) } else { machine }))
    }

    fn get(&self, id: &str) -> Result<Machine> {
        self.find(id)?.ok_or(Failure::NotFound.into())
    }

    fn records(&self) -> Result<Vec<Result<Machine>>> {
        let entries = fs::read_dir(self.options.dir.join("machines"))?.collect::<Result<Vec<_>, _>>()?;
        let ids = entries.iter().filter_map(|entry| entry.file_name().into_string().ok());
        Ok(ids.filter(|id| self.dir(id).is_ok()).filter_map(|id| self.find(&id).transpose()).collect())
    }

    /// A machine whose record is damaged is left out, and asking for it gives the error.
    fn all(&self) -> Result<Vec<Machine>> {
        Ok(self.records()?.into_iter().flatten().collect())
    }

    fn launch(&self, launch: Launch, user_data: &str) -> Result<Machine> {
        let (id, _lock) = (format!("m-{}", &sha256(launch.token.as_bytes())[..12]), lock(&self.options.dir)?);
        if let Some(machine) = self.find(&id)? {
            return Ok(machine);
        }
        // A machine whose record is damaged may hold any address.
        let mut taken = self.records()?.into_iter().collect::<Result<Vec<_>>>()?;
        taken.retain(|machine| machine.state != State::Gone);
        let full = Cause::OutOfRoom.refuses("the --machine-range is full");
        let addresses = self
            .network
            .addresses(&id, |pair| taken.iter().all(|other| other.addresses != Some(pair)))
            .ok_or(full)?;
        let dir = self.dir(&id)?;
        let _ = fs::remove_dir_all(&dir);
        fs::create_dir_all(dir.join("disk/programs/images"))?;
        for (name, program) in &self.options.programs {
            symlink(program, dir.join("disk/programs").join(name))?;
        }
        let cgroups = Cgroups::named(&self.cgroups, &format!("holdfast-{}-{id}", short_hash(&self.id)));
        fs::write(
            dir.join("cgroups"),
            cgroups.paths.iter().map(|path| format!("{}\n", path.display())).collect::<String>(),
        )?;
        fs::write(dir.join("user-data.sh"), user_data)?;
        fs::write(
            dir.join("resolv.conf"),
            resolver().and_then(|file| fs::read(file).ok()).unwrap_or_default(),
        )?;
        self.network.open()?;

        let (power, console) = (File::create(dir.join("power"))?, File::create(dir.join("console.log"))?);
        power.lock()?;
        let Launch { shape, tags, .. } = launch;
        let machine = Machine {
            kind: shape.kind,
            addresses: Some(addresses),
            tags,
            ..Machine::new(&id, State::Running)
        };
        store(&dir.join(RECORD), &machine)?;
        cgroups.create()?;
        let mut boot = Command::new(host::system_program("setsid")?);
        boot.args(["--fork", "sh", "-c", r#"exec unshare --net "$@" 9</proc/self/ns/net"#, "machine"]);
        boot.args(holdfast_fence::arguments(&dir, include_str!("../../../scripts/local.sh"), &cgroups)?);
        boot.env_clear().env("PATH", host::system_path()).envs(self.network.variables(&machine));
        boot.current_dir(&dir).stdin(power).stdout(console.try_clone()?).stderr(console).status()?;
        Ok(machine)
    }

    fn change(&self, id: &str, change: impl FnOnce(&mut Machine)) -> Result<()> {
        let (_lock, mut machine) = (lock(&self.options.dir)?, self.get(id)?);
        change(&mut machine);
        store(&self.dir(id)?.join(RECORD), &machine)
    }

    /// Takes each terminated machine a step further. It follows from the folder alone, so any agent can finish it.
    fn sweep(&self) -> Result<()> {
        for mut machine in self.all()?.into_iter().filter(|machine| machine.state >= State::Terminating) {
            let (_lock, dir) = (lock(&self.options.dir)?, self.dir(&machine.id)?);
            if machine.state == State::Gone {
                if fs::metadata(dir.join(RECORD))?.modified()?.elapsed().is_ok_and(|age| age > AFTERLIFE) {
                    fs::remove_dir_all(dir)?;
                }
                continue;
            }
            let paths = fs::read_to_string(dir.join("cgroups"))?.lines().map(PathBuf::from).collect();
            let cgroups = Cgroups { paths };
            cgroups.kill();
            if cgroups.remove().is_err() || File::open(dir.join("power"))?.try_lock_shared().is_err() {
                continue;
            }
            // The console's log stays, for a machine that never booted.
            for entry in fs::read_dir(&dir)?
                .flatten()
                .filter(|entry| entry.file_name() == "disk" || entry.file_name() == "user-data.sh")
            {
                fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()))?;
            }
            let is_over = |other: Machine| other.state == State::Gone || other.id == machine.id;
            if self.records()?.into_iter().all(|other| other.is_ok_and(is_over)) {
                self.network.close();
            }
            machine.state = State::Gone;
            store(&dir.join(RECORD), &machine)?;
        }
        Ok(())
    }
}

impl Driver for Local {
    async fn identify(&self) -> Result<String, Failure> {
        let site = self.work(|host| {
            read::<Site>(&host.options.dir.join("site.json"))?.context("the state folder is gone")
        });
        Ok(site.await?.id)
    }

    /// There is one, as large as the host.
    async fn types(&self) -> Result<Catalogue, Failure> {
        self.work(|_| {
            let kibibytes = fs::read_to_string("/proc/meminfo")?
                .split_whitespace()
                .nth(1)
                .unwrap_or("")
                .parse::<u64>()?;
            let (cpus, architecture) =
                (std::thread::available_parallelism()?.get() as u64, String::from(host::go_arch()));
            let images = vec![(architecture.clone(), String::new())];
            Ok(Catalogue {
                types: vec![Type {
                    name: "local".into(),
                    cpus,
                    memory: kibibytes >> 10,
                    architecture,
                    ..Type::default()
                }],
                images,
            })
        })
        .await
    }

    async fn list(&self, _: &Marks) -> Result<Vec<Machine>, Failure> {
        self.work(|host| {
            host.sweep()
                .unwrap_or_else(|error| tracing::warn!("cannot clear a terminated machine away: {error:#}"));
            host.all()
        })
        .await
    }

    async fn get(&self, id: &str) -> Result<Machine, Failure> {
        let id = id.to_owned();
        self.work(move |host| host.get(&id)).await
    }

    async fn launch(&self, launch: &Launch, user_data: &str) -> Result<Machine, Failure> {
        let (launch, user_data) = (launch.clone(), user_data.to_owned());
        self.work(move |host| host.launch(launch, &user_data)).await
    }

    async fn tag(&self, id: &str, tags: &Marks) -> Result<(), Failure> {
        let (id, tags) = (id.to_owned(), tags.clone());
        self.work(move |host| host.change(&id, |machine| machine.tags.extend(tags))).await
    }

    async fn terminate(&self, id: &str) -> Result<(), Failure> {
        let id = id.to_owned();
        self.work(move |host| {
            host.change(&id, |machine| machine.state = machine.state.max(State::Terminating))
        })
        .await
    }
}
