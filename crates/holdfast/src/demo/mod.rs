//! `holdfast demo`: two clusters, a Deployment, and a bad day for the agent.

mod network;
mod sighting;
mod stage;

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use holdfast_core::api::{Json, condition_of, marks};
use holdfast_lab::real_nodes_possible;
use sighting::Sighting;
use stage::{REPLICAS, Stage};
use tokio::time::sleep;

const KILLS: usize = 10;
/// How long the link stays cut once the agent has noticed.
const OUTAGE: Duration = Duration::from_secs(10);

const NODE: &str = "holdfast";

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    /// Leave everything up until Ctrl-C, and say how to reach it
    #[arg(long)]
    keep: bool,
    /// Simulate the remote's workers even if real containers could run here
    #[arg(long)]
    simulated: bool,
    /// Run each pod on a local machine of its own, in place of a second cluster; needs root
    #[arg(long, conflicts_with = "simulated")]
    machines: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let stop = crate::stop_signal()?;
    let mut is_done = false;
    // Whichever comes first, the stage is dropped here, and that removes everything.
    let result = tokio::select! {
        biased;
        () = stop => None,
        result = perform(&args, &mut is_done) => Some(result),
    };
    match result {
        Some(result) => result?,
        None => ensure!(is_done, "interrupted; everything is removed"),
    }
    let all = if args.machines { "The cluster and its machines" } else { "Both clusters" };
    println!("\n{all} are removed.");
    Ok(())
}

async fn perform(args: &Args, is_done: &mut bool) -> Result<()> {
    let started = Instant::now();
    let step = |number, title: &str| println!("\n[{number}/5] {:>2}s  {title}", started.elapsed().as_secs());
    let real = args.machines || choose_workers(args);

    let mut stage = if args.machines {
        real_nodes_possible()?;
        step(1, "Starting a Kubernetes cluster as local processes, and a warm pool of machines");
        Stage::with_machines().await?
    } else if real {
        step(1, "Starting two Kubernetes clusters with the same address ranges, and peering them");
        Stage::real().await?
    } else {
        step(1, "Starting two Kubernetes clusters as local processes");
        Stage::simulated().await?
    };
    say(&format!("the version of Kubernetes is {}", stage.home.tools().version()));

    let has_network = real && !args.machines;
    let play = async {
        step(2, &format!("Offload a Deployment to the virtual node \"{NODE}\""));
        stage.deploy().await?;
        let before = stage.until_pods_run().await?;
        sighting::print(&before);
        if has_network {
            network::cross(&stage.home).await?;
        }

        step(3, &format!("Killing the agent {KILLS} times with kill -9, at random moments"));
        kill_repeatedly(&mut stage).await?;

        if stage.remote.is_some() {
            step(4, "Cutting the link to the remote: every packet vanishes");
            cut_and_heal(&stage).await?;
        } else {
            step(4, "Keeping the agent down until Kubernetes has given its node up");
            stay_away(&mut stage).await?;
        }

        step(5, "Reading everything again");
        if has_network {
            network::cross(&stage.home).await?;
        }
        compare(&before, &stage.look().await?)
    };
    if let Err(error) = play.await {
        bail!("{error:#}\n--- end of the agent's log ---\n{}", stage.agent.log_tail(20));
    }
    *is_done = true;
    if args.keep { keep(&mut stage, real).await } else { Ok(()) }
}

fn say(line: &str) {
    println!("      {line}");
}

/// Whether containers will really run.
fn choose_workers(args: &Args) -> bool {
    let obstacle = if args.simulated {
        Some("you passed --simulated".into())
    } else {
        real_nodes_possible().err().map(|why| format!("{why:#}"))
    };
    match &obstacle {
        None => println!("The containers are REAL: each cluster has a kubelet and containerd."),
        Some(why) => {
            println!("The containers are SIMULATED, because {why}.");
            println!("The control planes and the agent are real, and no traffic crosses.");
        }
    }
    obstacle.is_none()
}

async fn kill_repeatedly(stage: &mut Stage) -> Result<()> {
    print!("      killed after");
    for kill in 0..KILLS {
        // Every other life is short enough to end during start-up.
        sleep(Duration::from_millis(fastrand::u64(if kill % 2 == 0 { 500..2500 } else { 10..200 }))).await;
        ensure!(stage.agent.exit_status().is_none(), "the agent ended by itself");
        print!(" {:.2}s", stage.agent_age().as_secs_f32());
        std::io::stdout().flush()?;
        stage.restart_agent()?;
    }
    println!();
    stage.until_agent_works("restarted").await?;
    say(&format!("{:.1?} after its last start, it had carried a new label to every twin", stage.agent_age()));
    Ok(())
}

async fn stay_away(stage: &mut Stage) -> Result<()> {
    stage.agent.kill();
    stage.until_given_up().await?;
    say(&format!("the Node is Unknown; waiting {OUTAGE:?}, twice this cluster's eviction delay"));
    sleep(OUTAGE).await;
    stage.restart_agent()?;
    stage.until_agent_works("returned").await?;
    stage.until_pods_run().await.map(drop)
}

async fn cut_and_heal(stage: &Stage) -> Result<()> {
    let cut = Instant::now();
    stage.connect(false).await?;
    say("waiting for the agent to notice");
    stage.until_reachable(false).await?;
    say(&format!("after {:.0?}, the Node shows {}=False", cut.elapsed(), marks::REMOTE_REACHABLE));
    let pod = stage.until_pods_held().await?;
    let held = condition_of(&pod, marks::POD_REACHABLE);
    say(&format!("each pod is {} and says: {}", pod["status"]["phase"].text(), held["message"].text()));
    say(&format!("leaving the link cut for another {OUTAGE:?}"));
    sleep(OUTAGE).await;

    let healed = Instant::now();
    stage.connect(true).await?;
    stage.until_reachable(true).await?;
    say(&format!("healed; after {:.0?}, the Node shows {}=True", healed.elapsed(), marks::REMOTE_REACHABLE));
    stage.until_agent_works("healed").await?;
    stage.until_pods_run().await.map(drop)
}

fn compare(before: &[Sighting], after: &[Sighting]) -> Result<()> {
    sighting::print(after);
    ensure!(before == after, "the pods are not as they were in step 2; this is a bug in holdfast");
    let restarts: u64 = after.iter().map(|pod| pod.restarts).sum();
    println!("\nNothing changed: the same {REPLICAS} pods, twins and containers, with {restarts} restarts.");
    Ok(())
}

/// Says how to play with the clusters, and stands in for a supervisor.
async fn keep(stage: &mut Stage, real: bool) -> Result<()> {
    let kubectl = stage.home.tools().path("kubectl").await?;
    println!("\nEverything stays up until Ctrl-C. In another terminal, as this user:\n");
    for cluster in [&stage.home].into_iter().chain(&stage.remote) {
        let (name, kubeconfig) = (cluster.name(), cluster.kubeconfig());
        println!("  {name}() {{ {kubectl:?} --kubeconfig {kubeconfig:?} \"$@\"; }}");
    }
    println!("\n  home get nodes,pods -o wide");
    println!("  home scale deployment web --replicas 5");
    if stage.remote.is_some() {
        println!("  remote get pods -A");
        println!("  remote delete pods -A -l app=web    # the agent makes them again");
    }
    println!("  kill -9 {}    # the agent; the demo starts another", stage.agent.pid());
    if real {
        println!("  home exec -it deployment/web -- sh\n");
    } else {
        println!("\nSimulated workers serve neither `kubectl logs` nor `exec`.");
    }
    loop {
        let (pid, log) = (stage.agent.pid(), stage.agent.log_path().display());
        println!("The agent is process {pid}, and logs to {log}");
        while stage.agent.exit_status().is_none() {
            sleep(Duration::from_secs(1)).await;
        }
        stage.restart_agent()?;
        sleep(Duration::from_secs(1)).await;
    }
}
