//! Pods that go to one place together, and the Jobs that say how many they are.

use std::sync::Arc;

use serde_json::Value;

use crate::api::{Json, Meta, Query, holds, marks};
use crate::engine::cached;

const JOB: &str = "batch.kubernetes.io/controller-uid";
const JOB_SET: &str = "jobset.sigs.k8s.io/jobset-name";
/// It stands where other gangs have a label.
const POD_GROUP: &str = "spec.schedulingGroup";
/// The labels that make a gang, each with the key of its size unless Jobs have that. The first that a pod has counts.
const LABELS: [(&str, Option<&str>); 4] = [
    (marks::GANG, Some(marks::GANG_SIZE)),
    ("kueue.x-k8s.io/pod-group-name", Some("kueue.x-k8s.io/pod-group-total-count")),
    (JOB_SET, None),
    (JOB, None),
];

/// A label's value, or else an annotation's.
pub fn marked<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    ["labels", "annotations"].into_iter().find_map(|map| object["metadata"][map][key].as_str())
}

/// The pods of one namespace that have this label, or name this PodGroup.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gang {
    pub namespace: Arc<str>,
    pub label: &'static str,
    pub name: Arc<str>,
}

/// How many of a gang's pods must start together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Size {
    Stated(usize),
    /// The key that should have it.
    Lacking(&'static str),
    OfJobs,
    OfPodGroup,
}

impl Gang {
    pub fn of(namespace: &Arc<str>, pod: &Value) -> Option<(Self, Size)> {
        let labels = &pod["metadata"]["labels"];
        if let Some(name) =
            pod["spec"]["schedulingGroup"]["podGroupName"].as_str().filter(|_| labels[marks::GANG].is_null())
        {
            return Some((
                Self { namespace: namespace.clone(), label: POD_GROUP, name: name.into() },
                Size::OfPodGroup,
            ));
        }
        let (label, size) = LABELS.into_iter().find(|(label, _)| labels[label].is_string())?;
        let size = size.map_or(Size::OfJobs, |key| {
            let stated = marked(pod, key).and_then(|size| size.parse().ok()).filter(|size| *size > 0);
            stated.map_or(Size::Lacking(key), Size::Stated)
        });
        let gang = Self { namespace: namespace.clone(), label, name: labels[label].text().into() };
        (labels[marks::GANG] != "none").then_some((gang, size))
    }

    /// It finds all of the gang's pods, and perhaps others.
    pub fn query(&self) -> Query {
        if self.label == POD_GROUP {
            Query::default()
        } else {
            Query::default().label(self.label, &self.name)
        }
    }

    /// Whether more Jobs may join it than have been seen.
    pub fn spans_jobs(&self) -> bool {
        self.label == JOB_SET
    }
}

#[derive(Clone, Debug, Hash)]
pub struct Job {
    pub meta: Meta,
    set: Option<Arc<str>>,
    /// The most pods that it ever runs at once.
    pub width: usize,
    /// How many it wants now.
    pub wanted: usize,
}

impl Job {
    pub fn read(job: &Value) -> Self {
        let (spec, status) = (&job["spec"], &job["status"]);
        let count = |value: &Value| value.as_u64().and_then(|count| usize::try_from(count).ok());
        let (parallelism, completions) =
            (count(&spec["parallelism"]).unwrap_or(1), count(&spec["completions"]));
        let succeeded = count(&status["succeeded"]).unwrap_or(0);
        let left = match completions {
            _ if spec["suspend"] == true || holds(job, "Complete") || holds(job, "Failed") => 0,
            // Some of its indexes will never have a pod again.
            _ if !status["failedIndexes"].text().is_empty() => 1,
            Some(completions) => completions.saturating_sub(succeeded),
            None if succeeded > 0 => 0,
            None => parallelism,
        };
        Self {
            meta: Meta::read(job),
            set: job["metadata"]["labels"][JOB_SET].as_str().map(Into::into),
            width: parallelism.min(completions.unwrap_or(parallelism)),
            wanted: parallelism.min(left),
        }
    }

    /// The gang of its pods, unless they name another.
    pub fn gang(&self) -> Gang {
        let (label, name) = self.set.clone().map_or((JOB, self.meta.uid.clone()), |set| (JOB_SET, set));
        Gang { namespace: self.meta.key.namespace.clone(), label, name }
    }
}

cached!(Job);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_wants_no_more_pods_than_it_will_make() {
        let indexed = json!({"parallelism": 8, "completions": 10});
        for (spec, status, expected) in [
            (json!({}), json!({}), (1, 1)),
            (json!({"parallelism": 8, "completions": 3}), json!({}), (3, 3)),
            (json!({"parallelism": 8}), json!({}), (8, 8)),
            (json!({"parallelism": 8}), json!({"succeeded": 1}), (8, 0)),
            (json!({"parallelism": 8, "suspend": true}), json!({}), (8, 0)),
            (indexed.clone(), json!({"succeeded": 7}), (8, 3)),
            (indexed, json!({"failedIndexes": "0-3"}), (8, 1)),
        ] {
            let job = Job::read(&json!({"spec": spec, "status": status}));
            assert_eq!((job.width, job.wanted), expected, "{spec} {status}");
        }
    }

    #[test]
    fn the_first_label_names_the_gang() {
        let kueue = LABELS[1].0;
        for (labels, annotations, expected) in [
            (json!({}), json!({}), None),
            (json!({JOB: "u"}), json!({}), Some((JOB, Size::OfJobs))),
            (json!({JOB: "u", JOB_SET: "s"}), json!({}), Some((JOB_SET, Size::OfJobs))),
            (json!({JOB: "u", marks::GANG: "none"}), json!({}), None),
            (
                json!({JOB: "u", marks::GANG: "a", marks::GANG_SIZE: "3"}),
                json!({}),
                Some((marks::GANG, Size::Stated(3))),
            ),
            (
                json!({marks::GANG: "a"}),
                json!({marks::GANG_SIZE: "0"}),
                Some((marks::GANG, Size::Lacking(marks::GANG_SIZE))),
            ),
            (
                json!({kueue: "a"}),
                json!({"kueue.x-k8s.io/pod-group-total-count": "2"}),
                Some((kueue, Size::Stated(2))),
            ),
        ] {
            let found =
                Gang::of(&"ns".into(), &json!({"metadata": {"labels": labels, "annotations": annotations}}));
            assert_eq!(found.map(|(gang, size)| (gang.label, size)), expected, "{labels}");
        }
    }
}
