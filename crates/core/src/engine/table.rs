//! Keyed rows and single values, whose every look-up is recorded.

use std::any::type_name;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use super::{Changes, Topic};
use crate::api::fingerprint;

/// Names the rows that have something in common, such as the twins of one home pod.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group(u64);

impl Group {
    pub fn of(common: &impl Hash) -> Self {
        Self(fingerprint(common))
    }
}

#[derive(Clone, Hash)]
pub struct Table<K, V> {
    name: Topic,
    /// Looking here is not recorded.
    pub(super) rows: BTreeMap<K, V>,
    groups_of: fn(&V) -> Vec<Group>,
    members: BTreeSet<(Group, Option<K>)>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self::grouped(|_| Vec::new())
    }
}

impl<K, V> Table<K, V> {
    pub fn grouped(groups_of: fn(&V) -> Vec<Group>) -> Self {
        Self {
            name: Topic::of(&type_name::<Self>()),
            rows: BTreeMap::new(),
            groups_of,
            members: BTreeSet::new(),
        }
    }

    /// Tells it from other tables of its type.
    pub fn named(self, name: &impl Hash) -> Self {
        Self { name: self.topic(name), ..self }
    }

    pub(super) fn topic(&self, part: &impl Hash) -> Topic {
        Topic::of(&(self.name, part))
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &V> {
        self.name.read();
        self.rows.values()
    }
}

impl<K: Clone + Ord + Hash, V> Table<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.topic(key).read();
        self.rows.get(key)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> {
        self.name.read();
        self.rows.keys()
    }

    pub fn keys_from(&self, first: &K) -> impl Iterator<Item = &K> + use<'_, K, V> {
        self.name.read();
        self.rows.range(first..).map(|(key, _)| key)
    }

    pub fn keys_in(&self, group: Group) -> impl Iterator<Item = &K> {
        self.topic(&group).read();
        self.members.range((group, None)..).map_while(move |(of, key)| key.as_ref().filter(|_| *of == group))
    }

    /// Only the rows that the caller comes to count as read.
    pub fn group(&self, group: Group) -> impl Iterator<Item = &V> {
        self.keys_in(group).filter_map(|key| self.get(key))
    }

    /// Stores or removes a row, and returns the one before it.
    pub fn put(&mut self, key: K, row: Option<V>, changes: &mut Changes) -> Option<V> {
        let [before, after] = [self.rows.get(&key), row.as_ref()].map(|row| row.map(self.groups_of));
        if before.is_some() || after.is_some() {
            changes.changed.extend([self.name, self.topic(&key)]);
        }
        let [before, after] = [before, after].map(Option::unwrap_or_default);
        for left in before.iter().filter(|group| !after.contains(group)) {
            self.members.remove(&(*left, Some(key.clone())));
            changes.touch(self.topic(left));
        }
        for joined in after.iter().filter(|group| !before.contains(group)) {
            self.members.insert((*joined, Some(key.clone())));
            changes.touch(self.topic(joined));
        }
        match row {
            Some(row) => self.rows.insert(key, row),
            None => self.rows.remove(&key),
        }
    }

    /// Like [`Table::put`], but an equal row is no change. Returns whether it was one.
    pub fn set(&mut self, key: &K, row: Option<V>, changes: &mut Changes) -> bool
    where
        V: PartialEq,
    {
        let differs = self.rows.get(key) != row.as_ref();
        if differs {
            self.put(key.clone(), row, changes);
        }
        differs
    }
}

/// One value. Those of one type share their readers.
#[derive(Clone, Default, Hash)]
pub struct Var<T>(T);

impl<T: PartialEq> Var<T> {
    pub fn get(&self) -> &T {
        Topic::of(&type_name::<T>()).read();
        &self.0
    }

    /// Returns whether that has changed it.
    pub fn set(&mut self, value: T, changes: &mut Changes) -> bool {
        let differs = self.0 != value;
        if differs {
            self.0 = value;
            changes.touch(Topic::of(&type_name::<T>()));
        }
        differs
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{begin_reads, end_reads};

    #[test]
    fn a_look_up_whose_answer_changes_is_always_told() {
        type Look = fn(&Table<u8, u8>, u8) -> Vec<u8>;
        let looks: [Look; 4] = [
            |table, key| table.get(&key).into_iter().copied().collect(),
            |table, _| table.values().copied().collect(),
            |table, rest| table.group(Group::of(&(rest % 3))).take(2).copied().collect(),
            |table, rest| table.keys_in(Group::of(&(rest % 3))).copied().collect(),
        ];
        let (mut random, mut spared) = (fastrand::Rng::with_seed(1), 0);
        let mut table = Table::grouped(|row: &u8| vec![Group::of(&(row % 3))]);
        for _ in 0..5000 {
            let (look, asked, mut changes) = (looks[random.usize(..4)], random.u8(..9), Changes::default());
            begin_reads();
            let (before, reads) = (look(&table, asked), end_reads());
            table.put(random.u8(..9), (random.u8(..4) > 0).then(|| random.u8(..9)), &mut changes);
            let is_told = changes.changed.iter().any(|topic| reads.topics.contains(topic));
            assert!(is_told || look(&table, asked) == before);
            spared += usize::from(!is_told);

            let members = table.rows.iter().filter(|(_, row)| *row % 3 == asked % 3).map(|(key, _)| *key);
            assert_eq!(looks[3](&table, asked), members.collect::<Vec<_>>());
        }
        assert!(spared > 2000, "most changes are of no concern to a reader");
    }
}
