//! The Nodes that home has besides ours.

use holdfast_core::api::{Instant, Json, Key, Kind, Side};
use holdfast_sim::Stage;
use holdfast_sim::acts::Act;
use serde_json::json;

use crate::scripted::{PLAIN, pass, step};

/// The agent reads it to choose a provider ID, and the answer is newer than its list of its own Node.
#[test]
fn a_real_node_that_reports_during_the_first_start_is_not_taken_for_ours() {
    let (mut stage, real) = (Stage::new(|_| {}), Key::global("a-real-node"));
    stage.create(Side::Home, Kind::Node, &real, json!({}));
    stage.boot(0, 0);
    let mut reads = 0;
    for _ in 0..40 {
        stage.now = Instant(stage.now.0 + 50);
        stage.poll(0);
        while step(&mut stage, |_| true) {
            if stage.outbox.iter().any(|message| message.call.key == real) {
                reads += 1;
                stage.edit(Side::Home, Kind::Node, &real, |node| node.set("status", json!({"beat": reads})));
            }
        }
    }
    assert!(reads > 0, "the agent no longer reads real nodes");
    Act::CreatePod("a", PLAIN).perform(&mut stage);
    pass(&mut stage, 2000);
    assert_eq!(stage.remote.all(Kind::Pod).count(), 1);
}
