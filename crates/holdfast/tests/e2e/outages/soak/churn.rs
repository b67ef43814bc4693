//! What the users do meanwhile.

use anyhow::{Context, Result};
use fastrand::Rng;
use holdfast_lab::{DeleteOptions, RUN_FOR, STOP_AFTER};
use serde_json::{Value, json};

use super::{Soak, pause};
use crate::kit::*;
use crate::outages::rig::{Rig, SHOP};
use crate::outages::workloads::{DEPLOYMENTS, HOME_NODE, STATEFUL_SETS, is_final, template};

pub const SECRET: &str = "/api/v1/namespaces/shop/secrets/settings";
pub const DB_REPLICAS: usize = 3;
/// No more run-once pods are made while this many exist.
const MOST_TASKS: usize = 12;

pub async fn set_up(rig: &Rig) -> Result<()> {
    let secret = json!({"metadata": {"name": "settings"}, "stringData": {"edition": "0"}});
    rig.home.api().create("/api/v1/namespaces/shop/secrets", &secret).await?;
    let mut web = template("web");
    web["spec"]["volumes"] = json!([{"name": "settings", "secret": {"secretName": "settings"}}]);
    web["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "settings", "mountPath": "/settings"}]);
    rig.deploy(SHOP, DEPLOYMENTS, web, 4).await?;
    // A slow stop gives an overlap time to show.
    rig.deploy(SHOP, STATEFUL_SETS, annotated(template("db"), STOP_AFTER, "1500"), DB_REPLICAS).await?;
    cordon(&rig.home, HOME_NODE, true).await
}

pub async fn run(soak: &Soak<'_>, mut rng: Rng) -> Result<()> {
    for step in (0..).take_while(|_| soak.goes_on()) {
        // Home may be down, or the chosen pod gone. A user shrugs, and the tally shows how often.
        let done = act(soak.rig, rng.fork(), step).await.unwrap_or("came to nothing");
        soak.count(&format!("user: {done}"));
        pause(&mut rng, 0..3).await;
    }
    Ok(())
}

async fn act(rig: &Rig, mut rng: Rng, step: u32) -> Result<&'static str> {
    let api = rig.home.api();
    let any_of = async |app, rng: &mut Rng| {
        let pod: Option<Value> = rng.choice(rig.pods_of(SHOP, app).await?);
        pod.as_ref().map(path_of).context("there is no such pod")
    };
    Ok(match rng.u32(..20) {
        0..8 => {
            let tasks = rig.pods_of(SHOP, "task").await?;
            for task in tasks.iter().filter(|task| is_final(task)) {
                api.delete(&path_of(task)).await?;
            }
            anyhow::ensure!(tasks.len() < MOST_TASKS);
            let mut task = annotated(once(&format!("task-{step}")), RUN_FOR, &rng.u32(..8000).to_string());
            task["metadata"]["labels"] = json!({"app": "task"});
            api.create(&pods(SHOP), &task).await?;
            "ran a run-once pod"
        }
        8..10 => rig.scale(SHOP, "web", rng.usize(2..8)).await.map(|()| "scaled the Deployment")?,
        10 => {
            let patch = json!({"spec": {"template": annotated(json!({}), "edition", &step.to_string())}});
            api.patch(&path_in(SHOP, "deployments/web"), &patch).await?;
            "rolled the Deployment"
        }
        11..13 => {
            api.patch(SECRET, &json!({"stringData": {"edition": step.to_string()}})).await?;
            "edited the Secret"
        }
        13..15 => {
            let patch = json!({"metadata": {"labels": {"edition": step.to_string()}}});
            api.patch(&any_of("web", &mut rng).await?, &patch).await?;
            "labelled a pod"
        }
        15 => {
            api.delete_with(&any_of("db", &mut rng).await?, &DeleteOptions::grace(0)).await?;
            "force-deleted a StatefulSet pod"
        }
        _ => {
            api.delete(&any_of(["web", "db", "task"][rng.usize(..3)], &mut rng).await?).await?;
            "deleted a pod"
        }
    })
}
