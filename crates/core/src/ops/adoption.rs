//! Settling an orphan, under the operator's own credentials.

use serde_json::{Value, json};

use super::plan::{Go, Seen, require, write};
use crate::api::{Json, Key, Kind, Meta, Query, Request, Side, annotation, marks, selects};
use crate::model::{Owner, Twin, Verdict, is_orphan};
use crate::spec::{EPHEMERAL, is_alias, metadata};
use crate::translate;
use crate::translate::fields;

/// The copies that bring traffic to a twin or keep it away. They stay without their originals only for an orphan.
const SURROUNDINGS: [Kind; 2] = [Kind::Service, Kind::NetworkPolicy];

/// The original of such a copy, if the copy selects this twin.
fn surrounding(twin: &Twin, object: &Value, copy: &Value) -> Option<Key> {
    let spec = &copy["spec"];
    let of_service = spec.get("selector").map(|labels| json!({"matchLabels": labels}));
    let owner = Owner::read(copy)?;
    (owner.home_id == twin.owner.home_id
        && owner.node == twin.owner.node
        && selects(of_service.as_ref().unwrap_or(&spec["podSelector"]), &object["metadata"]["labels"]))
    .then_some(owner.home)
}

/// Puts the operator's word on an orphan. The agent confirms that it is one, and carries it out.
pub fn give_verdict(twin: &Twin, verdict: Verdict) -> Request {
    Request::annotate(Side::Remote, Kind::Pod, &twin.meta, marks::VERDICT, verdict.name())
}

/// Gives an orphan a home pod: `holder`, if a pod has its name, and else one made from the twin.
pub fn give_home(twin: &Twin, object: &Value, holder: Option<&Value>) -> Request {
    if let Some(holder) = holder {
        return Request::annotate(Side::Home, Kind::Pod, &Meta::read(holder), marks::ADOPTS, &*twin.meta.uid);
    }
    let annotations = &object["metadata"]["annotations"];
    let stored = |key: &str| serde_json::from_str::<Value>(annotations[key].text()).unwrap_or_default();
    let mut metadata = metadata::from_home(&object["metadata"]);
    metadata.slot("annotations").set(marks::ADOPTS, &*twin.meta.uid);

    let mut spec = object["spec"].clone();
    if twin.owner.hashed {
        translate::single::restore(&mut spec, &stored(marks::HOME_REFERENCES));
    }
    translate::restore_references(&twin.owner.home.name, &mut spec, &stored(marks::TOKENS));
    let claims = stored(marks::HOME_CLAIMS);
    for claim in
        spec.items_mut("volumes").iter_mut().filter_map(|volume| volume.get_mut("persistentVolumeClaim"))
    {
        claim.set("claimName", claims[claim["claimName"].text()].clone());
    }
    spec.retain("hostAliases", |alias| !is_alias(alias));
    spec.remove(EPHEMERAL);
    translate::scheduling::drop_merged_keys(&mut spec);
    fields::remove_settled_at_home(&mut spec);
    spec.set("nodeName", &*twin.owner.node);
    spec.set("serviceAccountName", annotations[marks::HOME_ACCOUNT].clone());
    Request::create(Side::Home, Kind::Pod, &twin.owner.home, json!({"metadata": metadata, "spec": spec}))
}

/// The orphan as it is now, unless it is gone or the agent has given it to another pod.
fn again<'a>(orphan: &Twin, seen: &'a Seen) -> Go<Option<(Twin, &'a Value)>> {
    let object = seen.get(Side::Remote, Kind::Pod, &orphan.meta.key)?;
    let twin = Twin::read(object).filter(|twin| twin.meta.uid == orphan.meta.uid);
    Ok(twin.filter(|twin| twin.pod_uid == orphan.pod_uid).map(|twin| (twin, object)))
}

fn mark(twin: &Twin, verdict: Verdict) -> Go {
    write("marking the orphan", (twin.verdict != Some(verdict)).then(|| give_verdict(twin, verdict)))
}

/// The plan of `holdfast orphans --delete`.
pub fn condemn_orphan(orphan: &Twin, seen: &Seen) -> Go {
    let found = again(orphan, seen)?;
    let is_gone = seen.get(Side::Remote, Kind::Pod, &orphan.meta.key)?.is_null();
    require(found.is_some() || is_gone, || "it has been adopted or replaced since it was listed".into())?;
    found.map_or(Ok(()), |(twin, _)| mark(&twin, Verdict::Delete))
}

/// The plan of `holdfast orphans --adopt`.
pub fn adopt(orphan: &Twin, seen: &Seen) -> Go {
    let Some((twin, object)) = again(orphan, seen)? else {
        let now = seen.get(Side::Remote, Kind::Pod, &orphan.meta.key)?;
        return require(Meta::read(now).uid == orphan.meta.uid, || "it is gone".into());
    };
    require(!twin.meta.terminating, || "it is being deleted already".into())?;
    let holder = Some(seen.get(Side::Home, Kind::Pod, &twin.owner.home)?).filter(|pod| !pod.is_null());
    require(is_orphan(&twin, holder.map(Meta::read).as_ref()), || "its own pod is back".into())?;
    let mut lost = Vec::new();
    for kind in SURROUNDINGS {
        let own = Query::default().label(marks::NODE, &twin.owner.node);
        for copy in seen.list_in(Side::Remote, kind, &twin.meta.key.namespace, own)? {
            if let Some(original) = surrounding(&twin, object, copy)
                && seen.get(Side::Home, kind, &original)?.is_null()
            {
                lost.push(format!("{} {original} (copy {})", kind.name(), Meta::read(copy).key.name));
            }
        }
    }
    require(lost.is_empty(), || {
        format!(
            "once adopted it would lose what home no longer has: {}; create each at home, or delete its copy",
            lost.join(", ")
        )
    })?;
    // The mark comes first, so that the quarantine cannot end between the two.
    mark(&twin, Verdict::Adopt)?;
    let has_home = holder.is_some_and(|pod| annotation(pod, marks::ADOPTS) == &*twin.meta.uid);
    write("giving it a home pod", (!has_home).then(|| give_home(&twin, object, holder)))
}

/// Takes back the mark of an adoption that has failed.
pub fn retract(orphan: &Twin, seen: &Seen) -> Go {
    let marked = again(orphan, seen)?.filter(|(twin, _)| twin.verdict == Some(Verdict::Adopt));
    let unmark = |(twin, _): (Twin, _)| {
        Request::annotate(Side::Remote, Kind::Pod, &twin.meta, marks::VERDICT, Value::Null)
    };
    write("taking the mark back", marked.map(unmark))
}
