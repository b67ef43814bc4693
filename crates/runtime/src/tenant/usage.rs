//! Serves a tenant's metrics API to the API server in the same pod, which has authorised the caller.

use holdfast_core::Config;
use holdfast_core::api::{Failure, Json, Kind, Request, Side, marks};
use holdfast_core::kubelet::HttpError;
use holdfast_core::ops::tenant::made_by;
use holdfast_core::ops::tenant::usage::{self, Question};
use http::Uri;
use serde_json::Value;

use crate::Connection;

pub async fn answer(
    config: &Config,
    home: &Connection,
    host: &Connection,
    uri: &Uri,
) -> Result<Value, HttpError> {
    let found = match Question::parse(uri.path()) {
        Some(question) => gather(config, home, host, question, uri.query().unwrap_or("")).await,
        None => Ok(None),
    };
    let found = found.map_err(|failure| HttpError(503, format!("there are no usage figures: {failure}")))?;
    found.ok_or_else(|| HttpError::new(404, "there are no usage figures for it"))
}

async fn gather(
    config: &Config,
    home: &Connection,
    host: &Connection,
    question: Question,
    query: &str,
) -> Result<Option<Value>, Failure> {
    let selectors = form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| name.ends_with("Selector"));
    let selectors = form_urlencoded::Serializer::new(String::new()).extend_pairs(selectors).finish();
    let list = async |collection: &str, query: &str| {
        home.document(&format!("/api/v1/{collection}?resourceVersion=0&{query}")).await
    };
    let ours = Request::list(
        Side::Remote,
        Kind::PodMetrics,
        host.within(),
        made_by(&config.node).label(marks::HOME, &config.home_id),
    );
    let measured = async || host.ask(&ours).await;
    Ok(match question {
        Question::Resources => Some(usage::resources()),
        Question::Pods(key) => {
            let scope = if key.namespace.is_empty() {
                String::new()
            } else {
                format!("namespaces/{}/", key.namespace)
            };
            let pods = list(&format!("{scope}pods"), &selectors).await?;
            usage::of_pods(&key.name, pods["items"].items(), measured().await?["items"].items())
        }
        Question::Nodes(name) => {
            let (nodes, pods) = (list("nodes", &selectors).await?, list("pods", "").await?);
            usage::of_nodes(
                &name,
                nodes["items"].items(),
                pods["items"].items(),
                measured().await?["items"].items(),
            )
        }
    })
}
