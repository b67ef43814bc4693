//! One pod at a time, and the requests that it waits for.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tokio::time::sleep;

use crate::Setup;
use crate::figures::Figures;
use crate::load::{Load, pods};
use crate::numbers::median;
use crate::rig::{Rig, is_work, purpose_of};
use crate::usage::millis;

const PODS: usize = 50;
const STEPS: [&str; 5] = ["records", "tokens", "token Secrets", "twins", "statuses"];

/// The median, in milliseconds.
pub async fn time(setup: &Setup, load: &Load, namespace: &str) -> Result<f64> {
    let mut times = Vec::new();
    for number in 0..setup.scaled(PODS) {
        // What the last pod set off has ended by then.
        sleep(Duration::from_millis(50)).await;
        times.push(millis(load.run(namespace, &format!("single-{number}")).await?));
    }
    Ok(median(&times))
}

pub async fn run(
    setup: &Setup,
    figures: &mut Figures,
    (rig, load): (&Rig, &Load),
    namespace: &str,
    floor: f64,
) -> Result<()> {
    rig.settle().await?;
    let (mark, home) = (rig.mark(), rig.home.audit().mark());
    figures.beside_floor("One pod", time(setup, load, namespace).await?, floor, "ms");
    let mut creates = rig.home.audit().since(home)?;
    creates.retain(|it| it.verb == "create" && it.resource == "pods" && it.subresource.is_empty());
    let mut delays: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
    for write in rig.requests(mark)?.iter().filter(|request| is_work(request)) {
        let create = creates.iter().rfind(|create| create.time <= write.time);
        let delay = create.map(|create| write.time.duration_since(create.time).as_millis_f64());
        delays.entry(purpose_of(write)).or_default().extend(delay);
    }
    for step in STEPS {
        figures.add(
            format!("One pod: its write of {step} arrives after"),
            median(&delays.remove(step).unwrap_or_default()),
            "ms",
        );
    }

    rig.settle().await?;
    let (mark, mut pod) = (rig.mark(), load.pod("tokenless"));
    pod["spec"]["automountServiceAccountToken"] = json!(false);
    load.api.create(&pods(namespace), &pod).await?;
    load.until_running("tokenless").await?;
    rig.settle().await?;
    figures
        .count("Writes for a pod with no token", rig.requests(mark)?.iter().filter(|it| is_work(it)).count());
    Ok(())
}
