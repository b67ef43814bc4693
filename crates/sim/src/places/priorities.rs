//! What priority must mean: who gets room that comes free, and who may be preempted.

use holdfast_core::api::{Json, Key, Kind, Reason, Side, condition_of, marks, name_of};
use serde_json::Value;

use super::devices::wants_device;
use super::kubernetes::{free, gpus, is_placeholder, real_nodes};
use super::room::{place_of, room};
use super::{MODEL, Verdict, World, require};
use crate::objects::{has_mark, is_final, is_live, mark, pod_of, uid};
use crate::server::{Call, Op};

/// A pod that has ended within this time may have left room that no agent knew of when it chose.
const RECENT: u64 = 45_000;

pub fn of(pod: &Value) -> i64 {
    pod["spec"]["priority"].as_i64().unwrap_or(0)
}

fn may_preempt(pod: &Value, other: &Value) -> bool {
    of(pod) > of(other) && pod["spec"]["preemptionPolicy"] != "Never"
}

fn home_pod<'a>(world: &'a World, wanted: &str) -> Option<&'a Value> {
    world.clusters[0].values(Kind::Pod).find(|pod| uid(pod) == wanted)
}

/// Whether a node of this remote would have room for the pod without those of a lower priority.
pub fn could_preempt(world: &World, index: usize, pod: &Value) -> bool {
    let (remote, model) = (&world.clusters[index], &pod["spec"]["nodeSelector"][MODEL]);
    let stays = |twin: &Value| home_pod(world, pod_of(twin)).is_none_or(|other| !may_preempt(pod, other));
    let mut nodes =
        real_nodes(remote).filter(|node| model.is_null() || node["metadata"]["labels"][MODEL] == *model);
    !wants_device(pod)
        && (index != 1 || world.limit.is_none())
        && nodes.any(|node| free(remote, node, stays) >= gpus(pod))
}

impl World {
    /// Sees each request before it is served.
    pub(super) fn judge_preemption(&mut self, index: usize, call: &Call, reason: Option<Reason>) -> Verdict {
        let remote = &self.clusters[index];
        let is_quiet = self.last_end.0 == 0 || self.now.0 > self.last_end.0 + RECENT;
        let target = self.clusters[if call.side == Side::Home { 0 } else { index }].get(call.kind, &call.key);
        let Some(target) = target.filter(|_| call.kind == Kind::Pod) else { return Ok(()) };
        let (name, node) = (name_of(target), &target["spec"]["nodeName"]);
        let listed: Value = serde_json::from_str(mark(target, marks::VICTIMS)).unwrap_or_default();
        let listed = listed[node.text()].items();
        let is_listed = |twin: &Value| listed.iter().any(|victim| victim["twin"] == uid(twin));
        let victims = || remote.values(Kind::Pod).filter(|twin| is_listed(twin) && !is_final(twin));
        let preemptor = target["metadata"]["labels"][marks::RESERVES].text();
        match &call.op {
            Op::Delete(_) if reason == Some(Reason::Preempted) => {
                let is_told = condition_of(target, "DisruptionTarget")["status"] == "True";
                require(is_told, || format!("{name} is preempted, and does not say so"))?;
                let twin = remote.values(Kind::Pod).find(|twin| pod_of(twin) == uid(target));
                let Some(twin) = twin.filter(|twin| is_live(twin) && is_quiet) else { return Ok(()) };
                let mut heirs = remote
                    .values(Kind::Pod)
                    .filter(|it| it["status"]["nominatedNodeName"] == twin["spec"]["nodeName"]);
                let is_for_one = heirs
                    .any(|heir| home_pod(self, pod_of(heir)).is_some_and(|pod| may_preempt(pod, target)));
                require(is_for_one, || {
                    format!("{name} is preempted, and no pod that may do so gets its room")
                })
            }
            // A victim has left by itself before its room was kept, so the pod is bound and may have none.
            Op::Delete(_) if !has_mark(target, marks::PREEMPTING) && victims().count() < listed.len() => {
                self.late.insert(preemptor.into());
                Ok(())
            }
            Op::Patch(_, patch) if has_mark(patch, marks::PREEMPTING) => {
                let wanted = home_pod(self, preemptor).map_or(0, gpus);
                let (all, least) = (victims().map(gpus).sum::<u64>(), victims().map(gpus).min().unwrap_or(0));
                // What is free, the remainder has shown. More than that can have come free since.
                let is_needed = gpus(target) + all - least < wanted || wanted == 0;
                require(is_needed, || format!("{name} has a victim too many"))
            }
            _ => Ok(()),
        }
    }

    /// The highest and the lowest priority of the pods and gangs that wait, and would fit in this remote.
    fn priorities_that_fit(&self, index: usize) -> Option<(i64, i64)> {
        let waiting = || self.clusters[0].values(Kind::Pod).filter(|pod| place_of(pod).is_none());
        let fits = |pod: &&Value| {
            let labels = &pod["metadata"]["labels"];
            let (gang, size) = (&labels[marks::GANG], labels[marks::GANG_SIZE].text().parse().unwrap_or(1));
            let members = waiting().filter(|it| it["metadata"]["labels"][marks::GANG] == *gang);
            let is_free =
                members.filter(|it| !has_mark(it, marks::PLACE) || gang.is_null()).count() as u64 >= size;
            is_free && !self.unsteered.contains(gang.text()) && room(self, index, pod) >= size
        };
        let priorities = || waiting().filter(fits).map(of);
        priorities().max().zip(priorities().min())
    }

    /// In a world that has settled, deletes a pod that runs, and sees who gets its room.
    pub(super) fn free_room(&mut self) {
        let pods = self.clusters[0].copied(Kind::Pod).into_iter();
        let is_plain = |pod: &Value| is_live(pod) && pod["metadata"]["ownerReferences"].is_null();
        let runs = pods.filter_map(|(key, pod)| Some((key, place_of(&pod).filter(|_| is_plain(&pod))?, pod)));
        let mut runs: Vec<(Key, usize, _)> = runs.collect();
        self.random.shuffle(&mut runs);
        let is_first = |index: usize| (index == 0) == self.drifts;
        let Some((key, index, pod)) = runs.into_iter().max_by_key(|(_, index, _)| is_first(*index)) else {
            return;
        };
        let has_twin =
            |world: &Self| world.clusters[index].values(Kind::Pod).any(|twin| pod_of(twin) == uid(&pod));
        let unbound = self.clusters[0]
            .values(Kind::Pod)
            .filter(|pod| place_of(pod).is_none() && !has_mark(pod, marks::PLACE));
        let unbound: Vec<String> = unbound.map(|pod| uid(pod).into()).collect();
        // Room that the end of a gang's work frees would be a second event, and so would a twin that lost its room.
        let is_still = self.late.is_empty()
            && self.clusters.iter().flat_map(|it| it.values(Kind::Pod)).all(|pod| {
                !is_live(pod)
                    || is_placeholder(pod)
                    || pod["status"]["phase"] != "Running"
                    || pod["metadata"]["labels"][super::RUNS_FOR].text().parse().unwrap_or(u64::MAX)
                        == u64::MAX
            });
        self.delete_pod(&key);
        let end = self.now.0 + 40_000;
        while has_twin(self) && self.now.0 < end && self.fault.is_none() {
            self.pass(1);
        }
        let is_judged = is_still && index > 0 && (index != 1 || self.limit.is_none());
        let Some((highest, lowest)) = self.priorities_that_fit(index).filter(|_| is_judged) else { return };
        self.tally.contests += usize::from(lowest < highest);
        let bound = |world: &Self| -> Vec<Value> {
            let all = unbound.iter().filter_map(|it| home_pod(world, it));
            all.filter(|pod| place_of(pod).is_some()).cloned().collect()
        };
        while bound(self).is_empty() && self.now.0 < end && self.fault.is_none() {
            self.pass(1);
        }
        // With room for both, either may be bound first. A gang takes longer.
        self.pass(2000);
        let bound = bound(self);
        if bound.iter().all(|pod| of(pod) < highest && place_of(pod) == Some(index)) {
            let fault = |pod| format!("{} gets room before a pod of a higher priority", name_of(pod));
            self.fault = self.fault.take().or(bound.first().map(fault));
        }
    }
}
