//! The guest: keeps one pod on one machine, through a standalone kubelet.
//!
//! That kubelet can rerun a finished pod, and forgets a removed one while it still runs. So the start and
//! the result go into a ledger first, the manifest is never removed, and "gone" comes only from the runtime.

pub mod disks;
pub mod events;
mod limits;
pub mod protocol;
pub mod volumes;

use std::collections::BTreeMap;
use std::time::Duration;

use events::Event;
use protocol::{MANIFEST, Marks, Order, Rejection, Report, Stamp, Wiring, pod_of};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use volumes::{Entry, File, Step, Tree};

use crate::api::marks::CURRENT_FORMAT;
use crate::api::{Instant, Json, Phase, is_dns_label};
use crate::spec::{CONTAINER_LISTS, containers, shows_start};

pub const MANIFESTS: &str = "manifests";
pub const MANIFEST_FILE: &str = "manifests/pod.json";
/// The command of every container once the pod is over. No image has it.
pub const SEAL: &str = "/holdfast/this-pod-has-finished";
/// How long the kubelet's last word stands while it restarts.
const BLINK: Duration = Duration::from_secs(10);
/// How often a pod is held to its limits on disk use, as by a kubelet.
const WEIGHING: Duration = Duration::from_secs(10);
pub const EVICTED: &str = "Evicted";

/// All that must survive a crash or a power cut.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ledger {
    format: u64,
    /// How often a guest has started.
    epoch: u32,
    wiring: Option<Wiring>,
    claim: Option<Marks>,
    allowed: bool,
    /// The boot in which the kubelet was given the pod.
    started: Option<String>,
    /// Whether a container has been seen to start.
    ran: bool,
    stop: Option<u64>,
    cut_short: bool,
    /// The limit for which the pod is being stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    evicted: Option<String>,
    result: Option<Value>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    disks: protocol::Mounts,
}

/// What the kubelet and the runtime said just now. Nothing means that one did not answer, or was not asked.
#[derive(Clone, Default)]
pub struct Sight {
    /// The pod's status, which is null if the kubelet has no pod.
    pub status: Option<Value>,
    /// Whether the runtime runs nothing, asked after the kubelet.
    pub idle: Option<bool>,
}

#[derive(Clone, Hash)]
pub struct Guest {
    ledger: Ledger,
    saved: Ledger,
    boot: String,
    /// The parts that this process has set up or found right. All else on the disk is uncertain.
    held: BTreeMap<String, Stamp>,
    manifest: Option<Value>,
    delivered: u64,
    seen: Option<(Instant, Value)>,
    /// Since when the kubelet has had a manifest and shown no pod.
    ignored: Option<Instant>,
    /// Since when the runtime has run nothing of a pod that has ended.
    idle: Option<Instant>,
    next_weighing: Instant,
    ready: bool,
    /// Whether the disks have been tried since the last look.
    has_tried_disks: bool,
    events: Vec<Event>,
    report: Report,
}

impl Guest {
    /// `boot` differs after each boot of the machine. Its first [`Guest::step`] comes before any report.
    pub fn recover(ledger: Option<&str>, boot: &str) -> Result<Self, String> {
        let saved: Ledger = match ledger.map(serde_json::from_str::<Ledger>) {
            None => Ledger::default(),
            Some(Ok(saved)) if saved.format == CURRENT_FORMAT => saved,
            Some(_) => return Err("its ledger is damaged, or of a newer format".into()),
        };
        let epoch = saved.epoch.saturating_add(1);
        let ledger = Ledger { format: CURRENT_FORMAT, epoch, ..saved.clone() };
        let first = u64::from(epoch) << 32;
        Ok(Self {
            ledger,
            saved,
            boot: boot.into(),
            held: BTreeMap::new(),
            manifest: None,
            delivered: first,
            seen: None,
            ignored: None,
            idle: None,
            next_weighing: Instant::default(),
            ready: false,
            has_tried_disks: false,
            events: Vec::new(),
            report: Report { sequence: first, ..Report::default() },
        })
    }

    /// True once the steps that it last gave have been carried out.
    pub fn report(&self) -> &Report {
        &self.report
    }

    pub fn wiring(&self) -> Option<&Wiring> {
        self.ledger.wiring.as_ref()
    }

    /// Whether the runtime's word is needed along with this status.
    pub fn needs_runtime(&self, status: Option<&Value>) -> bool {
        let is_ending =
            self.ledger.stop.is_some() || status.is_some_and(|status| Phase::read(status).is_final());
        self.ledger.started.is_some() && self.ledger.result.is_none() && is_ending
    }

    /// Whether something is expected to change within moments.
    pub fn is_busy(&self) -> bool {
        let is_running = self.seen.as_ref().is_some_and(|(_, status)| Phase::read(status) == Phase::Running);
        let is_live = self.ledger.started.is_some() && self.ledger.result.is_none();
        (self.ledger.wiring.is_some() && !self.ready)
            || (is_live && (!is_running || self.ledger.stop.is_some()))
    }

    /// Whether [`Guest::weigh`] is due.
    pub fn needs_usage(&self, now: Instant, tree: &Tree) -> bool {
        let Ledger { ran, stop, evicted, result, .. } = &self.ledger;
        let is_running = *ran && stop.is_none() && evicted.is_none() && result.is_none();
        is_running && now >= self.next_weighing && limits::exist(&written(tree)["spec"])
    }

    /// Takes the kubelet's summary, which is null if it gave none.
    pub fn weigh(&mut self, now: Instant, tree: &Tree, summary: &Value) {
        if self.needs_usage(now, tree) {
            self.ledger.evicted = limits::breach(&written(tree)["spec"], &summary["pods"][0]);
            self.next_weighing = now + WEIGHING;
        }
    }

    /// Takes an order. The steps come before anything else.
    pub fn obey(&mut self, order: Order, tree: &Tree) -> Result<Vec<Step>, Rejection> {
        let ledger = &mut self.ledger;
        let holder = ledger.claim.as_ref().and_then(pod_of).map(String::from);
        let is_open = ledger.stop.is_none() && ledger.result.is_none();
        let mut steps = Vec::new();
        match order {
            Order::Connect(wiring) => drop(ledger.wiring.get_or_insert(wiring)),
            Order::Claim { marks } if pod_of(&marks).is_none() => return Err(Rejection::Malformed),
            Order::Claim { marks } if holder.is_none() && is_open => ledger.claim = Some(marks),
            Order::Claim { marks } if holder.as_deref() == pod_of(&marks) => {}
            Order::Allow { pod } if holder.as_ref() == Some(&pod) && is_open => ledger.allowed = true,
            Order::Deliver { pod, after, manifest, volumes }
                if holder.as_ref() == Some(&pod) && is_open && after == self.delivered =>
            {
                if !volumes.iter().all(|(name, (_, files))| volumes::is_sound(name, files)) {
                    return Err(Rejection::Malformed);
                }
                for (name, (stamp, files)) in volumes {
                    steps.extend(volumes::set_up(tree, &name, &files));
                    self.held.insert(name, stamp);
                }
                if let Some((stamp, manifest)) = manifest {
                    self.held.insert(MANIFEST.into(), stamp);
                    self.manifest = Some(manifest);
                }
                self.delivered += 1;
            }
            Order::Mount { disks, .. } if !disks.keys().all(|name| is_dns_label(name)) => {
                return Err(Rejection::Malformed);
            }
            Order::Mount { pod, disks } if holder.as_ref() == Some(&pod) && is_open => {
                ledger.disks.extend(disks)
            }
            Order::Stop { pod, grace, gated }
                if (holder.is_none() || holder == pod) && !(gated && ledger.allowed) =>
            {
                let own = written(tree)["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(1);
                ledger.stop = Some(grace.unwrap_or(own).min(ledger.stop.unwrap_or(u64::MAX)));
                ledger.cut_short |= ledger.result.is_none();
            }
            _ => return Err(Rejection::Stale),
        }
        Ok(steps)
    }

    /// Takes a warning about the pod. What the kubelet says of one that is over is our own doing.
    pub fn warn(&mut self, event: Event) {
        if self.ledger.stop.is_none() && self.ledger.result.is_none() {
            events::add(&mut self.events, event);
        }
    }

    pub fn observe(&mut self, now: Instant, sight: Sight) {
        self.has_tried_disks = false;
        let ledger = &mut self.ledger;
        self.ready = sight.status.is_some();
        // A kubelet that has just started shows every pod as new, or not at all.
        let status = sight.status.filter(|status| !ledger.ran || shows_start(status));
        match status.filter(|_| ledger.started.is_some() && ledger.result.is_none()) {
            None => drop(self.seen.take_if(|(at, _)| now - *at > BLINK)),
            Some(mut status) => {
                ledger.ran |= shows_start(&status);
                let has_ended =
                    Phase::read(&status).is_final() || (status.is_null() && ledger.stop.is_some());
                // The kubelet shows the phase first, and the containers' exit codes a moment after they have gone.
                let lags = containers(&status).any(|container| !container["state"]["running"].is_null());
                if has_ended
                    && sight.idle == Some(true)
                    && (!lags || now - *self.idle.get_or_insert(now) > BLINK)
                {
                    if let Some(why) = ledger.evicted.as_deref().filter(|_| status["phase"] == "Failed") {
                        status.set("reason", EVICTED);
                        status.set("message", why);
                    }
                    ledger.result = Some(if ledger.cut_short { as_stopped(status) } else { status });
                    return;
                }
                if Phase::read(&status).is_final() {
                    status.set("phase", if ledger.ran { "Running" } else { "Pending" });
                    status.remove("reason");
                    status.remove("message");
                }
                // A kubelet only logs a manifest that it cannot use.
                if status.is_null() && now - *self.ignored.get_or_insert(now) > 2 * BLINK {
                    let message = "the machine's kubelet does not take the pod; its log says why";
                    status = json!({"phase": "Pending", "reason": "NotAccepted", "message": message});
                }
                self.seen = Some((now, status));
            }
        }
    }

    /// What is to be done now. Carry it out, look at the tree again, and repeat until nothing is left.
    pub fn step(&mut self, tree: &Tree) -> Vec<Step> {
        let ledger = &mut self.ledger;
        let on_disk = written(tree);
        let is_lost = ledger.started.as_ref().is_some_and(|boot| *boot != self.boot);
        if ledger.result.is_none() && is_lost {
            let message = "the machine was restarted while the pod ran";
            ledger.result =
                Some(json!({"phase": "Failed", "reason": "MachineRestarted", "message": message}));
            ledger.cut_short = true;
        } else if ledger.result.is_none() && ledger.stop.is_some() && on_disk.is_null() {
            ledger.result = Some(json!({"phase": "Failed"}));
        }
        let is_complete = |manifest: &&Value| {
            mounted(manifest).all(|name| self.held.contains_key(name) || tree.disks.contains(name))
        };
        let wanted = match (&ledger.result, ledger.stop) {
            (Some(_), _) => sealed(on_disk.clone()),
            (None, _) if ledger.evicted.is_some() => stopping(on_disk.clone(), 1),
            (None, Some(grace)) => stopping(on_disk.clone(), grace),
            // What a running pod has is good enough to keep serving, though never to start on.
            (None, None) if !on_disk.is_null() => self.manifest.clone().unwrap_or(on_disk.clone()),
            (None, None) => {
                self.manifest.as_ref().filter(|_| ledger.allowed).filter(is_complete).cloned().into()
            }
        };
        if !wanted.is_null() {
            ledger.started.get_or_insert(self.boot.clone());
        }
        let mut steps = Vec::new();
        if *ledger != self.saved {
            steps.push(Step::Save(json!(ledger).to_string()));
            self.saved = ledger.clone();
        }
        if wanted != on_disk {
            steps.push(Step::Write(MANIFEST_FILE.into(), File::private(wanted.to_string())));
        }
        if ledger.result.is_some() {
            (self.held, self.manifest) = Default::default();
            steps.extend(volumes::tear_down(tree).into_iter().chain(disks::tear_down(tree)));
        } else if ledger.allowed
            && ledger.stop.is_none()
            && !std::mem::replace(&mut self.has_tried_disks, true)
        {
            steps.extend(disks::set_up(tree, &ledger.disks));
        }
        self.publish(tree, !wanted.is_null());
        steps
    }

    fn publish(&mut self, tree: &Tree, has_manifest: bool) {
        let ledger = &self.ledger;
        let report = Report {
            sequence: self.report.sequence,
            connected: ledger.wiring.is_some(),
            ready: self.ready,
            claim: ledger.claim.clone(),
            allowed: ledger.allowed,
            started: ledger.started.is_some() && (has_manifest || ledger.result.is_some()),
            stop: ledger.stop,
            cut_short: ledger.cut_short,
            gone: ledger.stop.is_some() && ledger.result.is_some() && !tree.has_volumes(),
            status: ledger.result.clone().or_else(|| {
                let (_, status) = self.seen.as_ref()?;
                Some(if status.is_null() { json!({"phase": "Pending"}) } else { status.clone() })
            }),
            delivered: self.delivered,
            held: self.held.clone(),
            disks: Some(ledger.disks.keys().cloned().collect()),
            events: self.events.clone(),
        };
        if report != self.report {
            self.report = Report { sequence: report.sequence + 1, ..report };
        }
    }
}

/// The manifest that the kubelet has, or null.
pub fn written(tree: &Tree) -> Value {
    match tree.entries.get(MANIFEST_FILE) {
        Some(Entry::File(file)) => serde_json::from_slice(&file.content).unwrap_or_default(),
        _ => Value::Null,
    }
}

pub fn volume_path(name: &str) -> String {
    format!("{}/{}/{name}", volumes::ROOT, volumes::VOLUMES)
}

/// The names of the guest's volumes that a manifest mounts.
pub fn mounted(manifest: &Value) -> impl Iterator<Item = &str> {
    let volumes = manifest["spec"]["volumes"].items().iter();
    volumes.filter(|volume| !volume["hostPath"].is_null()).map(|volume| volume["name"].text())
}

/// An expired deadline stops a pod gracefully, and keeps its logs and exit codes.
fn stopping(mut manifest: Value, grace: u64) -> Value {
    manifest.slot("spec").set("activeDeadlineSeconds", 1);
    manifest.slot("spec").set("terminationGracePeriodSeconds", grace);
    manifest
}

/// The kubelet keeps the pod for its logs, but could run nothing of it again. Nor does a Secret stay in it.
fn sealed(mut manifest: Value) -> Value {
    for list in CONTAINER_LISTS {
        for container in manifest.get_mut("spec").into_iter().flat_map(|spec| spec.items_mut(list)) {
            container.set("command", json!([SEAL]));
            container.remove("env");
        }
    }
    manifest
}

/// The phase that a kubelet gives a deleted pod, in place of our borrowed deadline.
fn as_stopped(mut status: Value) -> Value {
    let containers = status["containerStatuses"].items();
    let all_well =
        !containers.is_empty() && containers.iter().all(|c| c["state"]["terminated"]["exitCode"] == 0);
    status.set("phase", if all_well { "Succeeded" } else { "Failed" });
    status.remove("reason");
    status.remove("message");
    status
}
