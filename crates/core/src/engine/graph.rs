//! Which subjects there are, and what the last turn of each has read.
//!
//! A subject is *held* by each object that stands for it, and by each other subject that needs it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use super::{Reads, Topic};

#[derive(Clone, Hash)]
struct Vertex<S> {
    holders: u32,
    /// Whether others go by what it has found.
    supplies: bool,
    patience: Duration,
    reads: Box<[Topic]>,
    needs: Box<[Arc<S>]>,
}

impl<S> Default for Vertex<S> {
    fn default() -> Self {
        let (holders, supplies, patience, reads, needs) = Default::default();
        Self { holders, supplies, patience, reads, needs }
    }
}

/// The readers of a topic, or else all subjects, from after the `last` one that has been woken.
#[derive(Clone, Hash)]
pub struct Crowd<S> {
    pub topic: Option<Topic>,
    pub last: Option<S>,
}

#[derive(Clone, Hash)]
pub struct Graph<S> {
    vertices: BTreeMap<Arc<S>, Vertex<S>>,
    readers: BTreeSet<(Topic, Option<Arc<S>>)>,
}

impl<S: Clone + Ord> Graph<S> {
    pub fn new() -> Self {
        Self { vertices: BTreeMap::new(), readers: BTreeSet::new() }
    }

    pub fn subjects(&self) -> impl Iterator<Item = &S> {
        self.vertices.keys().map(|subject| &**subject)
    }

    pub fn is_held(&self, subject: &S) -> bool {
        self.vertices.get(subject).is_some_and(|vertex| vertex.holders > 0)
    }

    pub fn supplies(&self, subject: &S) -> bool {
        self.vertices.get(subject).is_some_and(|vertex| vertex.supplies)
    }

    pub fn patience(&self, subject: &S) -> Duration {
        self.vertices.get(subject).map_or(Duration::ZERO, |vertex| vertex.patience)
    }

    pub fn readers(&self, topic: Topic) -> impl Iterator<Item = &S> {
        self.readers_after(topic, None)
    }

    fn readers_after(&self, topic: Topic, last: Option<&S>) -> impl Iterator<Item = &S> + use<'_, S> {
        let from = self.readers.range((Excluded((topic, last.cloned().map(Arc::new))), Unbounded));
        from.map_while(move |(read, reader)| reader.as_deref().filter(|_| *read == topic))
    }

    /// The next of a crowd, as it is now.
    pub fn next_of(&self, crowd: &Crowd<S>, most: usize) -> Vec<S> {
        let last = crowd.last.as_ref();
        match crowd.topic {
            Some(topic) => self.readers_after(topic, last).take(most).cloned().collect(),
            None => {
                let rest = self.vertices.range::<S, _>((last.map_or(Unbounded, Excluded), Unbounded));
                rest.take(most).map(|(subject, _)| (**subject).clone()).collect()
            }
        }
    }

    /// Also gives the copy of the subject that all who name it share.
    fn vertex(&mut self, subject: &S) -> (Arc<S>, &mut Vertex<S>) {
        let entry = self.vertices.entry(Arc::new(subject.clone()));
        (entry.key().clone(), entry.or_default())
    }

    /// Returns whether it is the first holder.
    pub fn hold(&mut self, subject: &S) -> bool {
        let (_, vertex) = self.vertex(subject);
        vertex.holders += 1;
        vertex.holders == 1
    }

    /// Returns whether it was the last holder.
    pub fn let_go(&mut self, subject: &S) -> bool {
        self.vertices.get_mut(subject).is_some_and(|vertex| {
            vertex.holders = vertex.holders.saturating_sub(1);
            vertex.holders == 0
        })
    }

    /// Takes what a turn has read. Returns the subjects that have thereby got their first holder, or lost their last.
    pub fn record(&mut self, subject: &S, reads: Reads, needs: &[S], supplies: bool) -> Vec<S> {
        let (shared, vertex) = self.vertex(subject);
        (vertex.supplies, vertex.patience) = (supplies, reads.patience);
        let before =
            (!vertex.needs.iter().map(|need| &**need).eq(needs)).then(|| std::mem::take(&mut vertex.needs));
        if *vertex.reads != *reads.topics {
            let before = std::mem::replace(&mut vertex.reads, reads.topics[..].into());
            for dropped in before.iter().filter(|topic| reads.topics.binary_search(topic).is_err()) {
                self.readers.remove(&(*dropped, Some(shared.clone())));
            }
            let added = reads.topics.iter().filter(|topic| before.binary_search(topic).is_err());
            self.readers.extend(added.map(|topic| (*topic, Some(shared.clone()))));
        }
        let Some(before) = before else { return Vec::new() };
        let mut stirred = Vec::new();
        let hold = |need: &S| {
            let (shared, vertex) = self.vertex(need);
            vertex.holders += 1;
            stirred.extend((vertex.holders == 1).then(|| need.clone()));
            shared
        };
        let needs = needs.iter().map(hold).collect();
        self.vertex(subject).1.needs = needs;
        stirred.extend(before.iter().filter(|need| self.let_go(need)).map(|need| (**need).clone()));
        stirred
    }

    /// Returns the subjects that have thereby lost their last holder.
    pub fn remove(&mut self, subject: &S) -> Vec<S> {
        let stirred = self.record(subject, Reads::default(), &[], false);
        self.vertices.remove(subject);
        stirred
    }

    /// Keeps only what objects hold.
    pub fn forget_turns(&mut self) {
        for subject in self.subjects().cloned().collect::<Vec<S>>() {
            self.record(&subject, Reads::default(), &[], false);
        }
        self.vertices.retain(|_, vertex| vertex.holders > 0);
    }
}
