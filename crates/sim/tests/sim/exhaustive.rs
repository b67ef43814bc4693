//! Every order of events in small worlds, for the safety promises.
//!
//! The choices are which request about a pod lands next and whether its reply is lost, when each
//! watch of pods delivers, and when the kubelet, a user or a crash strikes. Everything else, such
//! as heartbeats, is served at once.

use std::fmt;
use std::time::Duration;

use holdfast_core::api::{Failure, Kind, fingerprint};
use holdfast_core::config::Layout;
use holdfast_core::model::Class;
use holdfast_sim::acts::{Act, Shape, perform_all};
use holdfast_sim::chores::Chore;
use holdfast_sim::names::KEEPER;
use holdfast_sim::stage::{Message, Stream};
use holdfast_sim::{Stage, Tamper, chores};
use stateright::{Checker, Model, Property};

use crate::planted::{calls, ungated};

/// A world that outgrows this fails, since its search would no longer be exhaustive.
const MOST_STATES: usize = 400_000;

#[derive(Clone)]
struct World {
    class: Class,
    /// Each happens at most once, in this order, at any moment.
    script: Vec<Act>,
    /// How many crashes and lost replies there may be.
    faults: u8,
    opening: Opening,
    open: Open,
    tamper: Tamper,
}

/// Which steps besides writes are choices. The others happen at once, which keeps a world small.
#[derive(Clone, Copy, PartialEq, Hash)]
enum Open {
    Reads,
    Watches,
    Both,
}

/// How things stand when the choices begin.
#[derive(Clone, Copy, PartialEq)]
enum Opening {
    Created,
    Running,
    /// The twin is lost, the keeper is about to revive it, and the agent to hear of the pod's deletion.
    Reviving,
}

// States are compared by their hashes, so the two cannot disagree.
#[allow(clippy::derived_hash_with_manual_eq)]
#[derive(Clone, Hash)]
struct State {
    stage: Stage,
    pending: Vec<Message>,
    open: Open,
    acted: usize,
    faults: u8,
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        fingerprint(self) == fingerprint(other)
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.stage.truth.violation)
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Choice {
    Serve(usize),
    /// The sender gives up, and the request may land at any later moment.
    GiveUp(usize),
    Deliver(usize),
    Chore(Chore),
    Act(Act),
    /// The agent's requests under way outlive it, like those of a frozen leader.
    Crash,
}

fn is_choice(kind: Kind) -> bool {
    matches!(kind, Kind::Pod | Kind::PodTemplate)
}

impl State {
    /// Serves whatever is not a choice, or with `everything` the choices too.
    fn settle(&mut self, everything: bool) {
        loop {
            let stage = &mut self.stage;
            // A list is served at once; what follows it is a choice.
            let eager = |s: &Stream| {
                s.has_work()
                    && (everything
                        || self.open == Open::Reads
                        || !is_choice(s.watch.kind)
                        || s.queue.is_empty())
            };
            if let Some(message) = stage.outbox.pop() {
                // With no keeper there is no template, so asking for one commutes with everything.
                let idle = message.call.kind == Kind::PodTemplate && stage.seats[KEEPER].is_none();
                let closed = self.open == Open::Watches && !message.call.is_write();
                if !everything && !idle && !closed && is_choice(message.call.kind) {
                    self.pending.push(message);
                } else {
                    stage.answer(message);
                }
            } else if let Some(index) = stage.streams.iter().position(eager) {
                stage.flow(index, usize::MAX);
            } else if let Some(chore) = chores::due(stage).first().filter(|_| everything) {
                chores::perform(stage, chore);
            } else {
                // Nothing here resumes a watch, and the history would make equal states differ.
                stage.home.compact();
                stage.remote.compact();
                stage.stirred = false;
                return self.pending.sort_by_key(|message| (message.awaited, message.seat));
            }
        }
    }

    fn pass(&mut self, time: Duration) {
        let end = self.stage.now + time;
        while let Some((at, seat)) =
            (0..3).filter_map(|seat| Some((self.stage.seats[seat].as_ref()?.deadline, seat))).min()
        {
            if at > end {
                break;
            }
            self.stage.now = at;
            self.stage.poll(seat);
            self.settle(false);
        }
        self.stage.now = end;
    }
}

impl Model for World {
    type State = State;
    type Action = Choice;

    fn init_states(&self) -> Vec<State> {
        let mut stage = Stage::new(|config| config.layout = Layout::Same);
        stage.tamper = self.tamper;
        let mut state = State { stage, pending: Vec::new(), open: self.open, acted: 0, faults: self.faults };
        state.stage.boot(0, 0);
        if self.opening == Opening::Reviving {
            state.stage.boot(KEEPER, KEEPER);
        }
        state.settle(true);
        create(self.class).perform(&mut state.stage);
        state.settle(self.opening != Opening::Created);
        if self.opening == Opening::Reviving {
            state.stage.kill(0);
            perform_all(&mut state.stage, &[Act::ForceDeleteTwin("a"), Act::DeletePod("a")]);
            state.settle(true);
            state.pass(Duration::from_secs(11));
            state.stage.boot(0, 0);
            state.settle(false);
        }
        vec![state]
    }

    fn actions(&self, state: &State, choices: &mut Vec<Choice>) {
        for (index, message) in state.pending.iter().enumerate() {
            choices.push(Choice::Serve(index));
            if state.faults > 0 && message.awaited && message.call.is_write() {
                choices.push(Choice::GiveUp(index));
            }
        }
        let streams = state.stage.streams.iter().enumerate();
        choices
            .extend(streams.filter(|(_, stream)| stream.has_work()).map(|(index, _)| Choice::Deliver(index)));
        choices.extend(chores::due(&state.stage).into_iter().map(Choice::Chore));
        choices.extend(self.script.get(state.acted).copied().map(Choice::Act));
        choices.extend((state.faults > 0).then_some(Choice::Crash));
    }

    fn next_state(&self, state: &State, choice: Choice) -> Option<State> {
        let mut state = state.clone();
        match choice {
            Choice::Serve(index) => state.stage.answer(state.pending.remove(index)),
            Choice::GiveUp(index) => {
                state.faults -= 1;
                state.stage.reply(&mut state.pending[index], Err(Failure::Unknown("no answer".into())));
                state.pass(Duration::from_millis(200));
            }
            Choice::Deliver(index) => state.stage.flow(index, usize::MAX),
            Choice::Chore(chore) => chores::perform(&mut state.stage, &chore),
            Choice::Act(act) => {
                state.acted += 1;
                act.perform(&mut state.stage);
            }
            Choice::Crash => {
                state.faults -= 1;
                state.pending.retain(|message| message.seat != 0 || message.call.is_write());
                state.pending.iter_mut().filter(|it| it.seat == 0).for_each(|it| it.awaited = false);
                state.stage.boot(0, 0);
            }
        }
        state.settle(false);
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("the safety promises hold", |_, state: &State| {
                state.stage.truth.violation.is_none()
            }),
            Property::sometimes("a twin starts and the script ends", |world: &Self, state: &State| {
                state.stage.truth.starts() > usize::from(world.opening != Opening::Created)
                    && state.acted == world.script.len()
            }),
        ]
    }
}

fn create(class: Class) -> Act {
    Act::CreatePod("a", Shape { class, ..Shape::PLAIN })
}

impl World {
    fn new(class: Class, script: &[Act], faults: u8) -> Self {
        let script = script.to_vec();
        Self { class, script, faults, opening: Opening::Created, open: Open::Both, tamper: Tamper::NONE }
    }

    fn assert_safe_from(self, opening: Opening) {
        for open in [Open::Reads, Open::Watches] {
            assert_eq!(Self { opening, open, ..self.clone() }.explore(), None);
        }
    }

    /// The choices that break a promise, if any do.
    fn explore(self) -> Option<String> {
        let checker = self.checker().threads(2).target_state_count(MOST_STATES).spawn_dfs().join();
        println!("{} states, {} deep", checker.unique_state_count(), checker.max_depth());
        assert!(checker.state_count() < MOST_STATES, "the world is too large");
        let broken = checker.discovery("the safety promises hold");
        if broken.is_none() {
            checker.assert_any_discovery("a twin starts and the script ends");
        }
        broken.map(|path| format!("{:?} after {:?}", path.last_state().clone(), path.into_actions()))
    }
}

#[test]
fn a_run_once_pod_whose_twin_finishes_and_is_deleted() {
    let world = World::new(Class::RunOnce, &[Act::Finish("a", 0), Act::ForceDeleteTwin("a")], 1);
    assert_eq!(world.explore(), None);
}

#[test]
fn a_run_once_pod_that_is_deleted() {
    assert_eq!(World::new(Class::RunOnce, &[Act::DeletePod("a")], 1).explore(), None);
}

#[test]
fn a_stateful_name_that_is_forced_and_used_again() {
    let world = World::new(Class::Stateful, &[Act::ForceDeletePod("a"), create(Class::Stateful)], 1);
    world.assert_safe_from(Opening::Running);
}

#[test]
fn a_movable_pod_that_is_evicted_and_deleted() {
    let world = World::new(Class::Movable, &[Act::EvictTwin("a"), Act::DeletePod("a")], 1);
    world.assert_safe_from(Opening::Running);
}

#[test]
fn a_keeper_that_races_a_deletion() {
    World::new(Class::Movable, &[], 0).assert_safe_from(Opening::Reviving);
}

#[test]
fn without_the_gate_a_second_run_is_found() {
    let world = World::new(Class::RunOnce, &[Act::ForceDeleteTwin("a")], 1);
    let found = World { tamper: calls(ungated), ..world }.explore();
    assert!(found.as_ref().is_some_and(|found| found.contains("second twin")), "{found:?}");
}
