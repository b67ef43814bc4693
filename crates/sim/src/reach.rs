//! How often each proof, act and fault was met. A checker that is never given a case shows nothing.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};

use holdfast_core::api::Reason;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Case {
    /// A cluster has carried out a delete for this reason.
    Proof(Reason),
    /// The Node has shown orphans as held, for this reason.
    Brake(&'static str),
    Unpeering(&'static str),
    /// These three count only if they had something to act on.
    Act(&'static str),
    Fault(&'static str),
    Mishap(&'static str),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reach(BTreeMap<Case, u64>);

impl Reach {
    pub fn note(&mut self, case: Case) {
        *self.0.entry(case).or_default() += 1;
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(case, count)| *self.0.entry(*case).or_default() += count);
    }

    pub fn count(&self, case: Case) -> u64 {
        self.0.get(&case).copied().unwrap_or(0)
    }
}

/// Two states are the same however they came about.
impl Hash for Reach {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Proof(reason) => write!(f, "proof {reason:?}"),
            Self::Brake(name) => write!(f, "brake {name}"),
            Self::Unpeering(mode) => write!(f, "unpeering {mode}"),
            Self::Act(name) => write!(f, "act {name}"),
            Self::Fault(name) => write!(f, "fault {name}"),
            Self::Mishap(name) => write!(f, "mishap {name}"),
        }
    }
}
