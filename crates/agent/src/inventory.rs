//! A list of every kind: discovery, and then a list of each.

use futures::StreamExt;
use holdfast_core::api::{Failure, Kind, Query, Request};
use holdfast_core::inventory::{AGGREGATED, DISCOVERY, Gathering};
use holdfast_core::json::Json;
use kube::Client;
use serde_json::Value;

use crate::rest;

const AT_ONCE: usize = 16;

/// What the server refuses is noted in the answer. Any other failure is that of the whole.
pub async fn gather(client: &Client, request: &Request, query: &Query) -> Result<Value, Failure> {
    let (mut gathering, mut kinds) = (Gathering::default(), Vec::new());
    for path in DISCOVERY {
        match rest::document_as(client, path, AGGREGATED).await {
            Ok(document) => kinds.extend(gathering.discover(&document)),
            Err(Failure::Refused(why)) => gathering.miss("any kind", &why),
            Err(failure) => return Err(failure),
        }
    }
    let list = |kind: Kind| async move {
        (kind, rest::list_whole(client, &Request { kind, ..request.clone() }, query).await)
    };
    let mut lists = futures::stream::iter(kinds).map(list).buffered(AT_ONCE);
    while let Some((kind, outcome)) = lists.next().await {
        match outcome {
            Ok((mut list, _)) => gathering.add(kind, list.remove("items")),
            Err(Failure::Refused(why)) => gathering.miss(kind.resource(), &why),
            Err(Failure::Unknown(why)) => {
                return Err(Failure::Unknown(format!("cannot list {}: {why}", kind.resource()).into()));
            }
            Err(failure) => return Err(failure),
        }
    }
    Ok(gathering.answer(&request.key.namespace))
}
