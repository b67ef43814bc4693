//! The metrics of this process. Every label value is a word of our own.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use holdfast_core::api::{Action, Failure, Measure, Request, Side};
use holdfast_core::model::report::Report;
use http::{Response, StatusCode};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::server::{Body, reply};

pub type Labels = Vec<(&'static str, &'static str)>;

static REQUESTS: LazyLock<Family<Labels, Counter>> = LazyLock::new(Family::default);
static REQUEST_SECONDS: LazyLock<Family<Labels, Counter<f64, AtomicU64>>> = LazyLock::new(Family::default);
static REQUEST_DURATION: LazyLock<Family<Labels, Histogram>> =
    LazyLock::new(|| Family::new_with_constructor(brief));
static STATUS_LAG: LazyLock<Histogram> = LazyLock::new(brief);
static POD_START: LazyLock<Histogram> = LazyLock::new(|| Histogram::new(exponential_buckets(0.125, 2.0, 14)));

/// From 4 ms to just over a request's time-out.
fn brief() -> Histogram {
    Histogram::new(exponential_buckets(0.004, 2.0, 14))
}

fn name(side: Side) -> &'static str {
    if side == Side::Home { "home" } else { "remote" }
}

pub fn count(request: &Request, failure: Option<&Failure>, took: Duration) {
    let verb = match request.verb.action() {
        Action::Get => "get",
        Action::List => "list",
        Action::Create | Action::Token | Action::Bind => "create",
        Action::Patch(_) => "patch",
        Action::Delete => "delete",
        Action::Evict => "evict",
    };
    let outcome = match failure {
        None | Some(Failure::NotFound) => "done",
        Some(Failure::AlreadyExists | Failure::Conflict | Failure::Expired) => "stale",
        Some(Failure::Throttled(_)) => "throttled",
        Some(Failure::Unauthorized | Failure::Refused(_)) => "refused",
        Some(Failure::Unknown(_)) => "unknown",
    };
    let (side, verb) = (("side", name(request.side)), ("verb", verb));
    let labels = vec![side, ("resource", request.kind.resource()), verb, ("outcome", outcome)];
    REQUESTS.get_or_create(&labels).inc();
    REQUEST_SECONDS.get_or_create(&labels).inc_by(took.as_secs_f64());
    REQUEST_DURATION.get_or_create(&vec![side, verb]).observe(took.as_secs_f64());
}

pub fn observe(measure: Measure, took: Duration) {
    match measure {
        Measure::PodStart => POD_START.observe(took.as_secs_f64()),
        Measure::StatusLag => STATUS_LAG.observe(took.as_secs_f64()),
    }
}

/// A family of one label. `set` gives a new member its value.
pub fn family<M: Default, V, R>(
    label: &'static str,
    samples: impl IntoIterator<Item = (&'static str, V)>,
    set: fn(&M, V) -> R,
) -> impl Metric
where
    Family<Labels, M>: Metric,
{
    let family = Family::<Labels, M>::default();
    for (word, value) in samples {
        set(&family.get_or_create(&vec![(label, word)]), value);
    }
    family
}

/// For one scrape, with what every process has.
pub fn registry() -> Registry {
    let mut page = Registry::with_prefix("holdfast");
    let version = family("version", [(env!("CARGO_PKG_VERSION"), 1)], Gauge::<i64>::set);
    page.register("build_info", "The version of this process", version);
    page.register("requests", "Requests to an API server, other than watches", REQUESTS.clone());
    page.register("request_seconds", "The time that those requests took", REQUEST_SECONDS.clone());
    page.register("request_duration_seconds", "The time that each took", REQUEST_DURATION.clone());
    page
}

/// What is not known has no sample, so that it is never taken for zero.
pub fn of_agent(page: &mut Registry, report: &Report) {
    let links = [(Side::Home, report.home_up), (Side::Remote, report.remote_up)]
        .map(|(side, up)| (name(side), up.into()));
    page.register("link_up", "Whether the cluster answers", family("side", links, Gauge::<i64>::set));
    let pods = holdfast_core::model::report::POD_STATES
        .map(|state| (state, report.pods.get(state).map_or(0, |count| *count as i64)));
    page.register("pods", "The home pods on the node", family("state", pods, Gauge::<i64>::set));
    page.register(
        "pod_start_duration_seconds",
        "From a pod's binding until home shows its start",
        POD_START.clone(),
    );
    page.register(
        "status_lag_seconds",
        "From the news of a pod until home has its status",
        STATUS_LAG.clone(),
    );
    if let Some([copying, stopped]) = report.moves {
        let moves =
            family("stage", [("copying", copying as i64), ("stopped", stopped as i64)], Gauge::<i64>::set);
        page.register("moves", "The moves of home's claims that are under way", moves);
    }
    let gauges = [
        (
            "unplaced_pods",
            "Pods that may go to this node, and have found room nowhere yet",
            Some(report.unplaced as i64),
        ),
        ("leader", "Whether this process leads", Some(report.leading.into())),
        ("twins", "The node's twins on the remote", report.twins.map(|count| count as i64)),
        ("orphans", "Twins whose home pod is not there", report.orphans.map(|count| count as i64)),
        ("orphans_held", "Whether the brake holds the orphans", Some(report.brake.is_some().into())),
        ("backlog", "Decisions that wait for their turn or for a reply", Some(report.backlog as i64)),
        (
            "token_expiry_timestamp_seconds",
            "When the first token of a running pod expires",
            report.token_expiry,
        ),
        (
            "credential_expiry_timestamp_seconds",
            "When the agent's token for the remote expires",
            report.credential_expiry,
        ),
    ];
    for (name, help, value) in gauges {
        value.inspect(|value| {
            page.register(name, help, prometheus_client::metrics::gauge::ConstGauge::new(*value))
        });
    }
}

pub fn respond(registry: &Registry) -> Response<Body> {
    let mut page = String::new();
    // Writing to a string cannot fail.
    let _ = encode(&mut page, registry);
    reply(StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", page)
}
