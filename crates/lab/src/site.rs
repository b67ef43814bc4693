//! What a lab holds on the machine: a directory, processes, ports and namespaces.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};

use crate::janitor::Janitor;
use crate::netns::Netns;
use crate::ports::{self, Reservation};
use crate::process::Process;
use crate::task::{Task, lock};

pub(crate) struct Site {
    pub dir: PathBuf,
    pub logs: PathBuf,
    serial: AtomicU32,
    /// `None` once closed, so that handles which outlive the lab keep nothing alive.
    held: Mutex<Option<Held>>,
}

struct Held {
    janitor: Janitor,
    children: Vec<Weak<Mutex<Child>>>,
    ports: Vec<Reservation>,
    namespaces: Vec<Arc<File>>,
    tasks: Vec<Task>,
}

impl Site {
    pub fn open() -> Result<Self> {
        let private = |prefix| {
            let mode = fs::Permissions::from_mode(0o700);
            tempfile::Builder::new().prefix(prefix).permissions(mode).tempdir()
        };
        let temp = private("holdfast-lab-").context("creating the lab's directory")?;
        let dir = temp.path().canonicalize()?;
        let logs = if std::env::var("HOLDFAST_LAB_KEEP_LOGS").is_ok_and(|keep| !matches!(&*keep, "" | "0")) {
            let logs = private("holdfast-logs-")?.keep().canonicalize()?;
            eprintln!("lab: logs are kept in {}", logs.display());
            logs
        } else {
            dir.join("logs")
        };
        fs::create_dir_all(&logs)?;
        let janitor = Janitor::start(&dir)?;
        let _ = temp.keep();
        let held = Held { janitor, children: vec![], ports: vec![], namespaces: vec![], tasks: vec![] };
        Ok(Self { dir, logs, serial: AtomicU32::new(1), held: Mutex::new(Some(held)) })
    }

    fn with<T>(&self, action: impl FnOnce(&mut Held) -> Result<T>) -> Result<T> {
        action(lock(&self.held).as_mut().context("the lab has been dropped")?)
    }

    /// A number for naming files, unique in this lab.
    pub fn serial(&self) -> u32 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    /// Starts a child that appends its output to `NAME.log`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        self.with(|held| {
            let path = self.logs.join(format!("{name}.log"));
            let log = File::options().create(true).append(true).open(&path)?;
            command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
            let child = command.process_group(held.janitor.group()).spawn();
            let child = child.with_context(|| format!("starting {:?}", command.get_program()))?;
            let child = Arc::new(Mutex::new(child));
            held.children.retain(|child| child.strong_count() > 0);
            held.children.push(Arc::downgrade(&child));
            Ok(Process::new(name, child, path))
        })
    }

    /// Makes a command that the caller runs itself die with the lab.
    pub fn enlist(&self, command: &mut Command) -> Result<()> {
        self.with(|held| {
            command.process_group(held.janitor.group());
            Ok(())
        })
    }

    pub fn port(&self) -> Result<u16> {
        let reservation = ports::reserve()?;
        let port = reservation.port;
        self.with(|held| {
            held.ports.push(reservation);
            Ok(port)
        })
    }

    pub fn netns(&self) -> Result<Netns> {
        let (netns, owner) = Netns::create()?;
        self.with(|held| {
            held.namespaces.push(owner);
            Ok(netns)
        })
    }

    /// Runs `work` until the lab closes.
    pub fn background(&self, work: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        self.with(|held| {
            held.tasks.push(Task::spawn(work));
            Ok(())
        })
    }

    /// Keeps `value` alive until the lab closes.
    pub fn keep(&self, value: impl Send + 'static) -> Result<()> {
        self.background(async move {
            let _value = value;
            std::future::pending().await
        })
    }

    pub fn adopt_cgroup(&self, path: &Path) -> Result<()> {
        self.with(|held| held.janitor.adopt_cgroup(path))
    }

    pub fn close(&self) {
        let Some(held) = lock(&self.held).take() else { return };
        drop(held.tasks);
        let children: Vec<_> = held.children.iter().filter_map(Weak::upgrade).collect();
        // Errors only mean that a child has already gone.
        for child in &children {
            let _ = lock(child).kill();
        }
        for child in &children {
            let _ = lock(child).wait();
        }
        if let Err(error) = held.janitor.sweep() {
            eprintln!("lab: cleaning up {}: {error:#}", self.dir.display());
        }
    }
}
