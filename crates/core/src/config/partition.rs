//! What happens to a pod while the link is down.

use std::str::FromStr;
use std::time::Duration;

use serde_json::Value;

use crate::api::{marks, parse_duration};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum OnPartition {
    #[default]
    Hold,
    Failover(Duration),
}

impl FromStr for OnPartition {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().split_once(':') {
            None if text.trim() == "hold" => Ok(Self::Hold),
            Some(("failover", after)) => parse_duration(after.trim()).map(Self::Failover),
            _ => Err(format!(
                "{text:?} is not a partition policy; use hold, or failover:DURATION as in failover:5m"
            )),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Readiness {
    #[default]
    Unready,
    /// For pods whose traffic does not take the broken path.
    LastKnown,
}

impl FromStr for Readiness {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            "unready" => Ok(Self::Unready),
            "last-known" => Ok(Self::LastKnown),
            _ => Err(format!("{text:?} is not a partition readiness; use unready or last-known")),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PartitionPolicy {
    pub on_partition: OnPartition,
    pub readiness: Readiness,
}

/// The policy annotations of one pod or namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Overrides {
    on_partition: Option<OnPartition>,
    readiness: Option<Readiness>,
    /// Why an annotation was not understood.
    pub complaint: Option<String>,
}

impl Overrides {
    /// A malformed value gives the harmless default, not the wider scope's choice.
    pub fn read(annotations: &Value) -> Self {
        fn one<T: FromStr<Err = String> + Default>(
            all: &Value,
            key: &str,
            complaint: &mut Option<String>,
        ) -> Option<T> {
            Some(crate::api::clip(all[key].as_str()?, 100).parse().unwrap_or_else(|why| {
                *complaint = Some(format!("{key}: {why}"));
                T::default()
            }))
        }
        let mut complaint = None;
        let readiness = one(annotations, marks::PARTITION_READINESS, &mut complaint);
        let on_partition = one(annotations, marks::ON_PARTITION, &mut complaint);
        Self { on_partition, readiness, complaint }
    }

    pub fn over(&self, wider: PartitionPolicy) -> PartitionPolicy {
        PartitionPolicy {
            on_partition: self.on_partition.unwrap_or(wider.on_partition),
            readiness: self.readiness.unwrap_or(wider.readiness),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_malformed_policy_holds_even_under_a_wider_failover() {
        let wider =
            PartitionPolicy { on_partition: "failover:1m".parse().unwrap(), readiness: Readiness::LastKnown };
        let overrides = Overrides::read(&json!({marks::ON_PARTITION: "failover:soon"}));
        assert_eq!(overrides.over(wider), PartitionPolicy { on_partition: OnPartition::Hold, ..wider });
        assert!(overrides.complaint.unwrap().contains("soon"));
        assert_eq!(Overrides::read(&Value::Null).over(wider), wider);
    }
}
