use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde_json::{Value, json};

use super::{
    CROWD, Changes, Engine, Flow, Halt, Memory, Note, Reading, Subject, TURNS_AT_A_STRETCH, Table, Turn,
    patiently,
};
use crate::api::{Failure, Instant, Key, Kind, Meta, Output, Request, Side, fingerprint};

/// Runs a decision to its end now, and again after `seconds`. Its reads get their `answer`.
pub fn settle<T>(
    seconds: u64,
    answer: impl Fn(&Request) -> Option<Value>,
    decide: impl Fn(&mut Turn) -> Flow<T>,
) -> Flow<T> {
    let mut memory = Memory::default();
    let mut run = |now| loop {
        let mut turn = Turn::new(now, std::mem::take(&mut memory));
        let flow = decide(&mut turn);
        memory = turn.memory;
        let Err(Halt::Send(read, _)) = flow else { return flow };
        memory.readings.push(Reading {
            request: fingerprint(&read),
            sent: now,
            answer: answer(&read).map(Arc::new),
        });
    };
    drop(run(Instant(0)));
    run(Instant(seconds * 1000))
}

static SHARE: LazyLock<Arc<str>> = LazyLock::new(Arc::default);

impl Subject for usize {
    fn share(&self) -> Option<&Arc<str>> {
        Some(&SHARE)
    }
}

fn holding(subjects: impl IntoIterator<Item = usize>) -> Engine<usize> {
    let mut engine = Engine::default();
    subjects.into_iter().for_each(|subject| engine.hold(subject, true));
    engine.set_running(true);
    engine
}

/// Who has had a turn. `decide` gives what a subject needs.
fn turns(
    engine: &mut Engine<usize>,
    now: u64,
    decide: impl Fn(usize, &mut Turn) -> Vec<usize>,
) -> Vec<usize> {
    let turn = || {
        let (subject, mut turn) = engine.next(Instant(now))?;
        let needs = decide(subject, &mut turn);
        engine.finish(subject, turn, Ok(()), needs);
        Some(subject)
    };
    std::iter::from_fn(turn).collect()
}

fn change(engine: &mut Engine<usize>, table: &mut Table<usize, ()>, key: usize) {
    let mut changes = Changes::default();
    table.put(key, Some(()), &mut changes);
    engine.take(Instant(0), &mut changes);
}

#[test]
fn a_change_wakes_only_those_whose_last_turn_has_read_it() {
    let (mut engine, mut table) = (holding(0..3), Table::default());
    // Each reads its own row and, until that is there, row 9.
    let round = |engine: &mut Engine<usize>, table: &Table<usize, ()>| {
        turns(engine, 0, |subject, _| {
            table.get(&subject).or_else(|| table.get(&9)).map_or(vec![], |()| vec![])
        })
    };
    assert_eq!(round(&mut engine, &table), [0, 1, 2]);
    for (key, woken) in [(1, &[1][..]), (7, &[]), (9, &[0, 2])] {
        change(&mut engine, &mut table, key);
        assert_eq!(round(&mut engine, &table), woken);
    }
}

#[test]
fn a_supplier_decides_before_those_that_were_woken_earlier() {
    let (mut engine, mut table) = (holding(0..3), Table::default());
    let decide = |table: &Table<usize, ()>, subject, turn: &mut Turn| {
        turn.supply(table.get(&subject).or(Some(&())).filter(|()| subject == 2));
        Vec::new()
    };
    turns(&mut engine, 0, |subject, turn| decide(&table, subject, turn));
    (0..3).for_each(|key| change(&mut engine, &mut table, key));
    assert_eq!(turns(&mut engine, 0, |subject, turn| decide(&table, subject, turn)), [2, 0, 1]);
}

#[test]
fn what_nothing_holds_or_needs_has_a_last_turn_and_is_forgotten() {
    let mut engine = holding([0]);
    let needs = |subject, _: &mut Turn| if subject < 2 { vec![subject + 1] } else { vec![] };
    assert_eq!(turns(&mut engine, 0, needs), [0, 1, 2]);
    engine.hold(0, false);
    assert_eq!(turns(&mut engine, 0, needs), [0, 1, 2]);
    engine.wake_all();
    assert_eq!(turns(&mut engine, 0, needs), [0; 0]);
}

#[test]
fn a_patient_reader_has_one_turn_for_many_changes() {
    let (mut engine, mut table) = (holding([0]), Table::default());
    turns(&mut engine, 0, |_, _| patiently(Duration::from_secs(5), || vec![0; table.values().len()]));
    (0..3).for_each(|key| change(&mut engine, &mut table, key));
    assert_eq!([4999, 5000].map(|now| turns(&mut engine, now, |_, _| vec![]).len()), [0, 1]);
}

#[test]
fn a_long_queue_is_served_in_stretches_and_to_its_end() {
    let (mut engine, mut due, mut stretches) =
        (holding(0..2 * TURNS_AT_A_STRETCH + 7), Some(Instant(0)), vec![]);
    while let Some(now) = due {
        stretches.push(turns(&mut engine, now.0, |_, _| vec![]).len());
        due = engine.deadline().filter(|next| *next > now);
    }
    assert_eq!(stretches, [TURNS_AT_A_STRETCH, TURNS_AT_A_STRETCH, 7]);
}

#[test]
fn a_write_that_lands_is_told_of_although_its_link_broke_meanwhile() {
    for (outcome, is_told) in [(Ok(Arc::default()), true), (Err(Failure::Conflict), false)] {
        let mut engine = holding([0]);
        let (subject, mut turn) = engine.next(Instant(0)).unwrap();
        let note = Note::warning(Kind::Node, &Meta::read(&Value::Null), "Landed", "");
        let flow =
            turn.write(Request::create(Side::Home, Kind::Node, &Key::global("a"), json!({})), Some(note));
        engine.finish(subject, turn, flow, Vec::new());
        let Some(Output::Send { id, .. }) = engine.wire.outputs.pop() else { panic!("nothing was sent") };
        engine.abandon(None);
        engine.reply(Instant(1), id, &outcome);
        assert_eq!(
            matches!(&engine.wire.outputs[..], [Output::Log(_, line)] if line.contains("Landed")),
            is_told
        );
    }
}

#[test]
fn every_one_of_a_crowd_has_a_turn() {
    let size = 2 * CROWD + 7;
    let (mut engine, mut table) = (holding(0..size), Table::default());
    for _ in 0..2 {
        let reader = |_, _: &mut Turn| table.get(&0).map_or(vec![], |()| vec![]);
        let mut had: Vec<usize> = (0..20).flat_map(|now| turns(&mut engine, now, reader)).collect();
        had.sort_unstable();
        assert_eq!(had, Vec::from_iter(0..size));
        change(&mut engine, &mut table, 0);
    }
}
