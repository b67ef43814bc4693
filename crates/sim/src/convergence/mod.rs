//! The checkers of the two promises that hold once faults have stopped.

mod copies;
pub mod unpeering;

use holdfast_core::api::{Json, Key, Kind, marks};
use serde_json::Value;

use crate::machines::checks;
use crate::names::{ACCOUNT, KEEPER, SECRET, place_of};
use crate::objects::{
    gates_are_open, has_mark, has_status, home_of, is_daemon, is_final, is_ours, is_terminating, mark,
    pod_of, recorded, uid,
};
use crate::promises::secrets::is_withheld;
use crate::promises::{Promise, Violation};
use crate::server::Guarded;
use crate::stage::Stage;

pub fn check(stage: &Stage) -> Result<(), Violation> {
    teardown_needs_only_identity(stage)
        .map_err(|what| Violation { promise: Promise::TeardownNeedsOnlyIdentity, what })?;
    convergence(stage).map_err(|what| Violation { promise: Promise::Convergence, what })
}

fn teardown_needs_only_identity(stage: &Stage) -> Result<(), String> {
    let stuck = stage.home.all(Kind::Pod).find(|(_, pod)| is_terminating(pod));
    stuck.map_or(Ok(()), |(key, _)| Err(format!("{key} is still terminating")))
}

fn ours(stage: &Stage, kind: Kind) -> impl Iterator<Item = (&Key, &Value)> {
    let all = stage.remote.all(kind).map(|(key, object)| (key, &**object));
    all.filter(|(_, object)| is_ours(&stage.config, object))
}

fn twins_of<'a>(stage: &'a Stage, pod: &Value) -> Vec<&'a Value> {
    ours(stage, Kind::Pod).map(|(_, twin)| twin).filter(|twin| pod_of(twin) == uid(pod)).collect()
}

/// What holds even while home refuses one half of the agent's writes: the other lands, and no pod is Ready on old news.
pub fn check_guarded(stage: &Stage, guarded: Guarded) -> Result<(), Violation> {
    let is_live = |pod: &Value| !is_terminating(pod) && !is_final(pod) && !is_idle(stage, pod);
    for (key, pod) in stage.home.all(Kind::Pod).filter(|(_, pod)| is_live(pod)) {
        let twins = twins_of(stage, pod);
        let running = |twin: &Value| twin["status"]["phase"] == "Running";
        let why = match (guarded, &twins[..]) {
            _ if has_status(pod, "Ready", "True") && !twins.iter().any(|twin| running(twin)) => "is a ghost",
            (Guarded::ContainerStatuses, [twin]) if running(twin) && recorded(pod) != uid(twin) => {
                "has not recorded its twin"
            }
            (Guarded::Record, [twin])
                if running(twin)
                    && ["", uid(twin)].contains(&recorded(pod))
                    && pod["status"]["containerStatuses"][0]["containerID"] != uid(twin) =>
            {
                "does not show its running twin"
            }
            _ => continue,
        };
        let what = format!("while {guarded:?} is refused, pod {key} {why}; it shows {}", pod["status"]);
        return Err(Violation { promise: Promise::Convergence, what });
    }
    Ok(())
}

fn convergence(stage: &Stage) -> Result<(), String> {
    let node = stage.node().ok_or("there is no Node")?;
    if !has_status(node, "Ready", "True") || !node["spec"]["taints"].item("key", marks::UNREACHABLE).is_null()
    {
        return Err("the Node is not ready, or still tainted".into());
    }
    for (key, pod) in stage.home.all(Kind::Pod) {
        let twins = twins_of(stage, pod);
        settled(stage, key, pod, &twins)
            .map_err(|why| format!("pod {key} ({}) {why}; it shows {}", uid(pod), pod["status"]))?;
    }
    match &stage.config.machines {
        Some(settings) => checks::converged(stage, settings)?,
        None => copies::converged(stage)?,
    }
    crate::pools::converged(stage)?;
    nothing_is_left_over(stage)
}

/// A DaemonSet's pod is Ready with nothing behind it, except in a tenant.
fn is_idle(stage: &Stage, pod: &Value) -> bool {
    is_daemon(pod) && !stage.config.tenant
}

fn secret_volume(pod: &Value) -> &Value {
    &pod["spec"]["volumes"][0]["secret"]
}

fn has_token(pod: &Value) -> bool {
    pod["spec"]["volumes"].items().iter().any(|volume| !volume["projected"].is_null())
}

fn settled(stage: &Stage, key: &Key, pod: &Value, twins: &[&Value]) -> Result<(), &'static str> {
    let place = place_of(pod);
    let remote = |kind, name: &str| {
        stage.remote.get(kind, &Key::new(place.clone(), stage.config.remote_name(&key.sibling(name))))
    };
    let squatted = |kind, name| remote(kind, name).is_some_and(|object| !is_ours(&stage.config, object));
    let (mount, source) = (secret_volume(pod), stage.home.get(Kind::Secret, &key.sibling(SECRET)));
    let has_account = stage.home.get(Kind::ServiceAccount, &key.sibling(ACCOUNT)).is_some();
    let container = &pod["status"]["containerStatuses"][0];
    let withheld = !mount.is_null() && source.is_some_and(|source| is_withheld(source));
    let lacks_source = (mount["optional"] == false && source.is_none()) || (has_token(pod) && !has_account);
    let has_reason = !pod["status"]["reason"].is_null();
    let twin = match twins {
        [] if is_idle(stage, pod) => return Ok(()),
        _ if is_idle(stage, pod) => return Err("serves a node, and has a twin"),
        _ if is_final(pod) && twins.iter().all(|twin| is_final(twin)) => return Ok(()),
        _ if is_final(pod) => return Err("has finished, but a twin runs"),
        [twin] => twin,
        [] if !container["state"]["running"].is_null() || has_status(pod, "Ready", "True") => {
            return Err("is a ghost");
        }
        [] => {
            let namespace = stage.remote.get(Kind::Namespace, &Key::global(&*place));
            let foreign = namespace.is_some_and(|place| !is_ours(&stage.config, place));
            let is_anothers = !foreign && namespace.is_some_and(|it| home_of(it).namespace != key.namespace);
            let blocked = withheld
                || is_anothers
                || (foreign && stage.config.confined.is_some())
                || squatted(Kind::Pod, &key.name)
                || (!mount.is_null() && squatted(Kind::Secret, SECRET))
                || lacks_source
                || checks::is_full(stage)
                || checks::awaits_disk(stage, key, pod)
                || copies::lacks_data(stage, pod);
            return if blocked && has_reason { Ok(()) } else { Err("has no twin, and no true reason") };
        }
        _ => return Err("has several twins"),
    };
    let machine = stage.cloud.instances.get(uid(twin));
    // A machine is obtained once its pod's sources are there, and they may go before it has them.
    if machine.is_some_and(|it| it.host.starts == 0)
        && (lacks_source || checks::awaits_disk(stage, key, pod))
        && has_reason
    {
        return Ok(());
    }
    let copy = remote(Kind::Secret, SECRET).filter(|_| !mount.is_null() && !squatted(Kind::Secret, SECRET));
    let copy_is_wrong = !mount.is_null()
        && !squatted(Kind::Secret, SECRET)
        && source.is_some_and(|source| match copy {
            Some(copy) => withheld || copy["data"] != source["data"] || copy["type"] != source["type"],
            None => !withheld,
        });
    let is_adopted = has_mark(pod, marks::ADOPTS);
    let tokens = remote(Kind::Secret, &format!("{}-holdfast-tokens", key.name));
    let minted_for = tokens.map_or("", |tokens| mark(tokens, marks::MINTED_FOR));
    match () {
        () if recorded(pod) != uid(twin) => Err("has not recorded its twin"),
        () if twin["status"]["phase"] != "Running" || is_terminating(twin) => {
            Err("has a twin that does not run")
        }
        () if pod["status"]["phase"] != "Running"
            || has_status(pod, "Ready", "True") != gates_are_open(pod)
            || container["containerID"] != uid(twin) =>
        {
            Err("does not show its running twin")
        }
        () if has_status(pod, marks::POD_REACHABLE, "False") => Err("still shows a partition"),
        () if has_status(pod, marks::STATUS_CURRENT, "False") => Err("still shows a refusal"),
        () if let Some(machine) = machine => checks::holds_its_pod(stage, key, pod, machine),
        // An orphan keeps the spec that it was made with.
        () if has_status(twin, "Ready", "True") != gates_are_open(pod) && !is_adopted => Err("has a gate that its twin ignores"),
        () if twin["metadata"]["labels"]["edit"] != pod["metadata"]["labels"]["edit"]
            || ["image", "resources"]
                .iter()
                .any(|field| twin["spec"]["containers"][0][field] != pod["spec"]["containers"][0][field])
            || pod["spec"]["ephemeralContainers"].items().iter().map(|one| one["name"].text()).any(|name| {
                twin["spec"]["ephemeralContainers"].item("name", name).is_null()
                    && pod["status"]["ephemeralContainerStatuses"].item("name", name)["state"]["terminated"].is_null()
            }) =>
        {
            Err("has an edit that its twin lacks")
        }
        () if copy_is_wrong => Err("has a missing or outdated copy"),
        () if has_token(pod) && has_account && minted_for.split('/').next() != Some(uid(pod)) => {
            Err("has no token of its own")
        }
        () => Ok(()),
    }
}

fn nothing_is_left_over(stage: &Stage) -> Result<(), String> {
    let pods = || stage.home.all(Kind::Pod);
    let twins = || ours(stage, Kind::Pod).map(|(_, twin)| twin);
    let leftover = |kind: Kind, needed: &dyn Fn(&Key, &Value) -> bool| {
        ours(stage, kind)
            .find(|(key, object)| !needed(key, object))
            .map_or(Ok(()), |(key, _)| Err(format!("{} {key} is left over", kind.name())))
    };
    leftover(Kind::Pod, &|_, twin| pods().any(|(_, pod)| uid(pod) == pod_of(twin)))?;
    leftover(Kind::Secret, &|_, copy| {
        let original = home_of(copy);
        let uses = |at: &Key, pod: &Value| match &*original.name {
            SECRET => at.namespace == original.namespace && !secret_volume(pod).is_null(),
            _ => *at == original && has_token(pod),
        };
        pods().any(|(key, pod)| !is_final(pod) && uses(key, pod))
            || twins().any(|twin| uses(&home_of(twin), twin))
    })?;
    // A template that can revive nothing goes later, on the keeper's own timer.
    leftover(Kind::PodTemplate, &|key, template| {
        let live = has_mark(template, marks::ARMED)
            && !has_mark(template, marks::RELEASED)
            && stage.seats[KEEPER].is_some();
        !live || pods().any(|(_, pod)| uid(pod) == &*key.name)
    })?;
    leftover(Kind::Namespace, &|key, place| {
        let holds_data = stage.remote.all(Kind::Claim).any(|(claim, _)| claim.namespace == key.name);
        holds_data
            || !key.name.ends_with(&stage.config.suffix())
            || stage.home.get(Kind::Namespace, &Key::global(home_of(place).namespace)).is_some()
    })
}
