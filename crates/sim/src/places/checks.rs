//! What must hold at every instant, and what must hold in the end. None of it uses the core's own code.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_core::api::{Json, Kind, condition_of, marks, name_of};
use serde_json::Value;

use super::kubernetes::{gpus, is_placeholder};
use super::room::{place_of, room};
use super::{PLACES, Verdict, World, priorities, replicas, require};
use crate::objects::{is_final, is_live, pod_of, uid};

fn gangs(world: &World) -> BTreeMap<&str, Vec<&Value>> {
    let mut gangs: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
    for pod in world.clusters[0].values(Kind::Pod).filter(|pod| is_live(pod)) {
        let gang =
            pod["metadata"]["labels"][marks::GANG].as_str().filter(|gang| !world.unsteered.contains(*gang));
        gang.into_iter().for_each(|gang| gangs.entry(gang).or_default().push(pod));
    }
    gangs
}

pub fn is_safe(world: &World) -> Verdict {
    let home = &world.clusters[0];
    for (gang, pods) in gangs(world) {
        let places: BTreeSet<&str> = pods.iter().filter_map(|pod| Some(PLACES[place_of(pod)?])).collect();
        require(places.len() <= 1, || format!("{gang} is split between {places:?}"))?;
    }
    for (index, remote) in world.clusters.iter().enumerate().skip(1) {
        for twin in remote.values(Kind::Pod).filter(|pod| !pod_of(pod).is_empty()) {
            let pod = home.values(Kind::Pod).find(|pod| uid(pod) == pod_of(twin));
            require(pod.is_none_or(|pod| place_of(pod) == Some(index)), || {
                format!("{} has a twin in a place that it is not bound to", name_of(twin))
            })?;
        }
    }
    for pod in home.values(Kind::Pod) {
        let place = place_of(pod).map(|place| PLACES[place]);
        require(place.is_none_or(|place| world.order.contains(&place)), || {
            format!("{} is outside its order", name_of(pod))
        })?;
    }
    let used: u64 = world.clusters[1]
        .values(Kind::Pod)
        .filter(|pod| !pod_of(pod).is_empty() && is_live(pod))
        .map(gpus)
        .sum();
    require(world.limit.is_none_or(|most| used <= most), || {
        format!("the namespace has {used} GPUs, which is over its limit")
    })
}

pub fn is_settled(world: &mut World) -> Verdict {
    let (home, gangs) = (&world.clusters[0], gangs(world));
    let in_order = || (0..world.clusters.len()).filter(|index| world.order.contains(&PLACES[*index]));
    let mut waiting = 0;
    for pod in home.values(Kind::Pod).filter(|pod| !is_final(pod)) {
        let (name, gang) = (name_of(pod), pod["metadata"]["labels"][marks::GANG].as_str());
        // Such a pod may have lost the room that was kept for it.
        let members = gang.and_then(|gang| gangs.get(gang)).map_or(&[][..], Vec::as_slice);
        if members.iter().chain([&pod]).any(|pod| world.late.contains(uid(pod))) {
            continue;
        }
        if place_of(pod).is_some() {
            require(pod["status"]["phase"] == "Running", || format!("{name} is bound, and does not run"))?;
            replicas::has_drifted(world, pod)?;
            continue;
        }
        waiting += 1;
        if gang.is_some_and(|gang| world.unsteered.contains(gang)) {
            continue;
        }
        let size: u64 = pod["metadata"]["labels"][marks::GANG_SIZE].text().parse().unwrap_or(1);
        let has_begun = members.iter().any(|other| {
            place_of(other).is_some() || !other["metadata"]["annotations"][marks::PLACE].is_null()
        });
        // A successor waits for room where its gang is, and home's scheduler can give a gang's room to another pod.
        let is_excused = name.contains("again")
            || members.iter().any(|other| other["metadata"]["annotations"][marks::PLACE] == PLACES[0]);
        require(!has_begun || is_excused, || format!("{name} waits, although its gang has begun"))?;
        for index in in_order().filter(|_| !has_begun) {
            let (place, is_whole) = (PLACES[index], gang.is_none() || members.len() as u64 >= size);
            require(!is_whole || room(world, index, pod) < size, || {
                format!("{name} waits, although {place} has room: {}", pod["status"])
            })?;
            require(index == 0 || gang.is_some() || !priorities::could_preempt(world, index, pod), || {
                format!("{name} waits, although it could preempt in {place}")
            })?;
            let said = condition_of(pod, &format!("{}{place}", marks::ANSWER))["message"].text();
            require(index == 0 || !said.is_empty(), || {
                format!("{name} waits, and does not say why it is not in {place}")
            })?;
        }
    }
    for placeholder in
        world.clusters.iter().flat_map(|cluster| cluster.values(Kind::Pod)).filter(|pod| is_placeholder(pod))
    {
        let pod =
            home.values(Kind::Pod).find(|pod| placeholder["metadata"]["labels"][marks::RESERVES] == uid(pod));
        let waits =
            pod.is_some_and(|pod| place_of(pod).is_none()) && placeholder["spec"]["nodeName"].is_null();
        require(waits, || format!("{} is left over", name_of(placeholder)))?;
    }
    world.tally.left_waiting = waiting;
    Ok(())
}
