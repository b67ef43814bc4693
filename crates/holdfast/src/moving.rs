//! `holdfast move`, and the command that its pods run.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use holdfast_core::api::{Json, Kind, Query, annotation, marks, name_of, parse_duration, quantity};
use holdfast_core::config::flags::{self, parse_node_name};
use holdfast_core::model::HOME;
use holdfast_core::naming::installed::COMPONENT;
use holdfast_core::ops::executor::Executor;
use holdfast_core::ops::moving::{Moving, Order, Subject};
use holdfast_runtime::plans::{BRIEFLY, execute};
use holdfast_runtime::{Connection, copy, drive, questions};

use crate::clusters::{Home, list};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// `pvc/NAME`, `statefulset/NAME`, `deployment/NAME` or `namespace/NAME`
    #[arg(value_name = "KIND/NAME", value_parser = Subject::parse)]
    subject: (Subject, Option<String>),
    /// Its namespace [default: the context's]
    #[arg(long, short, value_parser = flags::namespace)]
    namespace: Option<String>,
    /// `home`, or a virtual node
    #[arg(long, value_name = "PLACE", value_parser = place, required_unless_present_any = ["abort", "release"])]
    to: Option<String>,
    /// Undo a move that has not ended, and go on with the source
    #[arg(long)]
    abort: bool,
    /// Let go of the sources that earlier moves have kept
    #[arg(long, conflicts_with_all = ["to", "abort"])]
    release: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Only print the plan
    #[arg(long)]
    dry_run: bool,
    /// The storage class at home that makes the new volumes [default: the usual one of that place]
    #[arg(long, value_name = "NAME")]
    storage_class: Option<String>,
    /// The most bytes to copy in a second, as in 50Mi [default: no limit]
    #[arg(long, value_name = "QUANTITY", value_parser = bandwidth)]
    bandwidth: Option<u64>,
    /// Start the workload where it was if the switch is not ready this long after its stop [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_downtime: Option<Duration>,
    /// Who copies the files [default: the workload's own user]
    #[arg(long, value_name = "UID[:GID]", value_parser = user)]
    run_as: Option<(u32, Option<u32>)>,
    /// The holdfast image of the copy pods [default: the agent's]
    #[arg(long)]
    image: Option<String>,
    #[command(flatten)]
    home: Home,
}

fn place(text: &str) -> Result<String, String> {
    if text == HOME { Ok(text.into()) } else { parse_node_name(text) }
}

fn bandwidth(text: &str) -> Result<u64, String> {
    let bytes = quantity::parse(text).and_then(|it| u64::try_from(it / 1000).ok());
    bytes.filter(|it| *it >= 1024).ok_or("write bytes a second, as in 50Mi, and no fewer than 1Ki".into())
}

fn user(text: &str) -> Result<(u32, Option<u32>), String> {
    let (user, group) = text.split_once(':').map_or((text, None), |(user, group)| (user, Some(group)));
    let ids = user.parse().and_then(|user| Ok((user, group.map(str::parse).transpose()?)));
    ids.map_err(|_| "write numbers, as in 999 or 999:999".into())
}

pub async fn run(args: Args) -> Result<()> {
    let (home, (subject, own)) = (args.home.open().await?, args.subject);
    ensure!(
        own.is_none() || args.namespace.is_none() || own == args.namespace,
        "two namespaces are named; leave out -n"
    );
    let order = Order {
        namespace: own.or(args.namespace).unwrap_or(home.namespace()).into(),
        subject,
        to: args.to.filter(|_| !args.abort),
        class: args.storage_class,
        image: args.image.unwrap_or_default(),
        bandwidth: args.bandwidth,
        run_as: args.run_as,
        max_downtime: args.max_downtime,
        ..Order::default()
    };
    let shown =
        if args.release { show_sources(&home, &order).await? } else { show_plan(&home, &order).await? };
    if args.dry_run {
        return Ok(());
    }
    output::confirm(args.yes || !shown)?;
    if args.release {
        return execute(&[home], BRIEFLY, |seen| order.release(seen)).await;
    }
    carry_out(&home, order.clone(), shown).await?;
    let subject = format!("{} -n {}", order.subject.spelt(&order.namespace), order.namespace);
    match order.to {
        _ if !shown => {}
        Some(to) => output::line(&format!(
            "The data is on {to}. Its source is kept until you run: holdfast move {subject} --release"
        )),
        None => output::line(&format!(
            "That move is undone. Claims that had moved before it stay where they are; `holdfast move {subject} --to PLACE` brings them back."
        )),
    }
    Ok(())
}

async fn show_sources(home: &Arc<Connection>, order: &Order) -> Result<bool> {
    let line = |volume: &serde_json::Value| {
        let is_deleted = annotation(volume, marks::RECLAIM_POLICY) == "Delete";
        let fate = if is_deleted && volume["spec"]["csi"]["driver"] == marks::PROVISIONER {
            "is deleted with its data, once its node's agent runs"
        } else if is_deleted {
            "is deleted with its data"
        } else {
            "stays, as its own reclaim policy says"
        };
        format!(
            "Volume {}, once of claim {}, {fate}.",
            name_of(volume),
            volume["spec"]["claimRef"]["name"].text()
        )
    };
    let lines: Vec<String> = execute(std::slice::from_ref(home), BRIEFLY, |seen| {
        Ok(order.sources(seen)?.into_iter().map(line).collect())
    })
    .await?;
    lines.iter().for_each(|line| output::line(line));
    if lines.is_empty() {
        output::line("No source is kept for that.");
    }
    Ok(!lines.is_empty())
}

/// Returns whether there is anything to do.
pub async fn show_plan(home: &Arc<Connection>, order: &Order) -> Result<bool> {
    let (count, under_way, groups) = execute(std::slice::from_ref(home), BRIEFLY, |seen| {
        Ok((order.claims(seen)?.len(), order.under_way(seen)?, order.survey(seen)?))
    })
    .await?;
    for record in &under_way {
        let verb = if order.to.is_some() { "Go on with" } else { "Undo" };
        let claims = Vec::from_iter(
            record.claims.iter().map(|claim| format!("{} (volume {})", claim.name, claim.source)),
        )
        .join(", ");
        output::line(&format!(
            "{verb} the move of claim {claims} to {}, which is at the stage {:?}.",
            record.to, record.stage
        ));
    }
    for (group, number) in groups.iter().zip(1..) {
        output::line(&format!("Step {number} of {}:", groups.len()));
        for (claim, (from, size)) in group.record.claims.iter().zip(&group.from) {
            let (name, to, class) = (&claim.name, &group.record.to, &claim.class);
            output::line(&format!(
                "  Copy claim {name} ({size}) from {from} to {to}, with storage class {class}."
            ));
        }
        output::line(&match &group.pods[..] {
            [] => "  Verify the copy, and switch to it.".into(),
            pods => format!("  Stop {}, copy the rest, verify it, switch, and start again.", pods.join(", ")),
        });
    }
    output::section("Take note:", &Vec::from_iter(groups.iter().flat_map(|it| it.cautions.clone())));
    let mut obstacles = Vec::from_iter(groups.iter().flat_map(|it| it.obstacles.clone()));
    obstacles.dedup();
    output::section("In the way:", &obstacles);
    // A workload may be down, so the move that is under way goes first.
    ensure!(
        obstacles.is_empty() || !under_way.is_empty(),
        "this run has changed nothing; remove what is in the way, and run it again"
    );
    let is_idle = under_way.is_empty() && groups.is_empty();
    match &order.to {
        _ if !is_idle => {}
        None => output::line("No move of that is under way."),
        Some(to) => {
            ensure!(
                count > 0,
                "that has no claim in namespace {}; check -n. Pods with no data are placed by `holdfast offload`",
                order.namespace
            );
            output::line(&format!("No claim of that has data anywhere but on {to}."));
        }
    }
    Ok(!is_idle)
}

/// Anyone could label a Deployment like an agent, but only an admin can write the binding that names its namespace.
async fn agents_image(home: &Connection) -> Result<Option<String>> {
    let bindings =
        list(home, Kind::ClusterRoleBinding, "", Query::default().label(marks::SIDE, &HOME.into())).await?;
    let Some(namespace) = bindings.iter().find_map(|it| it["subjects"][0]["namespace"].as_str()) else {
        return Ok(None);
    };
    let agents =
        list(home, Kind::Deployment, namespace, Query::default().label(COMPONENT, &"agent".into())).await?;
    Ok(agents.first().map(|it| it["spec"]["template"]["spec"]["containers"][0]["image"].text().into()))
}

pub async fn carry_out(home: &Arc<Connection>, mut order: Order, is_news: bool) -> Result<()> {
    if order.image.is_empty() && order.to.is_some() && is_news {
        order.image = agents_image(home)
            .await?
            .context("no agent is installed whose image the copy could use; pass --image")?;
    }
    order.identity = copy::new_identity()?;
    let (plan, stop) = (Executor::new(Moving::new(order.clone())), crate::stop_signal()?);
    let ended = drive(plan, std::slice::from_ref(home), None, questions().1, stop).await.end();
    let own = format!("holdfast move {} -n {}", order.subject.spelt(&order.namespace), order.namespace);
    ended.map_err(|why| anyhow!("{why}\nRun this again to go on, or return with `{own} --abort`. A workload that it has stopped waits for that."))
}

#[derive(clap::Subcommand)]
pub enum Copy {
    /// Serve the sources
    Serve,
    /// Fill the targets
    Pull {
        #[arg(long)]
        from: String,
        #[arg(long)]
        last: bool,
        #[arg(long)]
        bandwidth: Option<u64>,
    },
    /// Be rsync's remote shell
    Pipe {
        host: String,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
}

pub async fn copy(command: Copy) -> Result<()> {
    match command {
        Copy::Serve => copy::serve().await,
        Copy::Pull { from, last, bandwidth } => copy::pull(&from, last, bandwidth).await,
        Copy::Pipe { host, command } => copy::pipe(&host, &command).await,
    }
}
