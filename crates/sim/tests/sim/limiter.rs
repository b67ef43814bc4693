//! Two limiters at once, with late watches, lost replies and restarts, against a home that asks for too much.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use holdfast_core::Config;
use holdfast_core::api::{
    Core, Failure, Input, Instant, Json, Key, Kind, Output, Start, Timestamp, Watch, marks, quantity,
};
use holdfast_core::limiter::Limiter;
use holdfast_core::naming::installed;
use holdfast_sim::server::{Call, Op, Server};
use serde_json::{Value, json};

const CAP: u128 = 10;
const KINDS: [Kind; 2] = [Kind::Pod, Kind::Claim];
/// An API server gives up on a write after this time.
const DEADLINE: Duration = Duration::from_secs(34);

fn size(kind: Kind, object: &Value) -> u128 {
    let path = if kind == Kind::Pod {
        "/spec/containers/0/resources/requests/cpu"
    } else {
        "/spec/resources/requests/storage"
    };
    object.pointer(path).and_then(|it| quantity::parse(it.text())).unwrap() / 1000
}

struct Process {
    core: Limiter,
    /// Each with the version that it has delivered.
    watches: BTreeMap<Kind, (Watch, u64)>,
    sent: Vec<(holdfast_core::api::Id, Call)>,
}

impl Process {
    fn new() -> Self {
        let core = Limiter::new("edge", "home", format!("cpu={CAP},storage={CAP}").parse().unwrap());
        Self { core, watches: BTreeMap::new(), sent: Vec::new() }
    }
}

/// A create or a resize on its way through the API server.
struct Write {
    kind: Kind,
    key: Key,
    object: Value,
    old: Option<Arc<Value>>,
    until: Instant,
}

struct Remote {
    server: Server,
    now: Instant,
    random: fastrand::Rng,
    limiters: [Process; 2],
    asked: BTreeMap<Arc<str>, Write>,
    admitted: Vec<Write>,
    reviews: u64,
    /// The planted fault: the ledger reads as empty.
    forgets: bool,
}

impl Remote {
    fn new(seed: u64, forgets: bool) -> Self {
        let mut server = Server::new("remote");
        let own = installed::remote_name(&Config::new("edge", "home"));
        let mut add =
            |kind, key: Key, body| drop(server.serve(kind, &key, &Op::Create(body), Timestamp(0)).unwrap());
        for (name, home) in
            [("kube-system", ""), (&*own, ""), ("east", "home"), ("west", "home"), ("other", "another")]
        {
            let labels = json!({marks::HOME: home, marks::NODE: "edge"});
            add(Kind::Namespace, Key::global(name), json!({"metadata": {"name": name, "labels": labels}}));
        }
        add(Kind::ConfigMap, Key::new(own, "limiter"), json!({"metadata": {"name": "limiter"}}));
        let spec = json!({"containers": [{"resources": {"requests": {"cpu": "99"}}}]});
        add(Kind::Pod, Key::new("other", "large"), json!({"metadata": {"name": "large"}, "spec": spec}));
        let (now, asked, admitted, reviews) = Default::default();
        let (random, limiters) = (fastrand::Rng::with_seed(seed), [Process::new(), Process::new()]);
        Self { server, now, random, limiters, asked, admitted, reviews, forgets }
    }

    fn used(&self, kind: Kind) -> u128 {
        self.server
            .all(kind)
            .filter(|(key, _)| *key.namespace != *"other")
            .map(|(_, it)| size(kind, it))
            .sum()
    }

    /// A resize if the name is taken, and else a create.
    fn ask(&mut self, which: usize, kind: Kind, key: Key, size: u128, is_dry_run: bool) {
        self.reviews += 1;
        let (old, review) = (self.server.get(kind, &key).cloned(), self.reviews.to_string());
        let uid = old.as_ref().map_or(&*review, |old| old["metadata"]["uid"].text());
        let resource = if kind == Kind::Pod { "cpu" } else { "storage" };
        let resources = json!({"requests": {resource: size.to_string()}});
        let spec = if kind == Kind::Pod {
            json!({"containers": [{"resources": resources}]})
        } else {
            json!({"resources": resources})
        };
        let object =
            json!({"metadata": {"namespace": key.namespace, "name": key.name, "uid": uid}, "spec": spec});
        let request = json!({"uid": review, "kind": {"kind": kind.name()}, "object": object, "oldObject": old, "dryRun": is_dry_run});
        let review = self.limiters[which].core.ask(self.now, json!({"request": request}));
        if !is_dry_run {
            self.asked.insert(review, Write { kind, key, object, old, until: self.now + DEADLINE });
        }
    }

    fn poll(&mut self, which: usize) {
        let Process { core, watches, sent } = &mut self.limiters[which];
        for output in core.poll(self.now) {
            match output {
                Output::Send { id, request, .. } => sent.push((id, request.into())),
                Output::Watch(watch) => {
                    assert_eq!(watch.start, Start::List);
                    self.server
                        .opening(&watch)
                        .for_each(|event| core.handle(self.now, Input::Watch { id: watch.id, event }));
                    watches.insert(watch.kind, (watch, self.server.version));
                }
                _ => {}
            }
        }
        for (review, answer) in core.answers() {
            self.admitted
                .extend(self.asked.remove(&review).filter(|_| answer["response"]["allowed"] == true));
        }
    }

    fn serve(&mut self, which: usize, is_lossy: bool) {
        for (id, call) in std::mem::take(&mut self.limiters[which].sent) {
            let mut outcome = self.server.serve(call.kind, &call.key, &call.op, Timestamp(0));
            if self.forgets && call.kind == Kind::ConfigMap {
                outcome = outcome.map(|it| Arc::new(it.only(|field| field != "data")));
            }
            if is_lossy && call.kind != Kind::Namespace {
                outcome = Err(Failure::Unknown("the reply was lost".into()));
            }
            self.limiters[which].core.handle(self.now, Input::Reply { id, outcome, date: None });
        }
    }

    fn deliver(&mut self, which: usize, kind: Kind) {
        let Process { core, watches, .. } = &mut self.limiters[which];
        let Some((watch, version)) = watches.get_mut(&kind) else { return };
        for event in self.server.since(*version).unwrap().filter_map(|it| it.seen_by(kind, "", &watch.query))
        {
            core.handle(self.now, Input::Watch { id: watch.id, event });
        }
        *version = self.server.version;
    }

    fn land(&mut self, Write { kind, key, object, old, until }: Write) {
        if self.now < until && self.server.get(kind, &key) == old.as_ref() {
            self.server.commit(kind, &key, object, false);
        }
    }

    fn remove(&mut self, kind: Kind, key: &Key) {
        if let Some(object) = self.server.get(kind, key).cloned() {
            self.server.commit(kind, key, Value::clone(&object), true);
        }
    }

    /// Whether the cap held throughout.
    fn storm(&mut self) -> bool {
        // In some runs the watches are minutes behind.
        let watches_in = [1, 4, 60][self.random.usize(..3)];
        (0..1500).all(|_| {
            let (which, kind) = (self.random.usize(..2), KINDS[self.random.usize(..2)]);
            let key = Key::new(["east", "west"][self.random.usize(..2)], self.random.u8(..3).to_string());
            let (size, is_rare) = (self.random.u128(1..7), self.random.u8(..10) == 0);
            match self.random.u8(..20) {
                0..4 => self.ask(which, kind, key, size, is_rare),
                4..11 => self.serve(which, is_rare),
                11..13 if self.random.u8(..watches_in) == 0 => self.deliver(which, kind),
                13..15 if !self.admitted.is_empty() => {
                    let write = self.admitted.swap_remove(self.random.usize(..self.admitted.len()));
                    // A later stage of admission refuses some.
                    if !is_rare {
                        self.land(write);
                    }
                }
                15..17 => self.remove(kind, &key),
                17 if is_rare => self.limiters[which] = Process::new(),
                18 => self.now = self.now + Duration::from_millis(self.random.u64(..5000)),
                _ => {}
            }
            self.poll(which);
            KINDS.iter().all(|kind| self.used(*kind) <= CAP)
        })
    }

    fn calm(&mut self, seconds: u64) {
        for _ in 0..seconds * 2 {
            self.now = self.now + Duration::from_millis(500);
            self.poll(0);
            self.serve(0, false);
            KINDS.into_iter().for_each(|kind| self.deliver(0, kind));
            std::mem::take(&mut self.admitted).into_iter().for_each(|write| self.land(write));
        }
    }
}

#[test]
fn the_cap_is_never_exceeded_and_all_of_it_can_be_had_afterwards() {
    for seed in 0..100 {
        let mut remote = Remote::new(seed, false);
        assert!(remote.storm(), "seed {seed}");
        remote.calm(40);
        for kind in KINDS {
            let ours = remote.server.copied(kind).into_iter().filter(|(key, _)| *key.namespace != *"other");
            ours.for_each(|(key, _)| remote.remove(kind, &key));
        }
        // The first write finds what the other limiter has granted, and that then runs out.
        remote.calm(70);
        remote.ask(0, Kind::Pod, Key::new("east", "pod"), 1, false);
        remote.calm(70);
        for (kind, place, size) in [(Kind::Pod, "west", CAP - 1), (Kind::Claim, "east", CAP)] {
            remote.ask(0, kind, Key::new(place, "rest"), size, true);
            remote.ask(0, kind, Key::new(place, "real"), size, false);
            remote.ask(0, kind, Key::new("east", "beyond"), 1, false);
        }
        remote.calm(5);
        assert_eq!(KINDS.map(|kind| remote.used(kind)), [CAP; 2], "seed {seed}");
    }
}

#[test]
fn without_the_ledger_it_would_be() {
    assert!((0..100).any(|seed| !Remote::new(seed, true).storm()));
}

#[test]
fn a_limiter_that_cannot_count_refuses() {
    let mut core = Process::new().core;
    let spec = json!({"containers": [{"resources": {"requests": {"cpu": "1"}}}]});
    let pod = json!({"metadata": {"namespace": "east", "name": "web", "uid": "1"}, "spec": spec});
    core.ask(Instant(0), json!({"request": {"uid": "a", "kind": {"kind": "Pod"}, "object": pod}}));
    core.ask(Instant(0), json!({"request": {"uid": "b", "kind": 1, "object": []}}));
    core.poll(Instant(0));
    assert_eq!(core.answers().iter().map(|(_, it)| &it["response"]["allowed"]).collect::<Vec<_>>(), [false]);
    core.poll(core.deadline());
    let response = core.answers().remove(0).1["response"].take();
    assert!(response["allowed"] == false && response["status"]["message"].text().contains("cannot tell"));
}
