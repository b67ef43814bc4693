//! A tenant's life cycle, as plans. Its control plane stops first, so nothing is made again behind a removal.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{installed, made_by};
use crate::api::{
    Json, Key, Kind, Meta, Query, Request, Side, annotation, holds, is_name, is_terminating, label, marks,
    name_of,
};
use crate::model::is_available;
use crate::naming::installed::COMPONENT;
use crate::naming::tenants::{self, ASLEEP, CONTROL_PLANE, DOOR, REPLICAS, REPLICATED};
use crate::ops::checkup::health::{because, trouble};
use crate::ops::plan::{Go, Seen, merge, require, wait, write};
use crate::proof::{INSTALLED, Order, Ordered, made_kinds, owns};

#[derive(Clone)]
pub struct Tenant {
    pub name: String,
    /// On the host.
    pub namespace: String,
}

fn is_current(set: &Value) -> bool {
    set["metadata"]["generation"] == set["status"]["observedGeneration"]
}

/// How many the control plane has while it runs.
pub fn replicas(set: &Value) -> u8 {
    if label(&set["spec"]["template"], REPLICATED).is_empty() { 1 } else { REPLICAS }
}

pub(super) fn is_asleep(set: &Value) -> bool {
    set["spec"]["replicas"] == 0 && !annotation(set, ASLEEP).is_empty()
}

impl Tenant {
    /// With `-0`, the control plane's pod.
    pub fn key(&self, ending: &str) -> Key {
        Key::new(&*self.namespace, tenants::stem(&self.name) + ending)
    }

    pub fn missing(&self) -> String {
        format!(
            "namespace {} has no tenant named {}; `holdfast tenant list` shows them",
            self.namespace, self.name
        )
    }

    pub(super) fn get<'a>(&self, seen: &'a Seen, kind: Kind, ending: &str) -> Go<&'a Value> {
        seen.get(Side::Remote, kind, &self.key(ending))
    }

    pub(super) fn list<'a>(&self, seen: &'a Seen, kind: Kind, query: Query) -> Go<&'a [Value]> {
        seen.list_in(Side::Remote, kind, &self.namespace, query)
    }

    pub fn control_plane<'a>(&self, seen: &'a Seen) -> Go<&'a Value> {
        let set = self.get(seen, Kind::StatefulSet, "")?;
        require(set["metadata"]["labels"][marks::TENANT] == self.name, || self.missing()).map(|()| set)
    }

    /// One that is asleep counts.
    pub fn require_running(&self, seen: &Seen) -> Go {
        self.require_no_restore(seen)?;
        let set = self.control_plane(seen)?;
        require(set["spec"]["replicas"] != 0 || is_asleep(set), || {
            format!(
                "tenant {0} is paused; `holdfast tenant resume {0} -n {1}` starts it",
                self.name, self.namespace
            )
        })
    }

    /// An earlier chart's pod would restore without moving the revision on, and ignore a revocation.
    pub fn require_upgraded(&self, seen: &Seen) -> Go {
        let containers = &self.control_plane(seen)?["spec"]["template"]["spec"]["initContainers"];
        let flag = format!("--client-ca-file={}/clients.crt", tenants::FILES);
        require(containers.item("name", "kube-apiserver")["args"].items().contains(&flag.into()), || {
            format!(
                "tenant {0} runs an earlier release; upgrade it first with `holdfast tenant create {0} -n {1} --image IMAGE`",
                self.name, self.namespace
            )
        })
    }

    /// Two pods must never have etcd's claim at once.
    pub fn require_no_restore(&self, seen: &Seen) -> Go {
        require(self.get(seen, Kind::Pod, "-restore")?.is_null(), || {
            "a restore of this tenant has begun; run `holdfast tenant restore` again to finish it".into()
        })
    }

    /// Before the chart is installed: nothing of another's is in its way, and Helm will not start a paused tenant.
    pub fn require_room(&self, seen: &Seen) -> Go {
        for kind in [Kind::StatefulSet, Kind::Secret, Kind::ConfigMap] {
            let found = self.get(seen, kind, "")?;
            require(found.is_null() || found["metadata"]["labels"][marks::TENANT] == self.name, || {
                format!(
                    "the host has a {} {} that is not this tenant's; choose another name",
                    kind.name(),
                    self.key("")
                )
            })?;
        }
        if self.get(seen, Kind::StatefulSet, "")?.is_null() { Ok(()) } else { self.require_running(seen) }
    }

    /// Gives its Secret the patch with a new authority for clients. Stopping ends the watches and shells that are
    /// open, and leaves nobody else to write that Secret.
    pub fn revoke(&self, seen: &Seen, patch: &Value) -> Go {
        self.await_stop(seen)?;
        let secret = self.secret(seen)?;
        require(secret["metadata"]["labels"][marks::TENANT] == self.name, || {
            format!("it has no Secret {}", self.key(""))
        })?;
        write("", Request::upsert(Side::Remote, Kind::Secret, &self.key(""), secret, patch.clone()))
    }

    /// Helm may have installed it under any name.
    pub fn release_name(&self, seen: &Seen) -> Go<String> {
        let service = self.get(seen, Kind::Service, "")?;
        let named = service["metadata"]["annotations"]["meta.helm.sh/release-name"].as_str();
        let is_its = service["metadata"]["labels"][marks::TENANT] == self.name;
        Ok(named.filter(|name| is_its && is_name(name)).map_or(tenants::stem(&self.name), Into::into))
    }

    fn named<'a>(&self, seen: &'a Seen, kind: Kind) -> Go<&'a [Value]> {
        self.list(seen, kind, made_by(&self.name).metadata())
    }

    /// The twins or copies of one kind.
    pub fn made(&self, seen: &Seen, kind: Kind) -> Go<Vec<Value>> {
        let secret = self.secret(seen)?;
        let is_its = |object: &&Value| owns(&self.name, secret, object);
        Ok(self.named(seen, kind)?.iter().filter(is_its).cloned().collect())
    }

    fn installed<'a>(&self, seen: &'a Seen, kind: Kind) -> Go<&'a [Value]> {
        self.list(seen, kind, installed(&self.name).metadata())
    }

    fn revisions<'a>(&self, seen: &'a Seen, release: &str) -> Go<&'a [Value]> {
        self.list(seen, Kind::Secret, Query::revisions_of(release))
    }

    /// All that its chart has installed.
    pub fn parts(&self, seen: &Seen) -> Go<Vec<String>> {
        described(&INSTALLED, |kind| self.installed(seen, kind))
    }

    /// The pods and claims that bear its name, if its Secret no longer says which of them are its own.
    pub fn doubtful(&self, seen: &Seen) -> Go<Vec<String>> {
        let is_known = !tenants::homes(self.secret(seen)?).is_empty();
        described(if is_known { &[] } else { &[Kind::Pod, Kind::Claim] }, |kind| self.named(seen, kind))
    }

    /// What an install makes anew: Helm's records, the control plane and its Secret.
    fn identity(&self, seen: &Seen, release: &str) -> Go<Vec<Arc<str>>> {
        let records = self.revisions(seen, release)?;
        let parts = [self.get(seen, Kind::StatefulSet, "")?, self.secret(seen)?];
        Ok(records.iter().chain(parts).filter(|it| !it.is_null()).map(|it| Meta::read(it).uid).collect())
    }

    /// The order to delete the tenant that is there now.
    pub fn deletion(&self, seen: &Seen) -> Go<Order> {
        let release = self.release_name(seen)?;
        Ok(Order::Delete { identity: self.identity(seen, &release)?, release })
    }

    /// A plan of its own, so that those which follow it never undo what someone else does next.
    pub fn scale(&self, seen: &Seen, is_on: bool) -> Go {
        if is_on {
            self.require_no_restore(seen)?;
        }
        let set = self.control_plane(seen)?;
        let wanted = if is_on { replicas(set) } else { 0 };
        let patch = json!({"metadata": {"annotations": {ASLEEP: null}}, "spec": {"replicas": wanted}});
        let doing = if is_on { "starting the control plane" } else { "stopping the control plane" };
        let is_due = set["spec"]["replicas"] != wanted || !annotation(set, ASLEEP).is_empty();
        write(doing, is_due.then(|| merge(Side::Remote, Kind::StatefulSet, set, patch)))
    }

    fn require_scale(&self, seen: &Seen, is_on: bool) -> Go {
        require((self.control_plane(seen)?["spec"]["replicas"] != 0) == is_on, || {
            format!(
                "something else has {} tenant {} meanwhile, such as another command or a GitOps tool; stop that, and run this again",
                if is_on { "stopped" } else { "started" },
                self.name
            )
        })
    }

    pub(super) fn pods<'a>(&self, seen: &'a Seen, component: &str) -> Go<&'a [Value]> {
        self.list(seen, Kind::Pod, installed(&self.name).label(COMPONENT, &component.into()))
    }

    /// The pods that may answer for the first of these components that has any: those that are Ready, if some are.
    pub fn answering(&self, seen: &Seen, components: &[&str]) -> Go<Vec<Key>> {
        for component in components {
            let pods = self.pods(seen, component)?;
            let is_ready = |pod: &Value| holds(pod, "Ready") && !is_terminating(pod);
            let chosen = pods.iter().filter(|pod| is_ready(pod) || !pods.iter().any(is_ready));
            if !pods.is_empty() {
                return Ok(chosen.map(|pod| Meta::read(pod).key).collect());
            }
        }
        Ok(Vec::new())
    }

    /// Ends once no agent of this tenant runs.
    pub fn await_stop(&self, seen: &Seen) -> Go {
        self.require_scale(seen, false)?;
        let is_gone = is_current(self.control_plane(seen)?) && self.pods(seen, CONTROL_PLANE)?.is_empty();
        wait((!is_gone).then(|| "the control plane to stop".into()))
    }

    pub fn await_start(&self, seen: &Seen) -> Go {
        self.require_scale(seen, true)?;
        let set = self.control_plane(seen)?;
        let status = &set["status"];
        let is_up = is_current(set)
            && status["readyReplicas"] == replicas(set)
            && status["updatedReplicas"] == replicas(set)
            && status["currentRevision"] == status["updateRevision"];
        let door = self.get(seen, Kind::Deployment, "-door")?;
        let part = match is_up {
            false => CONTROL_PLANE,
            true if !door.is_null() && !is_available(door) => DOOR,
            true if is_available(self.get(seen, Kind::Deployment, "-dns")?) => return Ok(()),
            true => "dns",
        };
        let pods = self.pods(seen, part)?;
        let mut why = pods.iter().find_map(trouble);
        if pods.is_empty() {
            let about = Query::by_field("involvedObject.name", &self.key("").name);
            let warning =
                self.list(seen, Kind::Event, about)?.iter().rfind(|event| event["type"] == "Warning");
            why = warning.map(|event| event["message"].text());
        }
        wait([because(format!("its {part} pod"), why)])
    }

    /// Goes on once nothing is left of what the order covers among `found`.
    fn clear(&self, seen: &Seen, order: &Order, kind: Kind, found: &[Value]) -> Go {
        let secret = self.secret(seen)?;
        let ordered = Ordered { name: &self.name, namespace: &self.namespace, secret, order };
        let covered: Vec<_> =
            found.iter().filter_map(|object| Some((object, ordered.removal(kind, object)?))).collect();
        let staying = covered.iter().filter(|(object, _)| !is_terminating(object));
        write(&format!("deleting {}", kind.resource()), staying.map(|(_, request)| request.clone()))?;
        wait(covered.iter().map(|(object, _)| format!("{} {} to go", kind.name(), name_of(object))))
    }

    /// Removes what the operator's order covers.
    pub fn carry_out(&self, seen: &Seen, order: &Order) -> Go {
        let clear_installed = |kind| self.clear(seen, order, kind, self.installed(seen, kind)?);
        let clear_made = |kind| self.clear(seen, order, kind, self.named(seen, kind)?);
        match order {
            Order::Pause(_) => self.await_stop(seen).and_then(|()| clear_made(Kind::Pod)),
            Order::Restore | Order::Fetched | Order::Grow => clear_installed(Kind::Pod),
            Order::Open => clear_installed(Kind::NetworkPolicy),
            Order::Delete { release, identity } => {
                require(self.identity(seen, release)?.iter().all(|uid| identity.contains(uid)), || {
                    format!(
                        "something has installed tenant {} again meanwhile, such as a GitOps tool; stop that, and run this again",
                        self.name
                    )
                })?;
                self.clear(seen, order, Kind::Secret, self.revisions(seen, release)?)?;
                for kind in [Kind::ClusterRoleBinding, Kind::ClusterRole] {
                    // Only the host's admin can have made these, or see them.
                    let get =
                        Request::get(Side::Remote, kind, &tenants::node_reader(&self.namespace, &self.name));
                    if !seen.is_forbidden(get.clone())? {
                        self.clear(seen, order, kind, std::slice::from_ref(seen.read(get)?))?;
                    }
                }
                INSTALLED.into_iter().try_for_each(|kind| {
                    clear_installed(kind)?;
                    made_kinds().filter(|_| kind == Kind::Pod).try_for_each(clear_made)
                })
            }
        }
    }
}

fn described<'a>(kinds: &[Kind], list: impl Fn(Kind) -> Go<&'a [Value]>) -> Go<Vec<String>> {
    let mut names = Vec::new();
    for kind in kinds {
        names.extend(list(*kind)?.iter().map(|object| format!("{} {}", kind.name(), name_of(object))));
    }
    Ok(names)
}
