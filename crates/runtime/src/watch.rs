//! One list and the watch that follows it. The core says when to start another.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use holdfast_core::api::{Failure, Input, Kind, Start, Watch, WatchEvent, version_of};
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use serde::Deserialize;
use tokio::sync::mpsc::Sender;

use crate::connection::Connection;
use crate::decode::{Object, Specless};
use crate::list::{LARGEST_OBJECT, List};
use crate::multiplex::Multiplexer;
use crate::rest;

/// The server ends a watch after this long, so one that stays silent for longer is dead.
const SPAN: Duration = Duration::from_secs(30);
/// For one whose connection is pinged.
const LONG_SPAN: Duration = Duration::from_secs(300);
/// Lost permissions show only in a new watch, so those of pods are renewed sooner, as far as this pace allows.
const BETWEEN_RENEWALS: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(15);
const OPENING: Duration = Duration::from_secs(60);

// There can be thousands of these tasks, so what each needs only at its start is boxed, and soon freed.
pub async fn run(connection: &Connection, watch: &Watch, inputs: &Sender<Input>) {
    let (client, multiplexer) = Box::pin(connection.for_watch(watch)).await;
    let outcome = follow(&client, multiplexer.as_deref(), watch, inputs).await;
    report(watch, inputs, outcome.map_or_else(WatchEvent::Broken, |()| WatchEvent::Ended)).await;
}

fn report(watch: &Watch, inputs: &Sender<Input>, event: WatchEvent) -> impl Future<Output = ()> {
    inputs.send(Input::Watch { id: watch.id, event }).map(drop)
}

/// The version to watch from.
async fn list(client: &Client, watch: &Watch, inputs: &Sender<Input>) -> Result<u64, Failure> {
    let mut list = List::new(client, watch.kind, &watch.namespace, &watch.query);
    match watch.start {
        Start::From(version) => return Ok(version),
        Start::Now => list.skip().await?,
        Start::List | Start::Once => {
            while let Some(item) = list.next().await? {
                report(watch, inputs, WatchEvent::Listed(Arc::new(item))).await;
            }
        }
    }
    report(watch, inputs, WatchEvent::Synced(list.version)).await;
    Ok(list.version)
}

async fn open(client: &Client, watch: &Watch, version: u64, span: Duration) -> Result<Body, Failure> {
    let options = format!(
        "watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={version}",
        span.as_secs()
    );
    let head = rest::select(watch.kind, &watch.namespace, &watch.query, &options, "PartialObjectMetadata");
    Ok(rest::within(OPENING, rest::get(client, head)).await?.into_body())
}

pub async fn follow(
    client: &Client,
    multiplexer: Option<&Multiplexer>,
    watch: &Watch,
    inputs: &Sender<Input>,
) -> Result<(), Failure> {
    let version = Box::pin(list(client, watch, inputs)).await?;
    if watch.start == Start::Once {
        return Ok(());
    }
    let pinged = multiplexer.filter(|multiplexer| multiplexer.bears_silence());
    let span = pinged.map_or(SPAN, |multiplexer| pinged_span(watch.kind, multiplexer.streams()));
    let mut body = Box::pin(open(client, watch, version, span)).await?;
    let mut pending = Vec::new();
    while let Some(frame) = rest::within(span + PATIENCE, body.frame().map(Ok)).await? {
        let frame = frame.map_err(|error| {
            multiplexer.inspect(|multiplexer| multiplexer.note_cut());
            rest::unknown(error)
        })?;
        for piece in frame.data_ref().into_iter().flat_map(|data| data.split_inclusive(|byte| *byte == b'\n'))
        {
            if pending.len() > LARGEST_OBJECT {
                return Err(Failure::Unknown("a watch event is larger than 16 MiB".into()));
            }
            if !piece.ends_with(b"\n") {
                pending.extend_from_slice(piece);
            } else if pending.is_empty() {
                report(watch, inputs, event(piece, watch.query.cue)?).await;
            } else {
                let line = [&std::mem::take(&mut pending), piece].concat();
                report(watch, inputs, event(&line, watch.query.cue)?).await;
            }
        }
    }
    Ok(())
}

/// For one of so many `streams`.
fn pinged_span(kind: Kind, streams: usize) -> Duration {
    let paced = BETWEEN_RENEWALS.saturating_mul(streams.try_into().unwrap_or(u32::MAX));
    if kind == Kind::Pod { paced.clamp(SPAN, LONG_SPAN) } else { LONG_SPAN }
}

fn event(line: &[u8], cue: Option<&str>) -> Result<WatchEvent, Failure> {
    #[derive(Deserialize)]
    struct Line<'a, T> {
        r#type: &'a str,
        object: T,
    }
    let line = rest::text(line)?;
    let read = if cue.is_some_and(|cue| !line.contains(cue)) {
        serde_json::from_str(line).map(|Line { r#type, object: Specless(object) }| (r#type, object))
    } else {
        serde_json::from_str(line).map(|Line { r#type, object: Object(object) }| (r#type, object))
    };
    let (r#type, object) = read.map_err(rest::unreadable)?;
    match r#type {
        "ADDED" | "MODIFIED" => Ok(WatchEvent::Changed(Arc::new(object))),
        "DELETED" => Ok(WatchEvent::Removed(Arc::new(object))),
        "BOOKMARK" => Ok(WatchEvent::Bookmark(version_of(&object))),
        _ => Err(Failure::from_status(
            object["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(500),
            &object,
            "",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_that_waits_holds_little_memory() {
        fn size<A, B, C, F>(_: impl Fn(A, B, C) -> F) -> usize {
            size_of::<F>()
        }
        assert!(size(run) < 1000, "{}", size(run));
    }

    #[test]
    fn watches_of_pods_last_longer_as_they_become_many() {
        let seconds = |kind| [0, 60, 400, usize::MAX].map(|streams| pinged_span(kind, streams).as_secs());
        assert_eq!([Kind::Pod, Kind::Event].map(seconds), [[30, 30, 200, 300], [300; 4]]);
    }
}
