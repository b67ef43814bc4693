//! How a replica becomes a member of its tenant's etcd, before that starts.
//!
//! The first founds the cluster alone, as a control plane of one replica has. Each other joins as a learner, which has
//! no vote, so one that dies on the way costs no quorum. The Secret says when there has been a second member. From
//! then on, a member with no data joins again, and never founds a cluster of its own.

use serde_json::{Value, json};

use super::Tenant;
use crate::api::Side::Remote;
use crate::api::{Json, Key, Kind, Meta, Request, annotation, holds, name_of};
use crate::naming::tenants::{CONTROL_PLANE, LINEAGE, MEMBERS, REPLICAS, RESTORING, STATE};
use crate::ops::plan::{Go, Seen, Step, merge, wait, write};
use crate::proof::Order;

const PEER_PORT: u16 = 2380;
/// In place of a lineage: whatever the other members have is void.
const RESTORED: &str = "restored";

/// What a replica finds on its claim.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Data {
    /// Nothing after a restore, and where etcd has always been alone.
    pub lineage: Option<String>,
    pub has_log: bool,
}

/// Each has the lineage that the replica's data then has, unless that is to be new.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start {
    /// From its own data or, for a first member with none, from nothing.
    Alone(Option<String>),
    /// Whatever data it has is not this cluster's.
    Join(String),
}

/// A call of a member's API, by its path below `/v3/cluster/member/`, or else the `--initial-cluster` to start with.
#[derive(Debug, PartialEq, Eq)]
pub enum Joining {
    Call(&'static str, Value),
    Admitted(String),
}

/// The chart has a Service of this name for each replica.
pub fn peer_host(pod: &str) -> String {
    format!("{pod}-etcd")
}

fn peer_url(pod: &str) -> String {
    format!("https://{}:{PEER_PORT}", peer_host(pod))
}

/// The `--initial-cluster` of a member that starts alone.
pub fn alone(pod: &str) -> String {
    format!("{pod}={}", peer_url(pod))
}

impl Tenant {
    pub fn start_of(&self, seen: &Seen, pod: &str, data: &Data) -> Go<Start> {
        let (secret, first) = (self.secret(seen)?, self.key("-0"));
        let (is_first, grown) = (*first.name == *pod, annotation(secret, LINEAGE));
        let note =
            |marks: Value| merge(Remote, Kind::Secret, secret, json!({"metadata": {"annotations": marks}}));
        if !annotation(secret, RESTORING).is_empty() {
            wait((!is_first).then(|| "the first member to say whether it was restored".into()))?;
            let is_restored = data.has_log && data.lineage.as_deref() != Some(grown);
            write("", [note(json!({RESTORING: null, LINEAGE: if is_restored { RESTORED } else { grown }}))])?;
        }
        match grown {
            "" | RESTORED if is_first => Ok(Start::Alone(data.lineage.clone())),
            // The Secret has been lost, and this member's data says what it said.
            "" if data.has_log && data.lineage.is_some() => {
                Err(Step::Write(String::new(), vec![note(json!({LINEAGE: data.lineage}))]))
            }
            "" | RESTORED => {
                // One that has no node yet could take that of the first.
                let placed = self
                    .pods(seen, CONTROL_PLANE)?
                    .iter()
                    .filter(|it| name_of(it) != &*first.name && it["spec"]["nodeName"].is_string());
                wait(
                    (grown.is_empty() && placed.count() + 1 < REPLICAS.into())
                        .then(|| "the host to find a node for each replica".into()),
                )?;

                // Its StatefulSet would replace it only once the others are Ready.
                self.carry_out(seen, &Order::Grow)?;
                let first = self.get(seen, Kind::Pod, "-0")?;
                let lineage =
                    Some(annotation(first, LINEAGE)).filter(|it| !it.is_empty() && holds(first, "Ready"));
                Err(lineage.map_or(Step::Wait("the first member to be Ready".into()), |lineage| {
                    Step::Write(String::new(), vec![note(json!({LINEAGE: lineage}))])
                }))
            }
            _ if data.has_log && data.lineage.as_deref() == Some(grown) => {
                Ok(Start::Alone(Some(grown.into())))
            }
            _ => Ok(Start::Join(grown.into())),
        }
    }

    /// The other replicas whose etcd is of this cluster.
    pub fn peers_of(&self, seen: &Seen, pod: &str) -> Go<Vec<Key>> {
        let lineage = annotation(self.secret(seen)?, LINEAGE);
        let others = self
            .pods(seen, CONTROL_PLANE)?
            .iter()
            .filter(|it| name_of(it) != pod && annotation(it, LINEAGE) == lineage);
        Ok(others.map(|it| Meta::read(it).key).collect())
    }

    /// The next step for a replica with no data, given a member's list of all.
    pub fn join(&self, pod: &str, list: &Value) -> Joining {
        let (members, first) = (list["members"].items(), peer_url(&self.key("-0").name));
        let own = members.iter().find(|member| member["peerURLs"][0] == peer_url(pod));
        match (members, own) {
            // It was founded alone, or restored, and so has an address that no other can reach.
            ([only], None) if !only["peerURLs"][0].text().starts_with("https://") => {
                Joining::Call("update", json!({"ID": only["ID"], "peerURLs": [first]}))
            }
            (_, None) => Joining::Call("add", json!({"peerURLs": [peer_url(pod)], "isLearner": true})),
            // It has run, and has lost what it promised then.
            (_, Some(own)) if !own["name"].text().is_empty() => {
                Joining::Call("remove", json!({"ID": own["ID"]}))
            }
            (_, Some(own)) => {
                let name = |member: &Value| {
                    if member == own { pod.into() } else { format!("m{}", member["ID"].text()) }
                };
                let each =
                    members.iter().map(|member| format!("{}={}", name(member), member["peerURLs"][0].text()));
                Joining::Admitted(each.collect::<Vec<_>>().join(","))
            }
        }
    }

    /// Tells the replica's etcd, whose flags come from these annotations, how to start.
    pub fn declare(&self, seen: &Seen, pod: &str, (lineage, members): (&str, &str), start: &Start) -> Go {
        let key = self.key("").sibling(pod);
        let (held, state) = (
            seen.get(Remote, Kind::Pod, &key)?,
            if matches!(start, Start::Join(_)) { "existing" } else { "new" },
        );
        wait(held.is_null().then(|| format!("pod {key}")))?;
        let marks = json!({"metadata": {"annotations": {LINEAGE: lineage, MEMBERS: members, STATE: state}}});
        write("", Request::upsert(Remote, Kind::Pod, &key, held, marks))
    }
}
