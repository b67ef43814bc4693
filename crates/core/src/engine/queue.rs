//! Who is next: the more urgent first, and among equals each namespace in turn.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Urgency {
    /// Checking what is probably in order already.
    Background,
    Normal,
    /// Work under way, which finishes before more is begun.
    Next,
}

#[derive(Clone, Hash)]
struct Round<S> {
    waiting: BTreeMap<Arc<str>, VecDeque<S>>,
    rotation: VecDeque<Arc<str>>,
}

#[derive(Clone, Hash)]
pub struct Queue<S> {
    /// The normal round, then the background one.
    rounds: [Round<S>; 2],
}

impl<S> Default for Queue<S> {
    fn default() -> Self {
        let round = || Round { waiting: BTreeMap::new(), rotation: VecDeque::new() };
        Self { rounds: [round(), round()] }
    }
}

impl<S> Queue<S> {
    pub fn push(&mut self, namespace: &Arc<str>, subject: S, urgency: Urgency) {
        let round = &mut self.rounds[usize::from(urgency == Urgency::Background)];
        let waiting = round.waiting.entry(namespace.clone()).or_insert_with(|| {
            round.rotation.push_back(namespace.clone());
            VecDeque::new()
        });
        if urgency == Urgency::Next { waiting.push_front(subject) } else { waiting.push_back(subject) }
    }

    /// The namespaces that have someone waiting with this urgency.
    pub fn namespaces(&self, urgency: Urgency) -> impl Iterator<Item = &Arc<str>> {
        self.rounds[usize::from(urgency == Urgency::Background)].rotation.iter()
    }

    pub fn holds(&self, urgency: Urgency) -> bool {
        self.namespaces(urgency).next().is_some()
    }

    /// Takes the first subject of the namespace that has this position in [`Queue::namespaces`].
    pub fn pop(&mut self, urgency: Urgency, position: usize) -> Option<S> {
        let round = &mut self.rounds[usize::from(urgency == Urgency::Background)];
        let namespace = round.rotation.remove(position)?;
        let waiting = round.waiting.get_mut(&namespace)?;
        let subject = waiting.pop_front();
        if waiting.is_empty() {
            round.waiting.remove(&namespace);
        } else {
            round.rotation.push_back(namespace);
        }
        subject
    }
}
