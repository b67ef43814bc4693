//! A standalone kubelet has nowhere to send its Events, and logs them.

use serde::{Deserialize, Serialize};

use crate::api::clip;

/// The kubelet's reasons for warning of a pod. A guest is not trusted with any other.
const REASONS: [&str; 15] = [
    "BackOff",
    "DNSConfigForming",
    "ErrImageNeverPull",
    "ExceededGracePeriod",
    "Failed",
    "FailedCreatePodContainer",
    "FailedCreatePodSandBox",
    "FailedKillPod",
    "FailedMount",
    "FailedPostStartHook",
    "FailedPreStopHook",
    "FailedValidation",
    "InspectFailed",
    "ProbeWarning",
    "Unhealthy",
];
const MOST: usize = 16;
const LONGEST: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Event {
    pub reason: String,
    pub message: String,
}

/// The warnings in a part of the kubelet's log.
pub fn read(log: &str) -> impl Iterator<Item = Event> {
    log.split("] \"Event occurred\" ").skip(1).filter_map(|entry| {
        let (head, rest) = entry.split_once(" message=")?;
        let reason =
            head.split_once(r#" kind="Pod" apiVersion="v1" type="Warning" reason=""#)?.1.strip_suffix('"')?;
        let message = match rest.strip_prefix("<\n") {
            Some(_) => {
                rest.lines().skip(1).map_while(|line| line.strip_prefix('\t')).collect::<Vec<_>>().join("\n")
            }
            // Go has a few escapes that JSON lacks.
            None => rest
                .lines()
                .next()
                .map(|quoted| serde_json::from_str(quoted).unwrap_or_else(|_| quoted.into()))?,
        };
        Some(Event { reason: reason.into(), message })
    })
}

/// Keeps the latest that differ.
pub(super) fn add(events: &mut Vec<Event>, mut event: Event) {
    event.message = clip(event.message.trim(), LONGEST).into();
    if !events.contains(&event) {
        events.push(event);
        events.drain(..events.len().saturating_sub(MOST));
    }
}

/// What home is told of those that a guest reports.
pub fn vetted(events: &[Event]) -> impl Iterator<Item = (&'static str, &str)> {
    let known = |event: &Event| REASONS.into_iter().find(|reason| *reason == event.reason);
    events.iter().take(MOST).filter_map(move |event| Some((known(event)?, clip(&event.message, LONGEST))))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = r#"I0102 08:00:00.0 7 event.go:389] "Event occurred" object="a/pod-machine" fieldPath="" kind="Pod" apiVersion="v1" "#;

    fn log() -> String {
        [
            r#"type="Normal" reason="Pulling" message="x""#,
            r#"type="Warning" reason="Failed" message="no \"image\"""#,
            "type=\"Warning\" reason=\"Unhealthy\" message=<\n\tone\n\ttwo\n >",
            r#"type="Warning" reason="Invented" message="x""#,
        ]
        .map(|tail| format!("{HEAD}{tail}\n"))
        .concat()
    }

    #[test]
    fn only_a_kubelets_warnings_come_home() {
        let events: Vec<Event> = read(&log()).collect();
        assert_eq!(
            vetted(&events).collect::<Vec<_>>(),
            [("Failed", "no \"image\""), ("Unhealthy", "one\ntwo")]
        );
    }

    #[test]
    fn any_log_is_survived() {
        let (whole, mut random, mut events) =
            (log().replace("two", "tw\u{f6}"), fastrand::Rng::with_seed(1), Vec::new());
        for _ in 0..20_000 {
            let mut bytes = whole.clone().into_bytes();
            let at = random.usize(..bytes.len());
            bytes.splice(at..bytes.len().min(at + random.usize(..40)), [random.u8(..)]);
            read(&String::from_utf8_lossy(&bytes)).for_each(|event| add(&mut events, event));
        }
        assert_eq!(events.len(), MOST);
    }
}
