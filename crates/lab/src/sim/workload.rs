//! What a simulated pod's containers are doing.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::{EXIT_CODE, Ledger, RUN_FOR, STOP_AFTER, now};
use crate::api::{items, text};

pub(super) struct Container {
    pub id: String,
    pub image: String,
    pub restarts: u64,
    pub started_at: String,
    /// The container that this one replaced, and how that ended.
    pub previous: Option<(Box<Container>, Exit)>,
}

#[derive(Clone)]
pub(super) struct Exit {
    pub code: i64,
    pub at: String,
}

pub(super) enum State {
    Waiting,
    Running {
        run: usize,
        since: Instant,
    },
    Ended {
        exit: Exit,
        deadline_exceeded: bool,
    },
    /// The pod had a final phase before we met it, or was given one by somebody else.
    Foreign,
}

pub(super) struct Workload {
    pub state: State,
    pub start_time: String,
    pub ip: Option<Ipv4Addr>,
    /// Init and ordinary containers by name, once started.
    pub containers: HashMap<String, Container>,
    ledger: Ledger,
    admitted: Instant,
    stopping_since: Option<Instant>,
}

impl Container {
    fn new(spec: &Value, restarts: u64) -> Self {
        let id = format!("containerd://{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..));
        Self { id, image: text(&spec["image"]).into(), restarts, started_at: now(), previous: None }
    }

    fn restart(&mut self, spec: &Value, code: i64) {
        let mut old = std::mem::replace(self, Self::new(spec, self.restarts + 1));
        old.previous = None;
        self.previous = Some((Box::new(old), Exit { code, at: now() }));
    }
}

fn annotation(pod: &Value, key: &str) -> Option<u32> {
    text(&pod["metadata"]["annotations"][key]).parse().ok()
}

fn millis(pod: &Value, key: &str) -> Option<Duration> {
    annotation(pod, key).map(|millis| Duration::from_millis(millis.into()))
}

fn seconds(value: &Value) -> Option<Duration> {
    value.as_u64().map(|seconds| Duration::from_secs(seconds.min(u32::MAX.into())))
}

fn is_final(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

fn restarts_after(pod: &Value, code: i64) -> bool {
    match text(&pod["spec"]["restartPolicy"]) {
        "Never" => false,
        "OnFailure" => code != 0,
        _ => true,
    }
}

impl Workload {
    pub fn new(ledger: Ledger, pod: &Value) -> Self {
        Self {
            state: if is_final(pod) { State::Foreign } else { State::Waiting },
            start_time: pod["status"]["startTime"].as_str().map_or_else(now, str::to_owned),
            ip: None,
            containers: HashMap::new(),
            ledger,
            admitted: Instant::now(),
            stopping_since: None,
        }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.state, State::Waiting)
    }

    pub fn is_over(&self) -> bool {
        matches!(self.state, State::Ended { .. } | State::Foreign)
    }

    pub fn start(&mut self, pod: &Value, ip: Ipv4Addr) {
        for spec in items(&pod["spec"]["initContainers"]).iter().chain(items(&pod["spec"]["containers"])) {
            self.containers.insert(text(&spec["name"]).into(), Container::new(spec, 0));
        }
        self.ip = Some(ip);
        self.state = State::Running { run: self.ledger.start(pod), since: Instant::now() };
    }

    /// Closes the run in the ledger, if one is open.
    pub fn release(&self) {
        if let State::Running { run, .. } = self.state {
            self.ledger.stop(run);
        }
    }

    fn end(&mut self, code: i64, deadline_exceeded: bool) {
        self.release();
        self.state = State::Ended { exit: Exit { code, at: now() }, deadline_exceeded };
    }

    /// Restarts those long-running containers that pass `test`.
    fn restart(&mut self, pod: &Value, code: i64, test: impl Fn(&Container, &Value) -> bool) {
        let sidecars =
            items(&pod["spec"]["initContainers"]).iter().filter(|c| c["restartPolicy"] == "Always");
        for spec in sidecars.chain(items(&pod["spec"]["containers"])) {
            if let Some(container) = self.containers.get_mut(text(&spec["name"]))
                && test(container, spec)
            {
                container.restart(spec, code);
            }
        }
    }

    /// Lets everything that is due happen. Returns when the next thing is due.
    pub fn advance(&mut self, pod: &Value) -> Option<Instant> {
        if self.is_over() {
            return None;
        }
        if is_final(pod) {
            self.release();
            self.state = State::Foreign;
            return None;
        }
        let now = Instant::now();
        let due = |at: Option<Instant>| at.is_some_and(|at| at <= now);
        let deleting = !pod["metadata"]["deletionTimestamp"].is_null();
        let deadline = seconds(&pod["spec"]["activeDeadlineSeconds"]).map(|limit| self.admitted + limit);
        let State::Running { run, since } = self.state else {
            if deleting || due(deadline) {
                self.end(137, !deleting);
            }
            return None;
        };
        if !self.ledger.is_running(run) {
            // The node lost power.
            if deleting || !restarts_after(pod, 255) {
                self.end(255, false);
            } else {
                self.restart(pod, 255, |_, _| true);
                self.state = State::Running { run: self.ledger.start(pod), since: now };
            }
            return self.advance(pod);
        }

        let code = annotation(pod, EXIT_CODE).unwrap_or(0).into();
        let again = restarts_after(pod, code) && !deleting;
        // A second at least between restarts stands in for the crash-loop back-off.
        let shortest = Duration::from_secs(again.into());
        let exits = millis(pod, RUN_FOR).map(|time| since + time.max(shortest));
        // Work that is cut short ends by SIGTERM; a server exits as it was told to.
        let stopped_code = if exits.is_some() { 143 } else { code };
        let (stops, stopped_code) = if deleting {
            let asked = *self.stopping_since.get_or_insert(now);
            let grace = seconds(&pod["metadata"]["deletionGracePeriodSeconds"]).unwrap_or_default();
            let needs = millis(pod, STOP_AFTER).unwrap_or_default();
            (Some(asked + needs.min(grace)), if needs > grace { 137 } else { stopped_code })
        } else {
            self.stopping_since = None;
            self.restart(pod, 0, |container, spec| spec["image"] != *container.image);
            (None, stopped_code)
        };

        if due(exits) && again {
            self.restart(pod, code, |_, spec| spec["restartPolicy"] != "Always");
            self.state = State::Running { run, since: now };
        } else if due(exits) {
            self.end(code, false);
        } else if due(stops) {
            self.end(stopped_code, false);
        } else if due(deadline) {
            self.end(143, true);
        } else {
            return [exits, stops, deadline].into_iter().flatten().min();
        }
        self.advance(pod)
    }
}
