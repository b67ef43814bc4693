//! One model machine: the production guest, over a model disk, kubelet and runtime.

use std::collections::BTreeSet;

use holdfast_core::api::{Instant, Json};
use holdfast_core::guest::protocol::{Order, Rejection, Report};
use holdfast_core::guest::volumes::{Entry, Files, Step, Tree, VOLUMES};
use holdfast_core::guest::{Guest, SEAL, Sight, mounted, written};
use serde_json::{Value, json};

use crate::promises::Promise;

/// As the runtime has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Container {
    #[default]
    None,
    Running,
    /// The kubelet shows its pod as failed already.
    Stopping,
    Ended(u8),
}

#[derive(Clone, Default, Hash)]
pub struct Host {
    pub ledger: Option<String>,
    pub tree: Tree,
    /// Nothing while its process is dead.
    guest: Option<Guest>,
    /// What the last guest said, all of which was on the disk by then.
    pub said: Report,
    boots: u32,
    pub container: Container,
    pub starts: u32,
    /// Those of the disks that have been attached to it.
    pub devices: BTreeSet<String>,
    /// The guest dies after this many more steps.
    pub steps_left: Option<usize>,
    /// Whether its container outlasts every signal.
    pub hangs: bool,
    /// For how many more looks the kubelet, having restarted, shows nothing true.
    confused: u8,
    /// A fault to plant: these steps are left out.
    pub skips: Option<Skip>,
    pub broken: Option<(Promise, &'static str)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Skip {
    /// As by a kubelet that never tears down what it did not set up itself.
    TeardownAfterRestart,
    Seal,
}

impl Host {
    pub fn report(&self) -> Option<&Report> {
        self.guest.as_ref().map(Guest::report)
    }

    pub fn runs(&self) -> bool {
        matches!(self.container, Container::Running | Container::Stopping)
    }

    /// What a container finds in a volume. Nothing if that is not set up.
    pub fn files(&self, volume: &str) -> Option<Files> {
        let folder = format!("{VOLUMES}/{volume}");
        let Entry::Link(generation) = self.tree.entries.get(&format!("{folder}/..data"))? else {
            return None;
        };
        let current = format!("{folder}/{generation}");
        self.tree.entries.get(&current).filter(|_| self.tree.mounts.contains(&folder))?;
        let files = self.tree.below(&current).filter_map(|(path, entry)| {
            if let Entry::File(file) = entry { Some((path.into(), file.clone())) } else { None }
        });
        Some(files.collect())
    }

    fn has(&self, volume: &str) -> bool {
        self.tree.disks.contains(volume) || self.files(volume).is_some()
    }

    pub fn crash(&mut self) {
        (self.guest, self.steps_left) = (None, None);
    }

    /// Only the ledger is on the disk.
    pub fn reboot(&mut self) {
        self.crash();
        (self.boots, self.tree) = (self.boots + 1, Tree::default());
        self.container = if self.runs() { Container::Ended(255) } else { self.container };
    }

    /// A kubelet that has lost its record of a finished pod runs that again.
    pub fn restart_kubelet(&mut self) {
        self.confused = 2;
        if self.said.status.as_ref().is_some_and(|it| matches!(it["phase"].text(), "Succeeded" | "Failed")) {
            self.container = Container::None;
        }
    }

    pub fn obey(&mut self, order: Order) -> Option<Result<Report, Rejection>> {
        let steps = self.guest.as_mut()?.obey(order, &self.tree);
        self.settle(steps.clone().unwrap_or_default())?;
        Some(steps.map(|_| self.said.clone()))
    }

    /// Lets the supervisor, the kubelet and the guest each make a move.
    pub fn advance(&mut self, now: Instant) -> Option<()> {
        self.kubelet();
        if self.guest.is_none() {
            self.guest = Guest::recover(self.ledger.as_deref(), &self.boots.to_string()).ok();
            return self.settle(Vec::new());
        }
        let (status, idle, guest) = (self.status(), !self.runs(), self.guest.as_mut()?);
        let status = status.filter(|_| guest.wiring().is_some());
        guest.observe(now, Sight { idle: guest.needs_runtime(status.as_ref()).then_some(idle), status });
        self.settle(Vec::new())
    }

    fn settle(&mut self, mut steps: Vec<Step>) -> Option<()> {
        for _ in 0..4 {
            for step in steps {
                if self.steps_left == Some(0) {
                    self.crash();
                    return None;
                }
                self.steps_left = self.steps_left.map(|left| left - 1);
                self.carry_out(step);
                if self.runs() && mounted(&written(&self.tree)).any(|volume| !self.has(volume)) {
                    self.broken = Some((Promise::NoUnwarrantedDelete, "a running pod has lost its files"));
                }
            }
            steps = self.guest.as_mut()?.step(&self.tree);
            if steps.is_empty() {
                break;
            }
        }
        self.said = self.report()?.clone();
        if self.said.gone && (self.runs() || self.tree.has_volumes()) {
            self.broken = Some((Promise::NoEarlyRelease, "its guest says gone, and something is left"));
        } else if self.said.stop.is_some()
            && self.tree.has_volumes()
            && self.ledger.as_ref().is_some_and(|it| !it.contains(r#""result":null"#))
        {
            self.broken = Some((Promise::TeardownNeedsOnlyIdentity, "its pod is over, and a volume is left"));
        }
        Some(())
    }

    fn carry_out(&mut self, step: Step) {
        let has_restarted = self.said.sequence >> 32 > 1;
        let Tree { entries, mounts, disks } = &mut self.tree;
        let within =
            |path: &str, folder: &str| path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'));
        match step {
            Step::Unmount(_) if self.skips == Some(Skip::TeardownAfterRestart) && has_restarted => {}
            Step::Write(_, file)
                if self.skips == Some(Skip::Seal)
                    && String::from_utf8_lossy(&file.content).contains(SEAL) => {}
            Step::MountDisk(name, mount) => {
                disks.extend(self.devices.contains(&mount.device).then_some(name))
            }
            Step::UnmountDisk(name) => drop(disks.remove(&name)),
            Step::Save(ledger) => self.ledger = Some(ledger),
            Step::MakeFolder(path) => {
                let folders = path.match_indices('/').map(|(at, _)| &path[..at]).chain([&*path]);
                entries.extend(folders.map(|folder| (folder.into(), Entry::Folder)));
            }
            Step::Mount(path) => drop(mounts.insert(path)),
            Step::Unmount(path) => {
                mounts.remove(&path);
                entries.retain(|other, _| !within(other, &path));
            }
            Step::Write(path, file) => drop(entries.insert(path, Entry::File(file))),
            Step::Link(path, target) => drop(entries.insert(path, Entry::Link(target))),
            Step::Remove(path) if mounts.contains(&path) => {}
            Step::Remove(path) => entries.retain(|other, _| *other != path && !within(other, &path)),
        }
    }

    fn kubelet(&mut self) {
        let manifest = written(&self.tree);
        let (spec, is_whole) = (&manifest["spec"], mounted(&manifest).all(|volume| self.has(volume)));
        let has_expired = spec["activeDeadlineSeconds"] == 1;
        self.container = match self.container {
            same if self.confused > 0 || manifest.is_null() => same,
            Container::None if spec["containers"][0]["command"][0] == SEAL => Container::Ended(128),
            Container::None if has_expired => Container::Ended(137),
            // With its volumes torn down, only a pod that has none can run again.
            Container::None if !is_whole => Container::None,
            Container::None => {
                self.starts += 1;
                if self.starts > 1 {
                    self.broken = Some((Promise::AtMostOnce, "its kubelet has run the pod again"));
                }
                Container::Running
            }
            Container::Running if has_expired => Container::Stopping,
            Container::Stopping if !self.hangs => Container::Ended(0),
            same => same,
        };
    }

    /// What the kubelet's `/pods` gives.
    fn status(&mut self) -> Option<Value> {
        let (manifest, confused) = (written(&self.tree), self.confused);
        self.confused = confused.saturating_sub(1);
        let (phase, state) = match self.container {
            _ if confused > 1 => return None,
            _ if manifest.is_null() => return Some(Value::Null),
            _ if confused > 0 => ("Pending", json!({"waiting": {}})),
            Container::None => ("Pending", json!({"waiting": {}})),
            Container::Running | Container::Stopping => ("Running", json!({"running": {}})),
            Container::Ended(code) => {
                (if code == 0 { "Succeeded" } else { "Failed" }, json!({"terminated": {"exitCode": code}}))
            }
        };
        let (is_cut, ready) = (
            manifest["spec"]["activeDeadlineSeconds"] == 1 && self.container != Container::Running,
            phase == "Running",
        );
        let container =
            json!({"name": "c", "containerID": manifest["metadata"]["uid"], "ready": ready, "state": state});
        Some(json!({
            "phase": if is_cut { "Failed" } else { phase },
            "reason": is_cut.then_some("DeadlineExceeded"),
            "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}],
            "containerStatuses": [container],
        }))
    }
}
