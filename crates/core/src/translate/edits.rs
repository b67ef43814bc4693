//! What can change on a running pod, and the patches that make its twin follow.

use serde_json::{Value, json};

use super::{hostname, links, references, single};
use crate::api::{Json, includes, short_hash};
use crate::config::Config;
use crate::model::{HomePod, Twin};
use crate::spec;
use crate::spec::{CONTAINER_LISTS, EPHEMERAL, Need, has_run, metadata, own_containers};

/// What was last sent, so that the remote's own changes, such as a mirrored image, are not fought.
pub(super) fn digests(passed_on: &Value, spec: &Value) -> [(&'static str, String); 2] {
    let images: Vec<&str> = own_containers(spec).map(|container| container["image"].text()).collect();
    [("metadata", short_hash(&passed_on.to_string())), ("images", short_hash(&images.join(" ")))]
}

/// Labels, annotations, images and the deadline, as a strategic patch.
pub fn changes(pod: &HomePod, spec: &Value, twin: &Twin) -> Option<Value> {
    let (passed_on, mut patch) = (pod.passed_on.unpack(), Value::Null);
    let digests = digests(&passed_on, spec);
    let [metadata_changed, images_changed] =
        digests.each_ref().map(|(_, digest)| !twin.synced.contains(digest));
    if metadata_changed || images_changed {
        metadata::apply(patch.slot("metadata"), &passed_on, &twin.synced, Some(digests));
        metadata::print_whole(patch.slot("metadata"), &passed_on, &pod.spec.unpack());
    }
    for list in CONTAINER_LISTS.into_iter().filter(|list| images_changed && !spec[list].is_null()) {
        let images = spec[list].items().iter().map(|c| json!({"name": c["name"], "image": c["image"]}));
        patch.slot("spec").set(list, images.collect::<Value>());
    }
    if images_changed && twin.corrects_hosts {
        patch.slot("spec").prepend("initContainers", hostname::borrowed_image(&pod.spec.unpack()));
    }
    let deadline =
        spec["activeDeadlineSeconds"].as_u64().map(|all| all.saturating_sub(twin.seconds_used).max(1));
    if let Some(seconds) = deadline.filter(|seconds| twin.deadline.is_none_or(|set| *seconds < set)) {
        patch.slot("spec").set("activeDeadlineSeconds", seconds);
    }
    (!patch.is_null()).then_some(patch)
}

/// The part of a spec that a resize changes. Null if it has no resources.
pub fn sizes(spec: &Value) -> Value {
    let mut sizes = Value::Null;
    sizes.set("resources", spec["resources"].clone());
    for list in CONTAINER_LISTS {
        let sized =
            spec[list].items().iter().filter(|container| container["resources"].entries().next().is_some());
        sizes.append(
            list,
            sized.map(|container| json!({"name": container["name"], "resources": container["resources"]})),
        );
    }
    sizes
}

pub fn size_digest(sizes: &Value) -> Option<String> {
    (!sizes.is_null()).then(|| short_hash(&sizes.to_string()))
}

/// Whether a twin's spec has these sizes. The remote may have added defaults, and containers.
pub fn has_sizes(spec: &Value, sizes: &Value) -> bool {
    includes(&spec["resources"], &sizes["resources"])
        && CONTAINER_LISTS.into_iter().all(|list| {
            let has = |wanted: &Value| includes(spec[list].item("name", wanted["name"].text()), wanted);
            sizes[list].items().iter().all(has)
        })
}

/// Whether the twin has been given every edit of the pod, and its kubelet has seen them.
pub fn are_followed(pod: &HomePod, spec: &Value, twin: &Twin) -> bool {
    !twin.unobserved
        && size_digest(&sizes(spec)).is_none_or(|digest| digest == *twin.sized)
        && new_ephemerals(pod, spec, twin).is_empty()
        && changes(pod, spec, twin).is_none()
}

/// The ephemeral containers that the twin lacks, and that have neither run nor ended.
pub fn new_ephemerals<'a>(pod: &HomePod, spec: &'a Value, twin: &Twin) -> Vec<&'a Value> {
    let is_new = |container: &&Value| {
        let name = container["name"].text();
        !twin.ephemerals.iter().any(|added| **added == *name)
            && !has_run(&pod.status.unpack()["ephemeralContainerStatuses"].item("name", name)["state"])
    };
    spec[EPHEMERAL].items().iter().filter(is_new).collect()
}

/// The patch that adds an ephemeral container, and what that refers to.
pub fn ephemeral(config: &Config, pod: &HomePod, container: &Value) -> (Value, Vec<Need>) {
    let mut added = json!({EPHEMERAL: [container]});
    links::give(config, pod, &mut added);
    let needs = spec::needs(&pod.meta.key.name, &added);
    references::redirect(&pod.meta.key.name, &mut added);
    single::rename(config, &pod.meta.key, &mut added);
    (json!({"spec": added}), needs)
}
