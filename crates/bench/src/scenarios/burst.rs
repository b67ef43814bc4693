//! The peering as installed: one pod, many pods at once, the agent at rest, and a restart among them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use holdfast_lab::AuditEntry;
use tokio::time::sleep;

use super::{NAMESPACES, PODS, single};
use crate::figures::Figures;
use crate::load::{Burst, Load};
use crate::plot::Plot;
use crate::rig::installed::processes;
use crate::rig::{Rig, is_heartbeat, is_work, purpose_of};
use crate::usage::millis;
use crate::{Setup, usage};

const PURPOSES: [&str; 7] =
    ["records", "tokens", "token Secrets", "twins", "statuses", "for the namespace", "refused"];
const REST_SECONDS: usize = 30;
/// The bursts in a row that `growth` has.
const GROWTH: usize = 10;
/// By its name, this namespace would be listed last.
const QUIET: &str = "vacant";

/// On an etcd as old as the lab's, the API server cannot estimate the size of objects, and charges most lists the
/// greatest number of seats. This has it count objects, as Kubernetes did until 1.33.
const COUNTING: &str = "--feature-gates=SizeBasedListCostEstimate=false";

pub async fn run(setup: &Setup, figures: &mut Figures) -> Result<()> {
    let rig = Rig::start(setup).await?;
    let load = rig.floor();
    let floor_single = single::time(setup, &load, &load.used_namespace(QUIET).await?).await?;
    let floor = Profile::of(&rig, &load, &teams(setup, &load, 1).await?, 1, setup.scaled(PODS)).await?;
    drop((load, rig));

    let peering = Peering::start(setup, None).await?;
    single::run(setup, figures, (&peering.rig, &peering.load), &peering.quiet, floor_single).await?;
    let burst = measure(setup, figures, &peering, &floor, 1).await?;
    let plot = figures.plot.get_or_insert(Plot::new("A burst, in each run", "seconds", "pods Running"));
    plot.line("floor", &floor.burst.curve());
    plot.line("offloaded", &burst.curve());
    Ok(())
}

pub async fn grow(setup: &Setup, figures: &mut Figures) -> Result<()> {
    let rig = Rig::start(setup).await?;
    let load = rig.floor();
    let teams = teams(setup, &load, GROWTH).await?;
    let floor = Profile::of(&rig, &load, &teams, GROWTH, setup.scaled(PODS) * GROWTH).await?;
    drop((load, rig));

    measure(setup, figures, &Peering::start(setup, Some(COUNTING)).await?, &floor, GROWTH).await.map(drop)
}

async fn teams(setup: &Setup, load: &Load, bursts: usize) -> Result<Vec<String>> {
    load.namespaces("team", setup.scaled(NAMESPACES) * bursts).await
}

struct Peering {
    load: Load,
    rig: Rig,
    /// A namespace whose only pod is gone, and one that has a pod and no part in a burst.
    idle: String,
    quiet: String,
}

impl Peering {
    async fn start(setup: &Setup, flag: Option<&str>) -> Result<Self> {
        let rig = Rig::installed(setup, flag).await?;
        let load = rig.offloaded();
        let idle = load.used_namespace("idle").await?;
        load.remove(&idle, "first-in-idle").await?;
        Ok(Self { quiet: load.used_namespace(QUIET).await?, idle, load, rig })
    }
}

/// So many bursts in a row, a rest and a restart.
async fn measure(
    setup: &Setup,
    figures: &mut Figures,
    peering: &Peering,
    floor: &Profile,
    bursts: usize,
) -> Result<Burst> {
    let Peering { rig, load, idle, quiet } = peering;
    let (agent, pods) = (rig.leader().await?, setup.scaled(PODS) * bursts);
    let per_pod = |total: f64| total / pods as f64;
    let teams = teams(setup, load, bursts).await?;
    let (mark, remote_mark, cpu) = (rig.mark(), rig.remote.audit().mark(), usage::cpu(agent)?);
    let Profile { burst, cpu: all_cpu } = Profile::of(rig, load, &teams, bursts, pods).await?;
    rig.settle().await?;
    let (requests, cpu) = (rig.requests(mark)?, usage::cpu(agent)? - cpu);
    let share = |test: fn(&AuditEntry) -> bool| per_pod(requests.iter().filter(|r| test(r)).count() as f64);

    figures.beside_floor("Burst", burst.seconds(), floor.burst.seconds(), "s");
    figures.add("Burst: half of the pods run after", burst.median(), "s");
    figures.add("Agent's CPU per pod", per_pod(millis(cpu)), "ms");
    figures.add("Agent's peak memory", usage::peak_megabytes(agent)?, "MB");
    figures.add("Of that, its mapped program", usage::program_megabytes(agent)?, "MB");
    for (cluster, part) in [(&rig.home, "gateway"), (&rig.remote, "relay"), (&rig.remote, "keeper")] {
        let first = processes(cluster, part).await?.into_iter().next();
        figures.add(
            format!("A {part}'s peak memory"),
            first.map_or(Ok(f64::NAN), usage::peak_megabytes)?,
            "MB",
        );
    }
    figures.add("Writes per pod, Events aside", share(is_work), "");
    for purpose in PURPOSES {
        let writes = requests.iter().filter(|request| is_work(request) && purpose_of(request) == purpose);
        figures.add(format!("Of those, {purpose}"), per_pod(writes.count() as f64), "");
    }
    figures.add("Events per pod", share(|request| request.is_write() && request.resource == "events"), "");
    figures.add(
        "Reads per pod, the standby's too",
        share(|request| !request.is_write() && !is_heartbeat(request)),
        "",
    );

    let others = rig.remote.audit().since(remote_mark)?;
    let by =
        |account: &str| others.iter().filter(|it| it.user.ends_with(account)).cloned().collect::<Vec<_>>();
    let (relays, keeper) = (by(":relay"), by(":keeper"));
    figures.add("The keeper's requests per pod", per_pod(keeper.len() as f64), "");
    figures.add("Both relays' requests per pod", per_pod(relays.len() as f64), "");

    let (cpu, rest) = (usage::cpu(agent)?, Duration::from_secs(setup.scaled(REST_SECONDS) as u64));
    sleep(rest).await;
    figures.add("CPU at rest", 100.0 * (usage::cpu(agent)? - cpu).div_duration_f64(rest), "% of a core");
    figures.count("Open sockets", usage::sockets(agent)?);

    let mark = rig.mark();
    let (agent, seconds) = rig.restart_leader(load, quiet).await?;
    rig.settle().await?;
    let requests = rig.requests(mark)?;
    // The new pod's creates bear no name of its own in the log. Outside namespaces, the webhook gets a new certificate.
    let is_others = |namespace: &str| !namespace.is_empty() && !namespace.starts_with(quiet);
    let stray = |request: &&AuditEntry| is_work(request) && is_others(&request.namespace);
    figures.add("Restart, until a new pod runs", seconds, "s");
    figures.count("Restart, writes for other pods", requests.iter().filter(stray).count());
    figures.add("Restart, peak memory", usage::peak_megabytes(agent)?, "MB");
    figures.count("Agent's watches in a namespace with only pods", watches(&requests, &teams[0]));
    figures.count("Agent's watches in an idle namespace", watches(&requests, idle));
    figures.count("A relay's watches in each namespace", watches(&relays, &teams[0]));
    figures.count("The keeper's watches in each namespace", watches(&keeper, &teams[0]));

    let floor_cpu = per_pod(floor.cpu.iter().map(|(_, cpu)| cpu).sum());
    figures.add("CPU per pod of the floor, all processes", floor_cpu, "ms");
    for (name, cpu) in all_cpu {
        figures.add(format!("CPU per offloaded pod: {name}"), per_pod(cpu), "ms");
    }
    Ok(burst)
}

/// How many different watches these requests open in the remote namespace of a home one.
fn watches(requests: &[AuditEntry], namespace: &str) -> usize {
    let place = format!("{namespace}-");
    let watches = requests.iter().filter(|it| it.verb == "watch" && it.namespace.starts_with(&place));
    watches.map(|it| (&it.user, &it.resource)).collect::<BTreeSet<_>>().len()
}

/// A burst, and the milliseconds of CPU that each part of the lab spent during it.
struct Profile {
    burst: Burst,
    cpu: Vec<(String, f64)>,
}

impl Profile {
    async fn of(rig: &Rig, load: &Load, namespaces: &[String], bursts: usize, pods: usize) -> Result<Self> {
        let before = rig.cpu_of_all().await?;
        let burst = load.bursts(bursts, namespaces, pods).await?;
        let spent = rig.cpu_of_all().await?.into_iter().zip(before);
        Ok(Self {
            burst,
            cpu: spent.map(|((name, after), (_, before))| (name, millis(after - before))).collect(),
        })
    }
}
