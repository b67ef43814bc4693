//! How the things stand that pods wait for.

use crate::engine::{Flow, Turn};

/// What a decision has found, as far as the pods that wait for it care.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Supply {
    Ready,
    /// Home has no such object. `kept` says that an earlier copy is still there.
    Missing {
        kept: bool,
    },
    Blocked(String),
    Unused,
}

impl Supply {
    /// What pods are to know after a turn that has ended so. With nothing, they wait.
    pub fn after(flow: &Flow<Self>, turn: &mut Turn) -> Option<Self> {
        let found = match flow {
            Ok(supply) => Some(supply.clone()).filter(|supply| *supply != Self::Unused),
            Err(_) => turn.trouble().map(Self::Blocked),
        };
        turn.supply(found)
    }

    pub fn describe(supply: Option<&Self>) -> String {
        match supply {
            Some(Self::Ready) => "ready".into(),
            Some(Self::Missing { kept: true }) => "missing at home; its copy is kept".into(),
            Some(Self::Missing { kept: false }) => "missing at home".into(),
            Some(Self::Blocked(why)) => format!("blocked: {why}"),
            Some(Self::Unused) | None => "unknown".into(),
        }
    }
}
