//! What convergence means for machines, besides what it means for any twin.

use base64::prelude::{BASE64_STANDARD, Engine};
use holdfast_core::api::{Json, Key, Kind, marks};
use holdfast_core::config::Settings;
use holdfast_core::guest::written;
use holdfast_core::model::fleet::{State, Summary};
use serde_json::Value;

use crate::cloud::Instance;
use crate::names::{ACCOUNT, NODE, SECRET, TOKEN, claim_in};
use crate::objects::{has_status, is_final, uid};
use crate::stage::Stage;

fn ours(stage: &Stage) -> impl Iterator<Item = &Instance> {
    let all = stage.cloud.instances.values();
    all.filter(|it| it.machine.tag(marks::NODE) == NODE && it.machine.state != State::Gone)
}

pub fn is_full(stage: &Stage) -> bool {
    let claimed = || ours(stage).filter(|it| it.marks().is_some()).count();
    stage.config.machines.as_ref().is_some_and(|settings| claimed() >= settings.cap)
}

/// Whether another pod has its claim, or another machine its disk, and it says so.
pub fn awaits_disk(stage: &Stage, key: &Key, pod: &Value) -> bool {
    let has_it = |(other, user): (&Key, &Value)| {
        other.namespace == key.namespace
            && other != key
            && claim_in(user).is_some()
            && !is_final(user)
            && pod["status"]["message"].text().starts_with(&format!("pod {} has claim", other.name))
    };
    let holders = stage.cloud.disks.values().filter_map(|it| it.disk.machine.as_ref());
    let mut holders = holders.filter(|id| stage.cloud.instances[&***id].machine.state == State::Running);
    let is_named = |id| pod["status"]["message"].text().ends_with(&format!("attached to machine {id}"));
    claim_in(pod).is_some()
        && (stage.home.all(Kind::Pod).any(|(key, user)| has_it((key, user))) || holders.any(is_named))
}

/// Whether a pod's machine has been given the pod, and has kept what it could not be given again.
pub fn holds_its_pod(stage: &Stage, key: &Key, pod: &Value, instance: &Instance) -> Result<(), &'static str> {
    let (host, has) = (&instance.host, |name| !pod["spec"]["volumes"].item("name", name).is_null());
    let content = |volume, file| host.files(volume).and_then(|mut files| Some(files.remove(file)?.content));
    let source = stage.home.get(Kind::Secret, &key.sibling(SECRET)).filter(|_| has(SECRET));
    let has_account = stage.home.get(Kind::ServiceAccount, &key.sibling(ACCOUNT)).is_some();
    let image = |pod: &Value| pod["spec"]["containers"][0]["image"].clone();
    let secret = |source: &Value| BASE64_STANDARD.decode(source["data"]["k"].text()).ok();
    if image(&written(&host.tree)) != image(pod) {
        Err("has an edit that its machine lacks")
    } else if source.is_some_and(|source| content(SECRET, "k") != secret(source)) {
        Err("has an outdated Secret on its machine")
    } else if has(TOKEN) && has_account && content(TOKEN, "t") != Some(uid(pod).into()) {
        Err("has no token of its own")
    } else if has_status(pod, marks::GUEST_REACHABLE, "False") {
        Err("still shows a silent guest")
    } else {
        Ok(())
    }
}

pub fn converged(stage: &Stage, settings: &Settings) -> Result<(), String> {
    let (all, warm) = (ours(stage).count(), ours(stage).filter(|it| it.marks().is_none()).count());
    let pool: usize = settings.pool.iter().map(|part| part.count).sum();
    let wanted = pool.min(settings.cap.saturating_sub(all - warm));
    let is_waiting = |pod: &Value| pod["status"]["reason"].is_string() && pod["status"]["phase"] != "Failed";
    let waiting = stage.home.all(Kind::Pod).filter(|(_, pod)| is_waiting(pod)).count();
    let shown = stage.node().and_then(|node| Summary::of(node));
    match ours(stage).find(|it| it.machine.state != State::Running || it.host.said.stop.is_some()) {
        Some(spent) => Err(format!("machine {} is left over", spent.machine.id)),
        // A pod that waits keeps its room.
        None if warm > wanted || warm + waiting < wanted => {
            Err(format!("{warm} machines are warm, not {wanted}"))
        }
        None if shown.is_none_or(|shown| (shown.machines, shown.warm) != (all, warm)) => {
            Err("the Node miscounts its machines".into())
        }
        None => Ok(()),
    }
}
