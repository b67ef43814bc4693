//! A tenant that nobody calls is paused by its door, and started again by the next call.

use std::time::Duration;

use serde_json::{Value, json};

use super::Tenant;
use super::life::is_asleep;
use crate::api::{Kind, Phase, Side, Timestamp, condition_of, holds};
use crate::naming::tenants::{ASLEEP, CONTROL_PLANE};
use crate::ops::plan::{Go, Seen, merge, write};
use crate::proof::runs_once;

impl Tenant {
    /// For one that has had no call for `idle`. One that has only just started, or has a job to finish, stays awake.
    pub fn may_sleep(&self, seen: &Seen, idle: Duration) -> Go<bool> {
        let (set, pods) = (self.control_plane(seen)?, self.pods(seen, CONTROL_PLANE)?);
        let is_settled = |pod: &Value| {
            let since = Timestamp::parse(&condition_of(pod, "Ready")["lastTransitionTime"]);
            holds(pod, "Ready") && since.is_some_and(|since| seen.time(Side::Remote) - since >= idle)
        };
        if set["spec"]["replicas"] == 0 || pods.is_empty() || !pods.iter().all(is_settled) {
            return Ok(false);
        }
        let twins = self.list(seen, Kind::Pod, super::made_by(&self.name))?;
        Ok(!twins.iter().any(|twin| runs_once(twin) && !Phase::read(&twin["status"]).is_final()))
    }

    /// It leaves a paused one paused.
    pub fn fall_asleep(&self, seen: &Seen) -> Go {
        let set = self.control_plane(seen)?;
        let patch = json!({"metadata": {"annotations": {ASLEEP: seen.time(Side::Remote).json()}}, "spec": {"replicas": 0}});
        write(
            "it is idle, and goes to sleep",
            (set["spec"]["replicas"] != 0).then(|| merge(Side::Remote, Kind::StatefulSet, set, patch)),
        )
    }

    pub fn is_asleep(&self, seen: &Seen) -> Go<bool> {
        Ok(is_asleep(self.get(seen, Kind::StatefulSet, "")?))
    }

    /// So does this.
    pub fn wake(&self, seen: &Seen) -> Go {
        if self.is_asleep(seen)? { self.scale(seen, true) } else { Ok(()) }
    }
}
