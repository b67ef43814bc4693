//! The names of the snapshots in a folder, and which of them have had their time.

use super::Tenant;
use crate::api::{Json, Kind, Side, Timestamp, short_hash};
use crate::naming::tenants::{LAST_SNAPSHOT, homes};
use crate::ops::plan::{Go, Seen};

/// The snapshots of one cluster. A tenant whose etcd is lost begins another series, and so never ages the earlier out.
pub struct Series(String);

impl Series {
    pub fn name_at(&self, now: Timestamp) -> String {
        format!("{}{}.db", self.0, now.json().text().replace(['-', ':'], ""))
    }

    /// Those of its own among `names` that are older than the latest `keep`.
    pub fn expired(&self, mut names: Vec<String>, keep: usize) -> Vec<String> {
        let is_time = |text: &str| {
            text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_digit() || b"TZ".contains(&byte))
        };
        names.retain(|name| {
            name.strip_prefix(&self.0).and_then(|rest| rest.strip_suffix(".db")).is_some_and(is_time)
        });
        names.sort();
        names.truncate(names.len().saturating_sub(keep.max(1)));
        names
    }
}

impl Tenant {
    pub fn series(&self, seen: &Seen) -> Go<Series> {
        let (host, home) =
            (seen.id(Side::Remote, &self.namespace)?, homes(self.secret(seen)?).pop().unwrap_or_default());
        Ok(Series(format!("{}.{}.", self.name, short_hash(&format!("{host}/{home}")))))
    }

    /// For `tenant list`.
    pub fn note_snapshot(&self, seen: &Seen, taken: Timestamp) -> Go {
        let mark = serde_json::json!({"metadata": {"annotations": {LAST_SNAPSHOT: taken.json()}}});
        seen.write_once(self.keep(Kind::ConfigMap, self.get(seen, Kind::ConfigMap, "")?, mark))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_oldest_of_the_same_series_expire() {
        let (own, other) = (Series("a.1.".into()), Series("a.2.".into()));
        let [first, second, third] = [1, 2, 3].map(|day| own.name_at(Timestamp(day * 86_400_000)));
        assert_eq!(first, "a.1.19700102T000000Z.db");
        let names = vec![third, other.name_at(Timestamp(0)), first.clone(), "a.1.by-hand.db".into(), second];
        assert_eq!(own.expired(names, 2), [first]);
    }
}
