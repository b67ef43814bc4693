//! Another cluster takes the remote's address, too quickly for the link to count as down.

use holdfast_core::api::{Failure, Kind, Side};
use holdfast_core::object::{Class, Key};
use holdfast_core::time::Instant;
use holdfast_sim::Stage;
use holdfast_sim::acts::{Act, Shape};
use holdfast_sim::server::Server;
use serde_json::json;

fn pass(stage: &mut Stage, millis: u64) {
    for _ in 0..millis / 50 {
        stage.now = Instant(stage.now.0 + 50);
        stage.poll(0);
        loop {
            if let Some(mut message) = stage.outbox.pop() {
                stage.serve(&mut message);
                let outcome = message.outcome.take().unwrap();
                stage.reply(&mut message, outcome);
            } else if let Some(index) = stage.streams.iter().position(|stream| stream.has_work()) {
                stage.flow(index, usize::MAX);
            } else {
                break;
            }
        }
    }
}

#[test]
fn nothing_is_written_to_it_whenever_it_comes_and_gets_its_id() {
    for (arrives, nameless) in (500..2500).step_by(250).flat_map(|arrives| [(arrives, 0), (arrives, 3000)]) {
        let mut stage = Stage::new(|_| {});
        let shape =
            Shape { class: Class::Movable, secret: Some(false), token: true, claim: false, policy: None };
        Act::CreatePod("a", shape).perform(&mut stage);
        stage.boot(0, 0);
        pass(&mut stage, arrives);
        assert_eq!(stage.remote.all(Kind::Pod).count(), 1);

        stage.remote = Server::new("other");
        stage.remote.version = 10_000;
        let cut = stage.streams.iter_mut().filter(|stream| stream.watch.side == Side::Remote);
        cut.for_each(|stream| stream.sever(Failure::Unknown("connection reset".into())));
        pass(&mut stage, nameless);
        stage.create(Side::Remote, Kind::Namespace, &Key::global("kube-system"), json!({}));
        pass(&mut stage, 20_000);
        assert_eq!(stage.remote.objects.len(), 1, "after {arrives} and {nameless} ms");
    }
}
