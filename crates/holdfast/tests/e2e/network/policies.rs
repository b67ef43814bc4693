//! Generated NetworkPolicies, tried between every two of some local and offloaded pods.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use holdfast_lab::eventually;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::probe::*;
use super::rig::*;
use super::specification::{Labels, Namespace, Pod, Policy, allows};
use crate::kit::*;

const CASES: usize = 12;
/// The last is not offloaded.
static NAMESPACES: [Namespace; 3] = [
    Namespace {
        name: "red",
        labels: &[("kubernetes.io/metadata.name", "red"), ("team", "a"), ("live", "yes")],
    },
    Namespace { name: "blue", labels: &[("kubernetes.io/metadata.name", "blue"), ("team", "b")] },
    Namespace { name: "green", labels: &[("kubernetes.io/metadata.name", "green"), ("team", "a")] },
];
/// Each pod's name, namespace, node and labels, and the number of its named ports.
const PODS: [(&str, usize, &str, Labels, u16); 6] = [
    ("red-home", 0, FIRST, &[("role", "web"), ("safe", "yes")], 80),
    ("red-twin", 0, NODE, &[("role", "web")], 81),
    ("red-other-twin", 0, NODE, &[("role", "db"), ("safe", "yes")], 80),
    ("blue-home", 1, SECOND, &[("role", "db")], 81),
    ("blue-twin", 1, NODE, &[("role", "job"), ("safe", "no")], 80),
    ("green-home", 2, FIRST, &[("role", "web")], 81),
];

/// From one pod to another, by their places in [`PODS`].
struct Way {
    from: usize,
    to: usize,
    /// The target's Service, and its name as a member of a headless one. At home, that gives its podIP.
    addresses: [IpAddr; 2],
}

pub async fn follow_the_specification(rig: &Rig) -> Result<()> {
    let (probes, pods) = start(rig).await?;
    let mut ways = vec![];
    for (from, caller) in probes.iter().enumerate() {
        let targets = probes.iter().enumerate().filter(|(to, _)| *to != from);
        let found = targets.map(async |(to, target)| {
            let addresses = [caller.way_to(target).await?, caller.find(&target.member_name(), target).await?];
            anyhow::Ok(Way { from, to, addresses })
        });
        ways.extend(try_join_all(found).await?);
    }

    let (mut rng, mut counts) = (seeded()?, [0, 0]);
    for case in 0..=CASES {
        // The last case has none, which must open everything again.
        let count = if case < CASES { rng.usize(2..=5) } else { 0 };
        let policies: Vec<_> = (0..count).map(|_| Policy::random(&mut rng, &pods)).collect();
        apply(rig, &policies).await?;
        let mut table = vec![];
        for (way, port) in ways.iter().flat_map(|way| PORTS.map(|port| (way, port))) {
            let (from, to) = (&probes[way.from], &probes[way.to]);
            let verdict = |blocks| allows(&policies, &pods[way.from], &pods[way.to], port, blocks);
            // Between two twins, an ipBlock is about the remote's addresses.
            if !(from.is_twin() && to.is_twin()) || verdict(Some(true)) == verdict(Some(false)) {
                table.push(Try { from, to, ip: way.addresses[rng.usize(..2)], port, allowed: verdict(None) });
                counts[usize::from(verdict(None))] += 1;
            }
        }
        let shown: Vec<_> =
            policies.iter().map(|policy| format!("{}: {}", policy.namespace, policy.spec())).collect();
        until_all_hold(&table).await.with_context(|| format!("case {case}:\n{}\n", shown.join("\n")))?;
    }
    println!("the policies refused {} connections and allowed {}", counts[0], counts[1]);
    ensure!(counts[0] > 0);
    Ok(())
}

async fn start(rig: &Rig) -> Result<(Vec<Probe>, Vec<Pod>)> {
    let labelled =
        |labels: Labels| json!({"metadata": {"labels": labels.iter().copied().collect::<Value>()}});
    let spaces = tokio::try_join!(
        rig.offloaded("red", "both"),
        rig.offloaded("blue", "both"),
        Space::new(&rig.pair, "green")
    )?;
    let spaces = <[_; 3]>::from(spaces);
    for (space, namespace) in spaces.iter().zip(&NAMESPACES) {
        rig.pair.home.api().patch(&namespace_path(&space.name), &labelled(namespace.labels)).await?;
        space.create("services", &members()).await?;
    }
    let started = PODS.map(async |(name, at, node, labels, named)| {
        let ports = json!([{"name": "web", "containerPort": named}, {"name": "game", "containerPort": named, "protocol": "UDP"}]);
        let extra = json!({"metadata": {"labels": {"probe": "yes"}}, "spec": {"containers": [{"ports": ports}]}});
        let probe = Probe::start(rig, &spaces[at], name, node, merged(extra, labelled(labels))).await?;
        let pod = Pod { namespace: &NAMESPACES[at], labels, named, ip: probe.ip };
        anyhow::Ok((probe, pod))
    });
    Ok(try_join_all(started).await?.into_iter().unzip())
}

async fn apply(rig: &Rig, policies: &[Policy]) -> Result<()> {
    let home = &rig.pair.home;
    for namespace in &NAMESPACES {
        home.api().delete(&path_in(namespace.name, "networkpolicies")).await?;
    }
    for (index, policy) in policies.iter().enumerate() {
        let object = object(&format!("policy-{index}"), policy.spec());
        home.api().create(&path_in(policy.namespace, "networkpolicies"), &object).await?;
    }
    home.enforce_policies().await
}

struct Try<'a> {
    from: &'a Probe,
    to: &'a Probe,
    ip: IpAddr,
    port: Port,
    allowed: bool,
}

impl Try<'_> {
    fn show(&self) -> String {
        format!("{} to {} at {} {:?}", self.from.name, self.to.name, self.ip, self.port)
    }
}

/// The first rounds are short, since a policy that has not arrived yet makes a call hang. A slow machine needs longer.
async fn until_all_hold(table: &[Try<'_>]) -> Result<()> {
    let mut patience = Duration::from_secs(1);
    eventually(PATIENCE, "the specification's answers", || {
        patience = PROMPTLY.min(patience * 2);
        try_all(table, patience)
    })
    .await
}

/// What must be refused starts first and gets longer than the slowest answer took, so load cannot pass for a refusal.
async fn try_all(table: &[Try<'_>], patience: Duration) -> Result<()> {
    let mut refused = JoinSet::new();
    for one in table.iter().filter(|one| !one.allowed) {
        let (from, ip, port, shown) = (one.from.inside.clone(), one.ip, one.port, one.show());
        refused
            .spawn(async move { greet(&from, ip, port).await.ok().map(|_| format!("{shown} got through")) });
    }
    let allowed = table.iter().filter(|one| one.allowed).map(async |one| {
        match tokio::time::timeout(patience, greet(&one.from.inside, one.ip, one.port)).await {
            Ok(Ok(greeting)) if greeting.server == one.to.name => None,
            Ok(Ok(greeting)) => Some(format!("{} gave {greeting:?}", one.show())),
            Ok(Err(error)) => Some(format!("{} gave {error:#}", one.show())),
            Err(_) => Some(format!("{} gave nothing within {patience:?}", one.show())),
        }
    });
    let mut wrong: Vec<_> = join_all(allowed).await.into_iter().flatten().collect();
    tokio::time::sleep(Duration::from_millis(400)).await;
    wrong.extend(std::iter::from_fn(|| refused.try_join_next()).flatten().flatten());
    let first = &wrong[..wrong.len().min(8)];
    ensure!(wrong.is_empty(), "{} of {} are wrong: {first:#?}", wrong.len(), table.len());
    Ok(())
}
