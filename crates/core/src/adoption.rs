//! How the commands find orphans, and what `holdfast orphans` writes, under the operator's own credentials.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::api::{Kind, Request, Side};
use crate::json::Json;
use crate::marks;
use crate::object::{Key, Meta, Owner, Twin, Verdict};
use crate::orphans::is_orphan;
use crate::selector::selects;
use crate::translate::{self, fields, metadata};

/// All of home's pods, by one consistent list. List the twins first, or a new pod's would look orphaned.
pub struct Census(BTreeMap<Key, Value>);

impl Census {
    /// Nothing for an answer that is not a whole list.
    pub fn read(list: &Value) -> Option<Self> {
        let is_whole =
            list["metadata"]["resourceVersion"].is_string() && list["metadata"]["continue"].text().is_empty();
        is_whole.then(|| {
            Self(list["items"].items().iter().map(|pod| (Meta::read(pod).key, pod.clone())).collect())
        })
    }

    /// The pod that has the name which this twin stands for.
    pub fn holder(&self, twin: &Twin) -> Option<&Value> {
        self.0.get(&twin.owner.home)
    }

    pub fn is_orphan(&self, twin: &Twin) -> bool {
        is_orphan(twin, self.holder(twin).map(Meta::read).as_ref())
    }
}

/// The copies that bring traffic to a twin or keep it away. They stay without their originals only for an orphan.
pub const SURROUNDINGS: [Kind; 2] = [Kind::Service, Kind::NetworkPolicy];

/// The original of such a copy, if the copy selects this twin.
pub fn surrounding(twin: &Twin, object: &Value, copy: &Value) -> Option<Key> {
    let spec = &copy["spec"];
    let of_service = spec.get("selector").map(|labels| json!({"matchLabels": labels}));
    let owner = Owner::read(copy)?;
    (owner.home_id == twin.owner.home_id
        && owner.node == twin.owner.node
        && selects(of_service.as_ref().unwrap_or(&spec["podSelector"]), &object["metadata"]["labels"]))
    .then_some(owner.home)
}

/// Takes back the mark of an adoption that failed. `now` is what has the twin's name now.
pub fn retract(twin: &Twin, now: &Value) -> Option<Request> {
    let now =
        Twin::read(now).filter(|now| now.meta.uid == twin.meta.uid && now.verdict == Some(Verdict::Adopt))?;
    Some(Request::annotate(Side::Remote, Kind::Pod, &now.meta, marks::VERDICT, Value::Null))
}

/// Puts the operator's word on an orphan. The agent confirms that it is one, and carries it out.
pub fn pronounce(twin: &Twin, verdict: Verdict) -> Request {
    Request::annotate(Side::Remote, Kind::Pod, &twin.meta, marks::VERDICT, verdict.name())
}

/// Gives an orphan a home pod: `holder`, if a pod has its name, and else one made from the twin.
pub fn give_home(twin: &Twin, object: &Value, holder: Option<&Value>) -> Request {
    if let Some(holder) = holder {
        return Request::annotate(Side::Home, Kind::Pod, &Meta::read(holder), marks::ADOPTS, &*twin.meta.uid);
    }
    let annotations = &object["metadata"]["annotations"];
    let mut metadata = metadata::from_home(&object["metadata"]);
    metadata.slot("annotations").set(marks::ADOPTS, &*twin.meta.uid);

    let mut spec = object["spec"].clone();
    let tokens = serde_json::from_str(annotations[marks::TOKENS].text()).unwrap_or_default();
    if twin.owner.hashed {
        translate::single::restore(
            &mut spec,
            &serde_json::from_str(annotations[marks::HOME_REFERENCES].text()).unwrap_or_default(),
        );
    }
    translate::restore_references(&twin.owner.home.name, &mut spec, &tokens);
    let claims: Value = serde_json::from_str(annotations[marks::HOME_CLAIMS].text()).unwrap_or_default();
    for claim in
        spec.items_mut("volumes").iter_mut().filter_map(|volume| volume.get_mut("persistentVolumeClaim"))
    {
        claim.set("claimName", claims[claim["claimName"].text()].clone());
    }
    spec.retain("hostAliases", |alias| !translate::resolution::is_alias(alias));
    spec.remove(translate::EPHEMERAL);
    translate::scheduling::drop_merged_keys(&mut spec);
    fields::remove_settled_at_home(&mut spec);
    spec.set("nodeName", &*twin.owner.node);
    spec.set("serviceAccountName", annotations[marks::HOME_ACCOUNT].clone());
    Request::create(Side::Home, Kind::Pod, &twin.owner.home, json!({"metadata": metadata, "spec": spec}))
}
