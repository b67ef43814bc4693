//! A list of every kind: discovery, and then a list of each.

use std::time::Duration;

use futures::StreamExt;
use holdfast_core::api::{Failure, Json, Kind, Query, Request};
use holdfast_core::model::inventory::{AGGREGATED, DISCOVERY, Gathering};
use kube::Client;
use serde_json::Value;

use crate::rest;

const AT_ONCE: usize = 16;
const PATIENCE: Duration = Duration::from_secs(10);

/// A kind that cannot be listed, as with a broken conversion webhook, is noted in the answer.
/// The whole fails only with discovery or a core kind.
pub async fn gather(client: &Client, request: &Request, query: &Query) -> Result<Value, Failure> {
    let (mut gathering, mut kinds) = (Gathering::default(), Vec::new());
    for path in DISCOVERY {
        match rest::document(client, path, AGGREGATED).await {
            Ok(document) => kinds.extend(gathering.discover(&document)),
            Err(Failure::Refused(why)) => gathering.miss("any kind", &why.message),
            Err(failure) => return Err(failure),
        }
    }
    let list = |kind: Kind| async move {
        let request = Request { kind, ..request.clone() };
        (kind, rest::within(PATIENCE, crate::list::whole(client, &request, query)).await)
    };
    let mut lists = futures::stream::iter(kinds).map(list).buffered(AT_ONCE);
    while let Some((kind, outcome)) = lists.next().await {
        match outcome {
            Ok((mut list, _)) => gathering.add(kind, list.remove("items")),
            Err(Failure::Refused(why)) => gathering.miss(kind.resource(), &why.message),
            Err(failure @ (Failure::Unknown(_) | Failure::Throttled(_))) if !kind.names().0.is_empty() => {
                gathering.miss(kind.resource(), &failure.to_string())
            }
            Err(Failure::Unknown(why)) => {
                return Err(Failure::Unknown(format!("cannot list {}: {why}", kind.resource()).into()));
            }
            Err(failure) => return Err(failure),
        }
    }
    Ok(gathering.answer(&request.key.namespace))
}
