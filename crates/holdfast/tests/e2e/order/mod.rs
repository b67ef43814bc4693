//! Pods that go to the first place that has room, alone and in gangs.

mod gangs;
mod installed;
mod pools;
mod sharing;

use serde_json::{Value, json};

const GPU: &str = "example.com/gpu";

/// What to merge into a pod, or a template, so that it asks for this many.
fn with_gpus(count: usize) -> Value {
    json!({"spec": {"containers": [{"resources": {"limits": {GPU: count}}}], "terminationGracePeriodSeconds": 1}})
}
