//! Whose turn is next. Namespaces take turns, and none can use up all the requests in flight.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

const MOST_IN_FLIGHT: usize = 64;
const MOST_PER_NAMESPACE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Urgency {
    /// Checking what is probably in order already.
    Background,
    Normal,
    /// Work under way, which finishes before more is begun.
    Next,
}

#[derive(Clone, Hash)]
struct Line<S> {
    waiting: BTreeMap<Arc<str>, VecDeque<S>>,
    rotation: VecDeque<Arc<str>>,
}

#[derive(Clone, Hash)]
pub struct Queue<S> {
    /// The normal line, then the background one.
    lines: [Line<S>; 2],
    in_flight: BTreeMap<Arc<str>, usize>,
    total: usize,
    limit: usize,
}

impl<S> Queue<S> {
    pub fn new() -> Self {
        let line = || Line { waiting: BTreeMap::new(), rotation: VecDeque::new() };
        Self { lines: [line(), line()], in_flight: BTreeMap::new(), total: 0, limit: MOST_IN_FLIGHT }
    }

    pub fn push(&mut self, namespace: &Arc<str>, subject: S, urgency: Urgency) {
        let line = &mut self.lines[usize::from(urgency == Urgency::Background)];
        let waiting = line.waiting.entry(namespace.clone()).or_insert_with(|| {
            line.rotation.push_back(namespace.clone());
            VecDeque::new()
        });
        if urgency == Urgency::Next { waiting.push_front(subject) } else { waiting.push_back(subject) }
    }

    pub fn pop(&mut self) -> Option<S> {
        for (line, limit) in self.lines.iter_mut().zip([self.limit, self.limit.div_ceil(8)]) {
            if self.total >= limit {
                return None;
            }
            let has_room =
                |namespace| self.in_flight.get(namespace).is_none_or(|count| *count < MOST_PER_NAMESPACE);
            let Some(position) = line.rotation.iter().position(has_room) else { continue };
            let namespace = line.rotation.remove(position)?;
            let waiting = line.waiting.get_mut(&namespace)?;
            let subject = waiting.pop_front();
            if waiting.is_empty() {
                line.waiting.remove(&namespace);
            } else {
                line.rotation.push_back(namespace);
            }
            return subject;
        }
        None
    }

    pub fn sent(&mut self, namespace: &Arc<str>) {
        self.total += 1;
        *self.in_flight.entry(namespace.clone()).or_default() += 1;
    }

    /// A server that pushes back halves the requests in flight, which then grow again one by one.
    pub fn answered(&mut self, namespace: &Arc<str>, throttled: bool) {
        self.total = self.total.saturating_sub(1);
        self.limit = (if throttled { self.limit / 2 } else { self.limit + 1 })
            .clamp(2 * MOST_PER_NAMESPACE, MOST_IN_FLIGHT);
        match self.in_flight.get_mut(namespace) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.in_flight.remove(namespace)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_that_hangs_delays_no_other() {
        let (stuck, fine): (Arc<str>, Arc<str>) = ("stuck".into(), "fine".into());
        let mut queue = Queue::new();
        (0..1000).for_each(|number| queue.push(&stuck, number, Urgency::Normal));
        while queue.pop().is_some() {
            queue.sent(&stuck);
        }
        queue.push(&fine, -1, Urgency::Normal);
        assert_eq!(queue.pop(), Some(-1));
        assert_eq!(queue.pop(), None);
    }
}
