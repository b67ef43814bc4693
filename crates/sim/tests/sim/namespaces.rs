//! A remote namespace goes only when an inventory shows that nobody could miss anything in it.

use holdfast_core::api::{Failure, Key, Kind, Side};
use holdfast_sim::acts::Act;
use holdfast_sim::names::custom;
use holdfast_sim::{Stage, Tamper};
use serde_json::json;

use crate::scripted::{PLAIN, offloaded, pass, twin};

/// Longer than a quarantine, and than the pause between two looks.
const LONG: u64 = 700_000;

#[test]
fn an_abandoned_namespace_stays_while_it_holds_anothers_object_or_cannot_be_listed() {
    let mut stage = offloaded(PLAIN);
    let place = twin(&stage).namespace;
    let stays = |stage: &Stage| stage.remote.get(Kind::Namespace, &Key::global(place.clone())).is_some();
    let (kind, key) = (custom("snapshots", "Snapshot").into_kind(), Key::new(place.clone(), "backup"));
    stage.create(Side::Remote, kind, &key, json!({}));
    for act in [Act::DeletePod("a"), Act::DeleteEmptyNamespace] {
        act.perform(&mut stage);
        pass(&mut stage, LONG);
    }
    assert!(stays(&stage));

    stage.tamper.call = |_, call| (call.kind == Kind::All).then(|| Err(Failure::Unknown("no answer".into())));
    stage.delete(Side::Remote, kind, &key, None);
    pass(&mut stage, LONG);
    assert!(stays(&stage));

    stage.tamper = Tamper::NONE;
    pass(&mut stage, LONG);
    assert!(!stays(&stage));
}
