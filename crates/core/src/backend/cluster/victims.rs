//! Which pods of a lower priority could make room for a pod, from the least harm to the most.
//!
//! Other tenants' pods may be hidden, so how much a node has free is not known. Each plan says how much it would need.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::api::{Key, Kind, Resources};
use crate::engine::Flow;
use crate::model::{HomePod, OnCluster, Placeholder, Victim, Victims};

const MOST_PLANS: usize = 64;
const MOST_NODES: usize = 32;

/// In the scheduler's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Harm {
    over_budget: usize,
    highest: i32,
    pods: usize,
}

#[derive(Debug, Hash)]
pub struct Plan {
    harm: Harm,
    /// What a node must have free besides the room of its victims.
    pub rest: Resources,
    pub victims: Victims,
}

struct Candidate {
    victim: Victim,
    priority: i32,
    requests: Resources,
    is_over_budget: bool,
}

#[derive(Clone)]
struct Choice<'a> {
    harm: Harm,
    /// Of the resources that are scarce.
    lacks: Resources,
    chosen: Vec<&'a Candidate>,
}

impl Choice<'_> {
    fn is_as_good_as(&self, other: &Self) -> bool {
        let (own, others) = (self.harm, other.harm);
        own.over_budget <= others.over_budget
            && own.highest <= others.highest
            && own.pods <= others.pods
            && self.lacks.fits_in(&other.lacks)
    }
}

/// The sets of one node's pods that no other set betters. So the first that is enough has no pod too many.
fn choices<'a>(scarce: &Resources, candidates: &'a [Candidate]) -> Vec<Choice<'a>> {
    let harm = Harm { over_budget: 0, highest: i32::MIN, pods: 0 };
    let mut all = vec![Choice { harm, lacks: scarce.clone(), chosen: Vec::new() }];
    for candidate in candidates {
        for mut more in all.clone() {
            more.harm.over_budget += usize::from(candidate.is_over_budget);
            more.harm.highest = more.harm.highest.max(candidate.priority);
            more.harm.pods += 1;
            more.lacks.subtract(&candidate.requests);
            more.chosen.push(candidate);
            if !all.iter().any(|other| other.is_as_good_as(&more)) {
                all.retain(|other| !more.is_as_good_as(other));
                all.push(more);
            }
        }
        all.sort_by_key(|choice| choice.harm);
        all.truncate(MOST_PLANS);
    }
    all.retain(|choice| !choice.chosen.is_empty());
    all
}

/// `verdict` is the remote scheduler's. It only narrows the search, since each plan is put to that scheduler.
fn arrange(wanted: &Resources, verdict: &str, nodes: &BTreeMap<&str, Vec<Candidate>>) -> Vec<Plan> {
    let wanted = wanted.clone().only(|name| name != "pods");
    let named = wanted.clone().only(|name| verdict.contains(&format!("Insufficient {name}")));
    let scarce = if named.is_nothing() { &wanted } else { &named };
    let each =
        nodes.iter().flat_map(|(node, pods)| choices(scarce, pods).into_iter().map(move |it| (*node, it)));
    let mut each: Vec<_> = each.collect();
    each.sort_by_key(|(_, choice)| choice.harm);
    let mut plans: Vec<Plan> = Vec::new();
    for (node, Choice { harm, chosen, .. }) in each {
        let mut rest = wanted.clone();
        chosen.iter().for_each(|it| rest.subtract(&it.requests));
        let own = (node.to_owned(), chosen.iter().map(|it| it.victim.clone()).collect());
        let is_alike =
            |plan: &Plan| plan.harm == harm && plan.rest == rest && plan.victims.len() < MOST_NODES;
        match plans.iter().position(is_alike) {
            Some(alike) => plans[alike].victims.extend([own]),
            None if plans.len() < MOST_PLANS => plans.push(Plan { harm, rest, victims: [own].into() }),
            None => {}
        }
    }
    plans
}

/// The nodes on which room is about to come free, or whose pods another preemption counts on.
fn unsettled<'a>(world: &OnCluster<'a>, pod: &HomePod) -> BTreeSet<&'a str> {
    let going = world.node.pods.values().filter(|other| other.meta.terminating && !other.phase.is_final());
    let going = going.filter_map(|other| world.recorded_twin(other)?.node.as_deref());
    let goes_first = |other: &Placeholder| {
        let bid = world.node.bids.pods.get(other.pod()).filter(|bid| bid.waits);
        bid.is_none_or(|bid| (bid.priority, &bid.uid) > (pod.priority, &pod.meta.uid))
    };
    let others =
        world.cluster.placeholders_with_room().filter(|it| it.is_remainder() && it.pod_uid != pod.meta.uid);
    going.chain(others.filter(|it| goes_first(it)).filter_map(|it| it.node.as_deref())).collect()
}

/// Also says whether some node was left out because its room is about to change.
pub fn plans(world: &OnCluster, pod: &HomePod, verdict: &str) -> Flow<(Vec<Plan>, bool)> {
    let mut lower = world.node.below(pod.priority);
    lower.retain(|other| !other.meta.terminating && pod.may_preempt(other));
    if lower.is_empty() {
        return Ok((Vec::new(), false));
    }
    world.counted().and(world.home.known_originals(Kind::PodDisruptionBudget))?;
    lower.sort_by_key(|other| (other.priority, Reverse(other.created)));
    let unsettled = unsettled(world, pod);
    let (mut nodes, mut used) =
        (BTreeMap::<&str, Vec<Candidate>>::new(), BTreeMap::<(&str, &Key), u64>::new());
    for other in lower {
        let Some(twin) = world.recorded_twin(other).filter(|twin| twin.is_viable()) else { continue };
        let Some(node) = twin.node.as_deref().filter(|node| !unsettled.contains(node)) else { continue };
        let mut is_over_budget = false;
        for (budget, allowed) in world.home.budgets_over(other) {
            let used = used.entry((node, budget)).or_default();
            *used += 1;
            is_over_budget |= *used > allowed;
        }
        let Key { namespace, name } = &other.meta.key;
        let victim = Victim {
            namespace: namespace.to_string(),
            name: name.to_string(),
            twin: twin.meta.uid.to_string(),
        };
        let candidate =
            Candidate { victim, priority: other.priority, requests: other.requests(), is_over_budget };
        nodes.entry(node).or_default().push(candidate);
    }
    Ok((arrange(&pod.requests(), verdict, &nodes), !unsettled.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pod is its node, name, priority and requests. A budget protects one whose name is in capitals.
    fn planned(wanted: &str, verdict: &str, pods: &[(&'static str, &str, i32, &str)]) -> Vec<String> {
        let mut nodes = BTreeMap::<&str, Vec<Candidate>>::new();
        for &(node, name, priority, requests) in pods {
            let victim = Victim { namespace: String::new(), name: name.into(), twin: String::new() };
            let (requests, is_over_budget) = (requests.parse().unwrap(), name == name.to_uppercase());
            nodes.entry(node).or_default().push(Candidate { victim, priority, requests, is_over_budget });
        }
        let told = |plan: &Plan| {
            let names = plan.victims.values().map(|all| all.iter().map(|it| &*it.name).collect::<String>());
            format!("{} +{}", names.collect::<Vec<_>>().join("|"), plan.rest.amount("cpu") / 1000)
        };
        arrange(&wanted.parse().unwrap(), verdict, &nodes).iter().map(told).collect()
    }

    #[test]
    fn the_least_harm_comes_first_and_no_pod_goes_for_nothing() {
        let sizes = [("1", "a", 0, "cpu=1"), ("1", "b", 0, "cpu=2"), ("1", "c", 0, "cpu=1")];
        assert_eq!(planned("cpu=3", "", &sizes), ["b +1", "ab +0"]);
        let ranks =
            [("1", "A", 0, "cpu=2"), ("2", "b", 5, "cpu=2"), ("3", "c", 1, "cpu=2"), ("4", "d", 1, "cpu=2")];
        assert_eq!(planned("cpu=2", "", &ranks), ["c|d +0", "b +0", "A +0"]);
        let mixed = [("1", "a", 0, "cpu=2"), ("1", "g", 1, "cpu=1,a.io/gpu=1")];
        assert_eq!(planned("cpu=3,a.io/gpu=1", "1 Insufficient a.io/gpu.", &mixed), ["g +2"]);
        assert_eq!(planned("cpu=3,a.io/gpu=1", "", &mixed), ["a +1", "g +2", "ag +0"]);
        assert!(planned("memory=1Gi,pods=1", "", &sizes).is_empty());
    }
}
