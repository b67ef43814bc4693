//! Fuzzing: whatever a cluster sends, the core neither panics nor spins.

use std::sync::Arc;

use fastrand::Rng;
use holdfast_core::api::{WatchEvent, fingerprint};
use holdfast_sim::{Run, Tamper};
use serde_json::{Value, json};

fn nonsense(random: &mut Rng) -> Value {
    let record =
        r#"{"format":1,"pod":"h6","remote":"r1","namespace":"ns","name":"a","losses":18446744073709551615}"#;
    let all = json!([
        null, true, -1, 1e300, u64::MAX, i64::MIN, "", "é/../\n", "9999-12-30T00:00:00Z", "-009999-01-03T00:00:00Z",
        "failover:99999999999999h", record, [], [null, 1, [], {}], {}, {"name": {}},
    ]);
    all[random.usize(..16)].clone()
}

fn spoil(value: &mut Value, random: &mut Rng) {
    match value {
        _ if random.u8(..25) == 0 => *value = nonsense(random),
        Value::Array(items) => items.iter_mut().for_each(|item| spoil(item, random)),
        Value::Object(fields) => fields.values_mut().for_each(|field| spoil(field, random)),
        _ => {}
    }
}

fn spoiled(object: &Value) -> Arc<Value> {
    let mut object = object.clone();
    let mut random = Rng::with_seed(fingerprint(&object));
    if random.u8(..3) == 0 {
        spoil(&mut object, &mut random);
    }
    Arc::new(object)
}

#[test]
fn spoiled_objects_cause_no_panic() {
    let event = |_: &_, event| {
        Some(match event {
            WatchEvent::Listed(object) => WatchEvent::Listed(spoiled(&object)),
            WatchEvent::Changed(object) => WatchEvent::Changed(spoiled(&object)),
            WatchEvent::Removed(object) => WatchEvent::Removed(spoiled(&object)),
            other => other,
        })
    };
    let reports =
        (0..400).map(|seed| Run { tamper: Tamper { event, ..Tamper::NONE }, ..Run::new(seed) }.go());
    let (started, upset) = reports.fold((0, 0), |(started, upset), r| {
        (started + r.twins_started, upset + usize::from(r.violation.is_some()))
    });
    // A cluster that lies voids the promises. These only show that the lies reached working agents.
    assert!(started > 100 && upset > 0, "{started} twins started, {upset} runs upset");
}
