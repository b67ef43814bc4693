//! Gathers usage figures from the remote's metrics API, or from the kubelets that run the twins.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use futures::{StreamExt, stream};
use holdfast_core::api::{Failure, Kind, Query, Request, Side, Timestamp, marks};
use holdfast_core::kubelet::{HttpError, Pair, meter, stats};
use serde_json::Value;
use tokio::time::Instant;

use super::Kubelet;
use crate::{Remote, lock, rest};

const AT_ONCE: usize = 32;

#[derive(Clone, Copy)]
enum Source {
    MetricsApi,
    /// With the query for their summaries.
    Kubelets(&'static str),
}

impl Kubelet {
    /// Only kubelets know of networks and volumes, so they come first here.
    pub(super) async fn summary(&self) -> Result<Value, HttpError> {
        self.scrape(None, &[Source::Kubelets(""), Source::MetricsApi]).await
    }

    /// With no `node`, it covers the pool Nodes too.
    pub(super) async fn resources(&self, node: Option<&str>) -> Result<Value, HttpError> {
        let both = [Source::MetricsApi, Source::Kubelets("?only_cpu_and_memory=true")];
        let usable = if lock(&self.meter).has_counted() { 1 } else { 2 };
        self.scrape(node, &both[..usable]).await
    }

    /// The first source counts of which anything answers. A part that is silent costs only its own pods' figures, and their sum.
    async fn scrape(&self, node: Option<&str>, sources: &[Source]) -> Result<Value, HttpError> {
        let (deadline, own) = (Instant::now() + meter::DEADLINE, &*self.config.node);
        let mut pairs = self.look_up(|directory| directory.running()).await?;
        lock(&self.meter).keep_only(&pairs);
        pairs.retain(|pair| {
            pair.node.is_some() && node.is_none_or(|node| pair.pool.as_deref().unwrap_or(own) == node)
        });
        let (is_cluster, mut failures) = (self.config.machines.is_none(), Vec::new());
        for source in sources.iter().filter(|it| is_cluster || matches!(it, Source::Kubelets(_))) {
            let answers = self.gather(*source, &pairs, deadline).await;
            if let Some(Err(failure)) =
                answers.first().filter(|_| is_cluster && answers.iter().all(Result::is_err))
            {
                failures.push(match source {
                    Source::MetricsApi => {
                        format!("its metrics API, which takes metrics-server there: {failure}")
                    }
                    Source::Kubelets(_) => format!("its kubelets, which take `get nodes/proxy`: {failure}"),
                });
                continue;
            }
            let is_whole = answers.iter().all(Result::is_ok);
            let (pods, now) =
                (answers.into_iter().flatten().flatten().collect(), UNIX_EPOCH.elapsed().unwrap_or_default());
            // The sum with the pools and that without are two counters.
            let mut summary =
                lock(&self.meter).summary(node.unwrap_or(""), Timestamp(0) + now, pods, is_whole);
            summary["node"]["nodeName"] = node.unwrap_or(own).into();
            return Ok(summary);
        }
        Err(HttpError(
            503,
            format!("the remote gives no usage figures from {}", failures.join("; nor from ")),
        ))
    }

    async fn gather(
        &self,
        source: Source,
        pairs: &[Pair],
        deadline: Instant,
    ) -> Vec<Result<Vec<Value>, Failure>> {
        let mut parts = BTreeMap::<_, Vec<Pair>>::new();
        for pair in pairs {
            let part = match source {
                Source::MetricsApi => Some(pair.twin.key.namespace.clone()),
                Source::Kubelets(_) => pair.node.clone(),
            };
            parts.entry(part).or_default().push(pair.clone());
        }
        let answers = stream::iter(parts.into_values()).map(|pairs| async move {
            rest::within(deadline.saturating_duration_since(Instant::now()), self.ask_about(source, &pairs))
                .await
        });
        answers.buffer_unordered(AT_ONCE).collect().await
    }

    async fn ask_about(&self, source: Source, pairs: &[Pair]) -> Result<Vec<Value>, Failure> {
        let pair = pairs.first().ok_or(Failure::NotFound)?;
        let summary = match (&self.remote, source) {
            (Remote::Cluster(remote), Source::MetricsApi) => {
                let ours = Query::default()
                    .label(marks::HOME, &self.config.home_id)
                    .label(marks::NODE, &self.config.node);
                let list = remote
                    .ask(&Request::list(Side::Remote, Kind::PodMetrics, &pair.twin.key.namespace, ours))
                    .await?;
                return Ok(lock(&self.meter).count(&list, pairs));
            }
            (Remote::Cluster(remote), Source::Kubelets(query)) => {
                let node = rest::escape(pair.node.as_deref().unwrap_or("")).to_string();
                remote.document(&format!("/api/v1/nodes/{node}/proxy/stats/summary{query}")).await?
            }
            (Remote::Machines(machines), Source::Kubelets(query)) => {
                let guest = machines.guest(pair.guest.as_ref().ok_or(Failure::NotFound)?)?;
                guest.document(&format!("/kubelet/stats/summary{query}")).await?
            }
            (Remote::Machines(_), Source::MetricsApi) => return Err(Failure::NotFound),
        };
        Ok(stats::own_pods(&summary, pairs))
    }
}
