//! A home with several remotes, an agent for each or one for all, and pods and gangs that look for room.
//!
//! Cluster 0 is home. Each other one is the remote of the virtual Node that has its name.

mod checks;
mod devices;
mod kubernetes;
mod priorities;
mod replicas;
mod room;
mod wire;

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use fastrand::Rng;
use holdfast_core::api::{Instant, Json, Key, Kind, Timestamp, marks};
use holdfast_core::model::HOME;
use serde_json::{Value, json};
use wire::Seat;

use crate::names::{NAMESPACE, at_home};
use crate::reach::Reach;
use crate::server::{Call, Op, Server};

const PLACES: [&str; 4] = [HOME, "a", "b", "c"];
const GPU: &str = "example.com/gpu";
const MODEL: &str = "example.com/model";
/// After this long a pod's work is done, if it ever is.
const RUNS_FOR: &str = "runs-for";

/// A fault planted in the agents' requests, to show that a checker finds it.
pub type Plant = fn(&mut Call);
pub const HONEST: Plant = |_| {};

#[derive(Default)]
pub struct Tally {
    pub reach: Reach,
    /// Pods that have started in the first, second and any later place of their order.
    pub started: [usize; 3],
    pub gangs_started: usize,
    pub left_waiting: usize,
    /// How often room came free that pods of different priorities could use.
    pub contests: usize,
    pub started_with_devices: usize,
    /// How often a shared agent has started one Node afresh while the others went on.
    pub rejoined: usize,
    pub started_in_pools: usize,
}

struct World {
    random: Rng,
    now: Instant,
    clusters: Vec<Server>,

    seats: Vec<Seat>,
    order: Vec<&'static str>,
    /// The most GPUs that the namespace may have on the first remote.
    limit: Option<u64>,
    /// Whether agents crash, and requests are lost or late.
    is_rough: bool,
    has_priorities: bool,
    has_devices: bool,
    /// Whether each model of GPU is a pool.
    has_pools: bool,
    /// The cluster, if any, that serves no ResourceClaims to its agent.
    unserved: Option<usize>,
    /// Whether the policy has `driftBack`.
    drifts: bool,
    /// When a user last deleted a pod, or one finished.
    last_end: Instant,
    plant: Plant,
    /// By pod UID, the cluster in which it has started, and when.
    starts: BTreeMap<String, (usize, Instant)>,
    /// The gangs that have a pod which no agent has steered, so that the scheduler had its way.
    unsteered: BTreeSet<String>,
    /// The UIDs of the pods whose binding, or the delete of whose placeholder, has landed after its sender gave up.
    late: BTreeSet<String>,
    story: Vec<String>,
    fault: Option<String>,
    last_write: Instant,
    /// Whether a pod has changed since the schedulers and kubelets last looked.
    stirred: bool,
    tally: Tally,
}

/// The error is the run's story, whose last line says what went wrong.
pub fn run(seed: u64, plant: Plant) -> Result<Tally, String> {
    let mut world = World::new(seed, plant);
    world.play();
    match world.fault {
        Some(fault) => Err(format!("{}\nseed {seed}: {fault}", world.story.join("\n"))),
        None => Ok(world.tally),
    }
}

impl World {
    fn new(seed: u64, plant: Plant) -> Self {
        let mut random = Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let places = &PLACES[..random.usize(3..=4)];
        let mut order = places.to_vec();
        match random.u8(..4) {
            0 => drop(order.remove(0)),
            1 => random.shuffle(&mut order),
            _ => {}
        }
        let (limit, is_rough) = ((random.u8(..4) == 0).then(|| random.u64(1..5)), random.bool());
        let (has_priorities, drifts) = (random.u8(..3) > 0, order[0] == HOME && random.bool());
        let has_devices = random.u8(..3) == 0;
        let unserved = (random.u8(..3) == 0).then(|| random.usize(1..places.len()));
        let (now, starts, unsteered, late, story, fault, last_write, stirred, tally) = Default::default();
        let clusters = places.iter().map(|name| Server::new(name)).collect();
        let remotes: Vec<usize> = (1..places.len()).collect();
        let seats =
            remotes.chunks(if seed.is_multiple_of(2) { 1 } else { remotes.len() }).map(Seat::new).collect();
        let mut world = Self {
            random,
            now,
            clusters,
            seats,
            order,
            limit,
            is_rough,
            has_priorities,
            has_devices,
            has_pools: !seed.is_multiple_of(3),
            unserved,
            drifts,
            last_end: now,
            plant,
            starts,
            unsteered,
            late,
            story,
            fault,
            last_write,
            stirred,
            tally,
        };
        (0..places.len()).for_each(|cluster| world.furnish(cluster));
        let (first, last) = (PLACES[1], places[places.len() - 1]);
        let mut spec =
            json!({"order": world.order, "waitForRoom": {last: format!("{}s", 4 * world.random.u8(..2))}});
        spec.set("limits", limit.map(|most| json!({first: {GPU: most}})));
        spec.set("driftBack", drifts.then_some("2s"));
        world.create(0, Kind::OffloadPolicy, &at_home("default"), json!({"spec": spec}));
        world
    }

    fn furnish(&mut self, cluster: usize) {
        for name in ["kube-system", "kube-node-lease", NAMESPACE] {
            self.create(cluster, Kind::Namespace, &Key::global(name), json!({}));
        }
        for index in 0..self.random.u8(1..=3) {
            let (gpus, model) = (self.random.u64(1..=3), self.random.u8(..2));
            let status = json!({"allocatable": {GPU: gpus.to_string(), "pods": "99"}, "conditions": [{"type": "Ready", "status": "True"}]});
            let name = format!("node-{cluster}-{index}");
            let devices = if cluster == 0 { 0 } else { self.random.u8(..3) };
            let mut node = json!({"metadata": {"labels": {MODEL: model.to_string(), devices::DEVICES: devices.to_string()}}, "status": status});
            let pool = (cluster > 0 && self.has_pools).then(|| format!("m{model}"));
            node.slot("metadata").slot("labels").set(crate::pools::POOL_LABEL, pool);
            self.create(cluster, Kind::Node, &Key::global(&*name), node);
            if cluster > 0 && self.random.u8(..3) == 0 {
                let mut neighbour = json!({"spec": spec(1)});
                neighbour.slot("spec").set("nodeName", &*name);
                self.create(cluster, Kind::Pod, &Key::new("kube-system", name), neighbour);
            }
        }
    }

    fn play(&mut self) {
        self.pass(3000);
        for step in 0..self.random.u8(2..9) {
            match self.random.u8(..12) {
                0..=3 => (0..self.random.u8(1..4)).for_each(|index| {
                    let priority = self.priority();
                    self.add_pod(&format!("pod-{step}-{index}"), priority, None)
                }),
                4..=7 => self.add_gang(&format!("gang-{step}")),
                8..=9 => self.add_replicas(&format!("set-{step}")),
                _ => self.replace_pod(step),
            }
            let pause = if self.random.bool() { 200 } else { 5000 };
            let pause = self.random.u64(..pause);
            self.pass(pause);
        }
        self.is_rough = false;
        self.settle();
        if self.fault.is_none() && (self.has_priorities || self.drifts) {
            self.free_room();
            self.settle();
        }
    }

    fn settle(&mut self) {
        // A gang that waits asks again now and then, so only its answers must rest.
        for _ in 0..40 {
            self.pass(5000);
            if self.fault.is_some()
                || (self.now.0 > self.last_write.0 + 15_000 && checks::is_settled(self).is_ok())
            {
                return;
            }
        }
        self.fault = Some(checks::is_settled(self).err().unwrap_or("the writes at home never stop".into()));
    }

    fn add_gang(&mut self, name: &str) {
        let (size, runs_for) =
            (self.random.usize(2..=4), self.random.bool().then(|| self.random.u64(8000..15_000)));
        let priority = self.priority();
        for index in 0..size {
            // Later pods sort first.
            self.add_pod(&format!("{name}-{}", size - index), priority, Some((name, size, runs_for)));
            let pause = self.random.u64(..100);
            self.pass(pause);
        }
    }

    fn priority(&mut self) -> i32 {
        if self.has_priorities { self.random.i32(-1..=2) } else { 0 }
    }

    fn add_pod(&mut self, name: &str, priority: i32, gang: Option<(&str, usize, Option<u64>)>) {
        let mut pod = json!({"spec": spec(if gang.is_none() && self.random.u8(..4) == 0 { 2 } else { 1 })});
        if let Some((gang, size, runs_for)) = gang {
            let labels = json!({marks::GANG: gang, marks::GANG_SIZE: size.to_string(), RUNS_FOR: runs_for.unwrap_or(u64::MAX).to_string()});
            pod.slot("metadata").set("labels", labels);
        } else if self.random.u8(..4) == 0 {
            pod.slot("spec").slot("nodeSelector").set(MODEL, "1");
        }
        pod.slot("spec")
            .set("restartPolicy", if gang.is_some() || self.random.bool() { "Never" } else { "Always" });
        // The pods of a gang are alike.
        if self.has_devices && gang.map_or_else(|| self.random.bool(), |(_, size, _)| size == 2) {
            pod.slot("spec")
                .set("resourceClaims", json!([{"name": "device", "resourceClaimTemplateName": "one"}]));
        }
        pod.slot("spec").set("priority", priority);
        pod.slot("spec").set("preemptionPolicy", self.random.bool().then_some("Never"));
        self.submit(name, pod);
    }

    /// Deletes a pod. One of a gang gets a successor, as from a controller.
    fn replace_pod(&mut self, step: u8) {
        let Some((key, old)) = self.random.choice(self.clusters[0].copied(Kind::Pod)) else { return };
        self.delete_pod(&key);
        let labels = &old["metadata"]["labels"];
        if labels[marks::GANG].is_string() && crate::objects::is_live(&old) {
            let mut pod = json!({"metadata": {"labels": labels}, "spec": spec(1)});
            pod.slot("spec").set("restartPolicy", "Never");
            pod.slot("spec").set("resourceClaims", old["spec"]["resourceClaims"].clone());
            pod.slot("spec").set("priority", old["spec"]["priority"].clone());
            self.submit(&format!("{}-again-{step}", labels[marks::GANG].text()), pod);
        }
    }

    fn delete_pod(&mut self, key: &Key) {
        self.note(format!("a user deletes {}", key.name));
        self.last_end = self.now;
        self.call(0, Kind::Pod, key, &Op::Delete(json!({})));
    }

    /// Creates a pod at home, by way of the webhook of each agent that is up.
    fn submit(&mut self, name: &str, mut pod: Value) {
        for agent in self
            .seats
            .iter()
            .flat_map(|seat| &seat.agent)
            .flat_map(|agent| agent.nodes())
            .filter(|node| node.is_ready())
        {
            let answer = agent.admit(&json!({"request": {"namespace": NAMESPACE, "object": pod}}));
            let patch = STANDARD.decode(answer["response"]["patch"].text()).unwrap_or_default();
            let patch: json_patch::Patch = serde_json::from_slice(&patch).unwrap_or_default();
            json_patch::patch(&mut pod, &patch).expect("the webhook's patch applies");
        }
        if pod["spec"]["schedulingGates"].is_null() {
            self.unsteered.extend(pod["metadata"]["labels"][marks::GANG].as_str().map(Into::into));
        }
        let (gpus, priority) = (kubernetes::gpus(&pod), priorities::of(&pod));
        self.note(format!("a user creates {name} with {gpus} GPUs and priority {priority}"));
        self.create(0, Kind::Pod, &at_home(name), pod);
        self.make_claim(&at_home(name));
    }

    fn time(&self) -> Timestamp {
        Timestamp(1_800_000_000_000i64.saturating_add_unsigned(self.now.0))
    }

    fn note(&mut self, line: String) {
        self.story.push(format!("{:>8.3}s  {line}", self.now.0 as f64 / 1000.0));
    }

    fn call(&mut self, cluster: usize, kind: Kind, key: &Key, op: &Op) {
        let time = self.time();
        let _ = self.clusters[cluster].serve(kind, key, op, time);
        self.publish(cluster);
    }

    fn create(&mut self, cluster: usize, kind: Kind, key: &Key, object: Value) {
        self.call(cluster, kind, key, &Op::Create(object));
    }
}

fn spec(gpus: u64) -> Value {
    json!({"containers": [{"name": "main", "image": "image", "resources": {"requests": {GPU: gpus.to_string()}}}]})
}

type Verdict = Result<(), String>;

fn require(holds: bool, fault: impl FnOnce() -> String) -> Verdict {
    holds.then_some(()).ok_or_else(fault)
}
