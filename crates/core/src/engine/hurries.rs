//! The remote namespaces that are listed before the others, since a pod waits for each.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::Key;

#[derive(Clone, Hash)]
struct Hurry {
    number: usize,
    pods: usize,
}

#[derive(Clone, Default, Hash)]
pub struct Hurries {
    /// By home pod, the namespace that it waits for.
    awaited: BTreeMap<Key, Arc<str>>,
    namespaces: BTreeMap<Arc<str>, Hurry>,
    begun: usize,
}

impl Hurries {
    /// They are numbered as they came.
    pub fn number_of(&self, namespace: &str) -> Option<usize> {
        self.namespaces.get(namespace).map(|hurry| hurry.number)
    }

    /// Says which namespace a pod now waits for, if any. Gives those whose hurry has thereby begun or ended.
    pub fn set(&mut self, pod: &Key, namespace: Option<Arc<str>>) -> Vec<Arc<str>> {
        if self.awaited.get(pod) == namespace.as_ref() {
            return Vec::new();
        }
        let mut changed = Vec::new();
        if let Some(earlier) = self.awaited.remove(pod)
            && let Some(hurry) = self.namespaces.get_mut(&earlier)
        {
            hurry.pods -= 1;
            if hurry.pods == 0 {
                self.namespaces.remove(&earlier);
                changed.push(earlier);
            }
        }
        if let Some(namespace) = namespace {
            self.awaited.insert(pod.clone(), namespace.clone());
            let hurry = self.namespaces.entry(namespace).or_insert_with_key(|namespace| {
                changed.push(namespace.clone());
                self.begun += 1;
                Hurry { number: self.begun, pods: 0 }
            });
            hurry.pods += 1;
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hurry_lasts_as_long_as_any_pod_waits() {
        let mut hurries = Hurries::default();
        let mut set = |pod: &str, namespace: Option<&str>| {
            let changed = hurries.set(&Key::global(pod), namespace.map(Into::into));
            (changed.join(","), ["x", "y"].map(|namespace| hurries.number_of(namespace)))
        };
        assert_eq!(set("a", Some("x")), ("x".into(), [Some(1), None]));
        assert_eq!(set("b", Some("x")), ("".into(), [Some(1), None]));
        assert_eq!(set("a", None), ("".into(), [Some(1), None]));
        assert_eq!(set("b", Some("y")), ("x,y".into(), [None, Some(2)]));
        assert_eq!(set("a", Some("x")), ("x".into(), [Some(3), Some(2)]));
    }
}
