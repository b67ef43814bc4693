//! `holdfast peer`, killed at each of its writes and run again. Helm and the agent's use of its token are modelled.

use std::time::Duration;

use holdfast_core::Config;
use holdfast_core::api::Side::{Home, Remote};
use holdfast_core::api::{Key, Kind, Side, marks, short_hash};
use holdfast_core::model::Token;
use holdfast_core::naming::installed::{self, ANCHOR, COMPONENT};
use holdfast_core::ops::peer::{Order, Peering, Stage};
use holdfast_core::ops::peering::keys::Pair;
use holdfast_core::ops::peering::{acknowledge, receipt};
use holdfast_core::ops::plan::Seen;
use holdfast_sim::calm::Calm;
use holdfast_sim::server::Call;
use serde_json::{Value, json};

use crate::plans::calm;

fn config() -> Config {
    Config::new("v", "h1")
}

fn theirs(name: &str) -> Key {
    Key::new(installed::remote_name(&config()), name)
}

fn order(calm: &Calm, rotate: bool, revoke_now: bool) -> Order {
    let definition = json!({"metadata": {"name": "offloadpolicies.holdfast.dev"}});
    let (namespace, values, server, credential, dry_run, credential_only, has_file) = Default::default();
    Order {
        fleet: None,
        config: config(),
        sides: [true, true],
        lacks_remote: false,
        rotate,
        revoke_now,
        timeout: Duration::from_secs(50),
        way: (json!({"server": "https://remote"}), "remote".into()),
        definitions: [definition, Value::Null],
        spare: (calm.remote.version.into(), Pair { key: "k".into(), certificate: "c".into() }),
        namespace,
        values,
        server,
        credential,
        dry_run,
        credential_only,
        has_file,
    }
}

fn helm(calm: &mut Calm, side: Side) {
    let account = (Kind::ServiceAccount, installed::agent_account(&config()));
    let policy = (Kind::AdmissionPolicy, Key::global(installed::remote_name(&config())));
    for (kind, key) in [account, policy, (Kind::ConfigMap, theirs("credential"))] {
        let _ = (side == Remote).then(|| calm.create(Remote, kind, &key, json!({})));
    }
}

fn stored(calm: &Calm) -> Option<Token> {
    Token::stored(
        calm.home.get(Kind::Secret, &Key::new(installed::HOME_NAMESPACE, installed::secret_name("v")))?,
    )
}

/// The agent takes its credential up, and a Deployment keeps one relay.
fn meanwhile(calm: &mut Calm) {
    let shown = |token: Token| acknowledge(&token, calm.remote.get(Kind::ConfigMap, &receipt(&token).key)?);
    if let Some(Call { kind, key, op, .. }) = stored(calm).and_then(shown).map(Call::from) {
        calm.call(Remote, kind, &key, &op).unwrap();
    }
    let _ = calm.create(
        Remote,
        Kind::Pod,
        &theirs("relay"),
        json!({"metadata": {"labels": {COMPONENT: "relay", marks::PEERING: installed::label(&config(), Remote)}}}),
    );
}

fn anchors(calm: &Calm) -> Vec<String> {
    calm.remote
        .all(Kind::Secret)
        .map(|(key, _)| key.name.to_string())
        .filter(|name| name.starts_with(ANCHOR))
        .collect()
}

/// Dies in the stage of this number, with the write of that number or else at the stage's end. Gives nothing for a
/// death at a write, and otherwise whether it has got to the end.
fn peer(calm: &mut Calm, order: Order, (last, fatal): (usize, usize)) -> Option<bool> {
    let gateway =
        json!({"spec": {"template": {"spec": {"containers": [{"args": ["--pod-range=198.18.0.0/18"]}]}}}});
    let mut peering = Peering::new(order, true);
    for number in 0..=last {
        match peering.next_stage() {
            None => return Some(true),
            Some(Stage::Plan(plan)) => {
                let fatal = if number == last { fatal } else { usize::MAX };
                calm.execute(|seen: &Seen| plan(&mut peering, seen), fatal, meanwhile)?.unwrap();
            }
            Some(Stage::Render(Home)) => peering.rendered(Home, std::slice::from_ref(&gateway)).unwrap(),
            Some(Stage::Install(side)) => helm(calm, side),
            Some(_) => {}
        }
    }
    Some(false)
}

const NEVER: (usize, usize) = (usize::MAX, usize::MAX);

fn peered() -> Calm {
    let mut calm = calm();
    let first = order(&calm, false, false);
    peer(&mut calm, first, NEVER);
    meanwhile(&mut calm);
    calm
}

/// Gives `killed` the world after each possible kill, and checks what a second run makes of it. Counts the kills at writes.
fn under_kills(world: fn() -> Calm, [rotate, revoke_now]: [bool; 2], killed: impl Fn(&Calm)) -> usize {
    let mut writes = 0;
    for last in 0.. {
        for fatal in 1.. {
            let mut calm = world();
            let (earlier, first) = (stored(&calm), order(&calm, rotate, revoke_now));
            let ended = peer(&mut calm, first, (last, fatal));
            killed(&calm);
            let second = order(&calm, rotate, revoke_now);
            assert_eq!(peer(&mut calm, second, NEVER), Some(true));
            let token = stored(&calm).unwrap();
            assert_eq!(anchors(&calm), [token.anchor.clone().unwrap()], "stage {last}, write {fatal}");
            assert!(earlier.is_none_or(|earlier| earlier.anchor != token.anchor));
            match ended {
                None => writes += 1,
                Some(false) => break,
                Some(true) => return writes,
            }
        }
    }
    writes
}

#[test]
fn no_credential_is_made_before_it_is_confined() {
    let writes = under_kills(calm, [false, false], |calm| {
        assert!(anchors(calm).is_empty() || calm.remote.all(Kind::AdmissionPolicy).count() == 1);
    });
    assert_eq!(writes, 6);
}

#[test]
fn a_rotation_never_revokes_the_credential_that_the_agent_uses() {
    let writes = under_kills(peered, [true, false], |calm| {
        let in_use = &calm.remote.get(Kind::ConfigMap, &theirs("credential")).unwrap()["data"]["inUse"];
        assert!(anchors(calm).iter().any(|anchor| *in_use == short_hash(anchor)));
    });
    assert_eq!(writes, 4);
}

#[test]
fn after_a_leak_no_relay_is_left_that_had_the_earlier_keys() {
    let relays = |calm: &Calm| {
        calm.remote.all(Kind::Pod).map(|(_, pod)| pod["metadata"]["uid"].clone()).collect::<Vec<_>>()
    };
    let mut calm = peered();
    let (before, leak) = (relays(&calm), order(&calm, true, true));
    peer(&mut calm, leak, NEVER);
    assert!(before.len() == 1 && !relays(&calm).contains(&before[0]));
    under_kills(peered, [true, true], |calm| {
        assert!(anchors(calm).contains(&stored(calm).unwrap().anchor.unwrap()))
    });
}

#[test]
fn a_second_run_changes_nothing_on_the_remote() {
    let mut calm = peered();
    let (version, token, again) = (calm.remote.version, stored(&calm), order(&calm, false, false));
    peer(&mut calm, again, NEVER);
    assert_eq!((calm.remote.version, stored(&calm)), (version, token));
}
