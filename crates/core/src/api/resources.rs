//! Amounts of CPU, memory and the like, and what a pod asks of them.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde_json::Value;

use super::{Json, quantity};

/// The API server caps a quantity here, and a capped one would be written again for ever.
const MOST: u128 = i64::MAX.unsigned_abs() as u128 * 1000;

/// In thousandths.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources(BTreeMap<String, u128>);

impl Resources {
    pub(crate) fn read(list: &Value) -> Self {
        let amount = |(name, amount): (&String, &Value)| {
            // A custom resource keeps a number as it was written.
            let parsed =
                amount.as_str().map_or_else(|| quantity::parse(&amount.to_string()), quantity::parse);
            Some((name.clone(), parsed?.min(MOST)))
        };
        Self(list.entries().filter_map(amount).collect())
    }

    /// None of what every node has.
    pub(crate) fn zero() -> Self {
        Self(["cpu", "memory", "pods"].map(|name| (name.into(), 0)).into())
    }

    /// What the scheduler sets aside for a pod.
    pub(crate) fn requested_by(spec: &Value) -> Self {
        let requests = |holder: &Value| Self::read(&holder["resources"]["requests"]);
        let (mut running, mut starting) = (Self::default(), Self::default());
        for container in spec["initContainers"].items() {
            if container["restartPolicy"] == "Always" {
                running.add(&requests(container));
            } else {
                let mut alongside = requests(container);
                alongside.add(&running);
                starting.raise_to(&alongside);
            }
        }
        spec["containers"].items().iter().for_each(|container| running.add(&requests(container)));
        running.raise_to(&starting);
        running.0.extend(requests(spec).0);
        running.add(&Self::read(&spec["overhead"]));
        running.0.insert("pods".into(), 1000);
        running
    }

    /// What a ResourceQuota's `hard` allows pods to request.
    pub(crate) fn allowed_by(hard: &Value) -> Self {
        let mut allowed = Self::default();
        for (name, amount) in Self::read(hard).0 {
            let name = match name.strip_prefix("requests.") {
                Some("storage") => continue,
                Some(name) => name,
                None if name == "count/pods" => "pods",
                None if ["cpu", "memory", "pods", "ephemeral-storage"].contains(&&*name) => &name,
                None => continue,
            };
            allowed.tighten(&Self([(name.into(), amount)].into()));
        }
        allowed
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.merge(other, |ours, theirs| ours.saturating_add(theirs).min(MOST));
    }

    /// In thousandths.
    pub(crate) fn amount(&self, name: &str) -> u128 {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(crate) fn raise_to(&mut self, other: &Self) {
        self.merge(other, u128::max);
    }

    /// Joins two sets of limits.
    pub(crate) fn tighten(&mut self, other: &Self) {
        self.merge(other, u128::min);
    }

    fn merge(&mut self, other: &Self, both: impl Fn(u128, u128) -> u128) {
        for (name, theirs) in &other.0 {
            self.0.entry(name.clone()).and_modify(|ours| *ours = both(*ours, *theirs)).or_insert(*theirs);
        }
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        self.adjust(other, u128::saturating_sub);
    }

    pub(crate) fn limit_to(&mut self, limits: &Self) {
        self.adjust(limits, u128::min);
    }

    /// Joins the limits of two namespaces. What either leaves open stays open.
    pub(crate) fn widen(mut self, other: &Self) -> Self {
        self.0.retain(|name, _| other.0.contains_key(name));
        self.adjust(other, u128::saturating_add);
        self
    }

    fn adjust(&mut self, other: &Self, both: impl Fn(u128, u128) -> u128) {
        for (name, ours) in &mut self.0 {
            *ours = other.0.get(name).map_or(*ours, |theirs| both(*ours, *theirs));
        }
    }

    /// Rounds down, and only CPUs come in fractions.
    pub(crate) fn scale(&mut self, (parts, whole): (u128, u128)) {
        for (name, amount) in &mut self.0 {
            let grain = if name == "cpu" { 1 } else { 1000 };
            *amount = *amount * parts / whole.max(1) / grain * grain;
        }
    }

    pub(crate) fn fits_in(&self, room: &Self) -> bool {
        self.lacks(room).is_none()
    }

    /// A resource of which it asks for more than is `left`. Unlike room, a limit leaves open what it does not name.
    pub(crate) fn exceeds<'a>(&self, left: &'a Self) -> Option<&'a str> {
        left.0.iter().find(|(name, left)| self.amount(name) > **left).map(|(name, _)| &**name)
    }

    /// A resource of which `room` has too little.
    pub(crate) fn lacks(&self, room: &Self) -> Option<&str> {
        self.0.iter().find(|(name, amount)| **amount > room.amount(name)).map(|(name, _)| &**name)
    }

    pub(crate) fn only(mut self, keep: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|name, _| keep(name));
        self
    }

    pub(crate) fn is_unlimited(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn is_nothing(&self) -> bool {
        self.0.values().all(|amount| *amount == 0)
    }

    pub fn json(&self) -> Value {
        self.0.iter().map(|(name, amount)| (name.clone(), quantity::format(*amount))).collect()
    }
}

impl std::iter::Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|one| sum.add(&one));
        sum
    }
}

impl FromStr for Resources {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let one = |item: &str| {
            let (name, amount) = item.split_once('=').map(|(name, amount)| (name.trim(), amount.trim()))?;
            let known = ["cpu", "memory", "pods", "ephemeral-storage"].contains(&name)
                || (crate::api::is_label_key(name) && (name.contains('/') || name.starts_with("hugepages-")));
            let amount = quantity::parse(amount)
                .filter(|amount| *amount <= MOST && (name == "cpu" || amount % 1000 == 0));
            Some((name.into(), amount.filter(|_| known)?))
        };
        text.split(',').map(one).collect::<Option<_>>().map(Self).ok_or_else(|| {
            format!("{text:?} is not a list of resources; write it like cpu=64,memory=256Gi,pods=500,nvidia.com/gpu=8")
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_needs_the_most_that_ever_runs_at_once() {
        let wants = |cpu: &str, policy: &str| json!({"restartPolicy": policy, "resources": {"requests": {"cpu": cpu}}});
        let pod = |init| {
            let spec = json!({"initContainers": [wants("1", "Always"), wants(init, "")], "containers": [wants("2", "")]});
            Resources::requested_by(&spec)
        };
        assert_eq!(pod("1"), "cpu=3,pods=1".parse().unwrap());
        assert_eq!(pod("5"), "cpu=6,pods=1".parse().unwrap());
    }

    #[test]
    fn a_quota_limits_requests_under_any_of_its_spellings() {
        let hard = json!({"cpu": "4", "requests.cpu": "3", "limits.cpu": "1", "count/pods": "7", "requests.a.io/gpu": "2", "secrets": "1"});
        assert_eq!(Resources::allowed_by(&hard), "cpu=3,pods=7,a.io/gpu=2".parse().unwrap());
        for wrong in ["", "cpu", "gpu=1", "cpu=-1", "pods=0.5", "cpu=1,"] {
            assert!(wrong.parse::<Resources>().is_err(), "{wrong}");
        }
    }
}
