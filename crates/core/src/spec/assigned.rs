//! The IDs that OpenShift assigns to a pod from its namespace's ranges.

use std::ops::Range;

use serde_json::Value;

use super::LISTS;
use crate::api::Json;

#[derive(Clone, Debug, Hash)]
pub struct Assigned {
    users: Vec<Range<u64>>,
    groups: Vec<Range<u64>>,
    level: Box<str>,
}

/// Blocks are written `START/LENGTH` or `FIRST-LAST`.
fn ranges(text: &str) -> Vec<Range<u64>> {
    let block = |block: &str| {
        let (start, rest) = block.trim().split_once(['/', '-'])?;
        let (start, rest): (u64, u64) = (start.parse().ok()?, rest.parse().ok()?);
        Some(start..rest.checked_add(if block.contains('/') { start } else { 1 })?)
    };
    text.split(',').filter_map(block).collect()
}

impl Assigned {
    /// Nothing for a namespace of any other platform.
    pub fn read(namespace: &Value) -> Option<Self> {
        let of = |name| namespace["metadata"]["annotations"][format!("openshift.io/sa.scc.{name}")].as_str();
        let users = of("uid-range")?;
        let groups = ranges(of("supplemental-groups").unwrap_or(users));
        Some(Self { users: ranges(users), groups, level: of("mcs").unwrap_or("").into() })
    }

    /// Takes them out of a spec, so that another namespace can assign its own. What the pod's author chose stays.
    pub fn take_from(&self, spec: &mut Value) {
        spec.get_mut("securityContext").into_iter().for_each(|context| self.clear(context));
        for (list, _) in LISTS {
            let contexts = spec.items_mut(list).iter_mut().filter_map(|it| it.get_mut("securityContext"));
            contexts.for_each(|context| self.clear(context));
        }
    }

    fn clear(&self, context: &mut Value) {
        let is_in = |ranges: &[Range<u64>], id: &Value| {
            id.as_u64().is_some_and(|id| ranges.iter().any(|it| it.contains(&id)))
        };
        for (field, ranges) in [("runAsUser", &self.users), ("fsGroup", &self.groups)] {
            if is_in(ranges, &context[field]) {
                context.remove(field);
            }
        }
        context.retain("supplementalGroups", |id| !is_in(&self.groups, id));
        if context["seLinuxOptions"]["level"] == *self.level {
            // OpenShift fills in only options that are absent as a whole.
            let rest = context["seLinuxOptions"].only(|field| field != "level");
            context.set("seLinuxOptions", Some(rest).filter(|rest| rest.entries().next().is_some()));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_lies_in_the_namespaces_ranges_is_taken() {
        let annotations = json!({
            "openshift.io/sa.scc.uid-range": "1000/10", "openshift.io/sa.scc.mcs": "s0:c1,c0",
            "openshift.io/sa.scc.supplemental-groups": "2000-2009, x/1, 9/18446744073709551615",
        });
        let assigned = Assigned::read(&json!({"metadata": {"annotations": annotations}})).unwrap();
        let container = |user: Value| json!({"securityContext": if user.is_null() { json!({}) } else { json!({"runAsUser": user}) }});
        let mut spec = json!({
            "securityContext": {"fsGroup": 2009, "supplementalGroups": [2000, 2010], "seLinuxOptions": {"level": "s0:c1,c0"}},
            "containers": [container(1009.into()), container(1010.into())],
        });
        assigned.take_from(&mut spec);
        let left = json!({
            "securityContext": {"supplementalGroups": [2010]},
            "containers": [container(Value::Null), container(1010.into())],
        });
        assert_eq!(spec, left);
    }
}
