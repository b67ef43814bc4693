//! Which requests may be in flight. Each purpose has a line with a few slots that no other can take,
//! so requests that hang hold up only their like.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Purpose, Queue, TIMEOUT, Urgency};
use crate::api::{Failure, Instant, Outcome};

/// Beyond its own slots, a line may send while its side has fewer in flight than its window, which starts at `SHARED`.
const OWN: usize = 4;
const SHARED: usize = 32;
const LEAST: usize = 8;
/// A window may grow by `SHARED` for each of these in a round trip, since a request spends that time on the wire.
const NEARBY: Duration = Duration::from_millis(10);
const MOST: usize = 256;
/// A request that takes this long is no longer a sign of work, but of trouble.
pub const SLOW: Duration = Duration::from_secs(3);

#[derive(Clone, Hash)]
struct Line<S> {
    waiting: Queue<S>,
    in_flight: Vec<(Arc<str>, Instant)>,
    /// Whether its latest request failed slowly.
    failing: bool,
    /// The longest that an answer has lately taken, and when that one came.
    slowest: (Duration, Instant),
}

#[derive(Clone, Hash)]
pub struct Slots<S> {
    lines: BTreeMap<Purpose, Line<S>>,
    windows: [Window; 2],
}

/// How many slots of one side are shared at present.
#[derive(Clone, Copy, Hash)]
struct Window {
    size: usize,
    /// From the quickest reply so far, which a busy server cannot inflate.
    most: Option<usize>,
}

impl Window {
    /// A server that pushes back halves it, and then it grows again one by one.
    fn answered(&mut self, took: Duration, outcome: &Outcome) {
        if outcome.is_ok() {
            let trips = usize::try_from(took.as_millis() / NEARBY.as_millis()).unwrap_or(MOST);
            self.most = Some(SHARED.saturating_mul(trips).clamp(SHARED, self.most.unwrap_or(MOST)));
        }
        let size = if matches!(outcome, Err(Failure::Throttled(_))) { self.size / 2 } else { self.size + 1 };
        self.size = size.clamp(LEAST, self.most.unwrap_or(SHARED));
    }

    fn of_one_namespace(self) -> usize {
        (self.size / 4).max(LEAST)
    }
}

/// Whether a request held its slot for long, and nothing came of it.
pub fn hung(took: Duration, outcome: &Outcome) -> bool {
    took >= SLOW && matches!(outcome, Err(Failure::Unknown(_)))
}

impl<S> Slots<S> {
    pub fn new() -> Self {
        Self { lines: BTreeMap::new(), windows: [Window { size: SHARED, most: None }; 2] }
    }

    fn line(&mut self, purpose: Purpose) -> &mut Line<S> {
        let new = || Line {
            waiting: Queue::default(),
            in_flight: Vec::new(),
            failing: false,
            slowest: Default::default(),
        };
        self.lines.entry(purpose).or_insert_with(new)
    }

    /// What is in the background keeps to the line's own slots.
    fn has_room(&self, (side, ..): Purpose, line: &Line<S>, urgency: Urgency) -> bool {
        let same_side = self.lines.iter().filter(|(other, _)| other.0 == side);
        line.in_flight.len() < OWN
            || (urgency > Urgency::Background
                && same_side.map(|(_, line)| line.in_flight.len()).sum::<usize>()
                    < self.windows[side as usize].size)
    }

    /// Whether a request may go at once. Only work under way passes those that wait.
    pub fn admits(&self, purpose: Purpose, namespace: &Arc<str>, urgency: Urgency) -> bool {
        let most = self.windows[purpose.0 as usize].of_one_namespace();
        self.lines.get(&purpose).is_none_or(|line| {
            self.has_room(purpose, line, urgency)
                && line.has_room_for(namespace, most)
                && (urgency == Urgency::Next || line.first(urgency, most).is_none())
        })
    }

    pub fn wait(&mut self, purpose: Purpose, namespace: &Arc<str>, subject: S, urgency: Urgency) {
        self.line(purpose).waiting.push(namespace, subject, urgency);
    }

    /// A subject for which there is a slot now, from the line that has the fewest.
    pub fn next(&mut self) -> Option<(Purpose, S)> {
        self.lines.retain(|_, line| !line.is_idle());
        [Urgency::Normal, Urgency::Background].into_iter().find_map(|urgency| {
            let open = self.lines.iter().filter(|(purpose, line)| {
                line.waiting.holds(urgency) && self.has_room(**purpose, line, urgency)
            });
            let (_, purpose, position) = open
                .filter_map(|(purpose, line)| {
                    let most = self.windows[purpose.0 as usize].of_one_namespace();
                    Some((line.in_flight.len(), *purpose, line.first(urgency, most)?))
                })
                .min()?;
            Some((purpose, self.line(purpose).waiting.pop(urgency, position)?))
        })
    }

    pub fn sent(&mut self, purpose: Purpose, namespace: &Arc<str>, now: Instant) {
        self.line(purpose).in_flight.push((namespace.clone(), now));
    }

    pub fn free(&mut self, purpose: Purpose, namespace: &Arc<str>, sent: Instant) {
        let in_flight = &mut self.line(purpose).in_flight;
        let position = in_flight.iter().position(|(held, since)| held == namespace && *since == sent);
        position.map(|position| in_flight.remove(position));
    }

    pub fn answered(&mut self, purpose: Purpose, now: Instant, took: Duration, outcome: &Outcome) {
        let line = self.line(purpose);
        line.failing = hung(took, outcome);
        if !line.failing && took >= line.usual(now) {
            line.slowest = (took, now);
        }
        self.windows[purpose.0 as usize].answered(took, outcome);
    }

    /// Whether those that wait in this line wait for requests that hang. A server that takes them one at a time, as it
    /// does with Services, is slow too, but keeps answering.
    pub fn is_stalled(&self, purpose: Purpose, now: Instant) -> bool {
        self.lines.get(&purpose).is_some_and(|line| {
            let long = SLOW.max(2 * line.usual(now));
            line.failing || line.in_flight.iter().filter(|(_, sent)| now - *sent >= long).count() >= OWN
        })
    }

    /// Until when there is so much work that checks in the background can wait.
    pub fn busy_until(&self, now: Instant) -> Option<Instant> {
        let all = self.lines.values().flat_map(|line| &line.in_flight);
        let working = all.map(|(_, sent)| *sent + SLOW).filter(|slow| *slow > now);
        working.clone().min().filter(|_| working.count() >= LEAST)
    }
}

impl<S> Line<S> {
    fn usual(&self, now: Instant) -> Duration {
        Some(self.slowest).filter(|(_, at)| now - *at < TIMEOUT).map_or(Duration::ZERO, |(took, _)| took)
    }

    fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
            && !self.waiting.holds(Urgency::Normal)
            && !self.waiting.holds(Urgency::Background)
    }

    fn has_room_for(&self, namespace: &Arc<str>, most: usize) -> bool {
        self.in_flight.iter().filter(|(held, _)| held == namespace).count() < most
    }

    fn first(&self, urgency: Urgency, most: usize) -> Option<usize> {
        self.waiting.namespaces(urgency).position(|namespace| self.has_room_for(namespace, most))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Action;
    use crate::api::{Kind, Side};

    const CREATE: Purpose = (Side::Remote, Kind::Pod, Action::Create);

    /// A thousand creates over these namespaces, of which none is ever answered.
    fn hanging(namespaces: usize, urgency: Urgency) -> (Slots<Arc<str>>, usize) {
        let (mut slots, mut sent) = (Slots::new(), 0);
        for number in 0..1000 {
            let namespace: Arc<str> = (number % namespaces).to_string().into();
            slots.wait(CREATE, &namespace.clone(), namespace, urgency);
        }
        while let Some((purpose, namespace)) = slots.next() {
            slots.sent(purpose, &namespace, Instant(0));
            sent += 1;
        }
        (slots, sent)
    }

    #[test]
    fn a_namespace_that_hangs_delays_no_other() {
        let (slots, sent) = hanging(1, Urgency::Normal);
        assert_eq!(sent, LEAST);
        assert_eq!(["0", "1"].map(|name| slots.admits(CREATE, &name.into(), Urgency::Normal)), [false, true]);
    }

    #[test]
    fn a_verb_that_hangs_delays_no_other() {
        let (mut slots, sent) = hanging(100, Urgency::Normal);
        assert_eq!(sent, SHARED);
        let delete = (Side::Remote, Kind::Pod, Action::Delete);
        for _ in 0..OWN {
            assert!(slots.admits(delete, &"0".into(), Urgency::Normal));
            slots.sent(delete, &"0".into(), Instant(0));
        }
        assert!(!slots.admits(delete, &"0".into(), Urgency::Normal));
        let later = Instant(0) + SLOW;
        assert_eq!([Instant(0), later].map(|now| slots.is_stalled(CREATE, now)), [false, true]);
        assert_eq!([Instant(0), later].map(|now| slots.busy_until(now)), [Some(later), None]);
    }

    #[test]
    fn a_line_whose_answers_are_slow_but_come_is_not_stalled() {
        let (mut slots, _) = hanging(100, Urgency::Normal);
        let after = |seconds| Instant(0) + Duration::from_secs(seconds);
        slots.answered(CREATE, after(4), Duration::from_secs(4), &Ok(Arc::default()));
        slots.answered(CREATE, after(4), Duration::from_millis(5), &Ok(Arc::default()));
        assert_eq!([7, 8].map(|seconds| slots.is_stalled(CREATE, after(seconds))), [false, true]);
    }

    #[test]
    fn the_window_follows_the_round_trip_and_the_servers_push_back() {
        let mut window = Window { size: SHARED, most: None };
        let mut after = |replies: usize, millis, outcome: &Outcome| {
            (0..replies).for_each(|_| window.answered(Duration::from_millis(millis), outcome));
            (window.size, window.of_one_namespace())
        };
        let (done, throttled) = (Ok(Arc::default()), Err(Failure::Throttled(SLOW)));
        assert_eq!(after(500, 55, &done), (160, 40));
        assert_eq!(after(500, 900, &done), (160, 40), "a busy server is not a distant one");
        assert_eq!(after(2, 55, &throttled), (40, 10));
        assert_eq!(after(1, 3, &done), (SHARED, LEAST));
    }

    #[test]
    fn retries_that_hang_leave_room_for_a_first_try() {
        let (slots, _) = hanging(1, Urgency::Background);
        assert!(slots.admits(CREATE, &"0".into(), Urgency::Normal));
    }
}
