//! One list and the watch that follows it. The core says when to start another.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use holdfast_core::api::{Failure, Input, Kind, Start, Watch, WatchEvent, version_of};
use http_body_util::BodyExt;
use serde::Deserialize;
use tokio::sync::mpsc::Sender;

use crate::connection::Connection;
use crate::decode::{Object, Specless};
use crate::list::{LARGEST_OBJECT, List};
use crate::multiplex::Multiplexer;
use crate::rest;

/// The server ends a watch after this long, so one that stays silent for longer is dead.
const SPAN: Duration = Duration::from_secs(30);
/// For one whose connection is pinged. Twins keep the short span, since lost permissions show only in a new watch.
const LONG_SPAN: Duration = Duration::from_secs(300);
const PATIENCE: Duration = Duration::from_secs(15);
const OPENING: Duration = Duration::from_secs(60);

pub async fn run(connection: &Connection, watch: Watch, inputs: Sender<Input>) {
    let (client, multiplexer) = connection.for_watch(&watch).await;
    let outcome = follow(&client, multiplexer.as_deref(), &watch, &inputs).await;
    let event = outcome.map_or_else(WatchEvent::Broken, |()| WatchEvent::Ended);
    let _ = inputs.send(Input::Watch { id: watch.id, event }).await;
}

pub async fn follow(
    client: &kube::Client,
    multiplexer: Option<&Multiplexer>,
    watch: &Watch,
    inputs: &Sender<Input>,
) -> Result<(), Failure> {
    let report = |event| inputs.send(Input::Watch { id: watch.id, event }).map(drop);
    let mut list = List::new(client, watch.kind, &watch.namespace, &watch.query);
    match watch.start {
        Start::From(version) => list.version = version,
        Start::Now => list.skip().await?,
        Start::List | Start::Once => {
            while let Some(item) = list.next().await? {
                report(WatchEvent::Listed(Arc::new(item))).await;
            }
        }
    }
    let version = list.version;
    drop(list);
    if !matches!(watch.start, Start::From(_)) {
        report(WatchEvent::Synced(version)).await;
    }
    if watch.start == Start::Once {
        return Ok(());
    }

    let is_pinged = multiplexer.is_some_and(|multiplexer| multiplexer.bears_silence());
    let span = if is_pinged && watch.kind != Kind::Pod { LONG_SPAN } else { SPAN };
    let options = format!(
        "watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={version}",
        span.as_secs()
    );
    let head = rest::select(watch.kind, &watch.namespace, &watch.query, &options, "PartialObjectMetadata");
    let mut body = rest::within(OPENING, rest::get(client, head)).await?.into_body();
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
                report(event(piece, watch.query.cue)?).await;
            } else {
                let line = [&std::mem::take(&mut pending), piece].concat();
                report(event(&line, watch.query.cue)?).await;
            }
        }
    }
    Ok(())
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
