//! The probes and metrics that both ends serve.

use std::fmt::Write;

use holdfast_core::network::Protocol;
use holdfast_core::network::report::Path;
use http::{Response, StatusCode};

use super::end::End;
use super::ledger::KINDS;
use crate::Connection;
use crate::server::{Body, reply};

/// `fault` says why it is not ready.
pub fn respond<C>(end: &End<C>, cluster: &Connection, path: &str, fault: Option<String>) -> Response<Body> {
    match (path, fault) {
        ("/healthz", _) | ("/readyz", None) => reply(StatusCode::OK, "text/plain", "ok"),
        ("/readyz", Some(why)) => reply(StatusCode::SERVICE_UNAVAILABLE, "text/plain", why),
        ("/metrics", _) => reply(StatusCode::OK, "text/plain; version=0.0.4", page(end, cluster)),
        _ => reply(StatusCode::NOT_FOUND, "text/plain", "try /healthz, /readyz or /metrics"),
    }
}

/// What keeps either end from being ready.
pub fn fault<C>(end: &End<C>) -> Option<String> {
    let draining = end.links.now().draining.then_some("it is draining");
    draining.or((!end.progress.borrow().ready).then_some("it is still loading")).map(Into::into)
}

fn page<C>(end: &End<C>, cluster: &Connection) -> String {
    let mut page = holdfast_core::metrics::page(None, &[(cluster.side, cluster.traffic())]);
    let mut family = |name: &str, label: &str, help: &str, samples: &[(&str, Option<f64>)]| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ =
            writeln!(page, "# HELP holdfast_network_{name} {help}\n# TYPE holdfast_network_{name} {kind}");
        for (word, value) in samples.iter().filter_map(|(word, value)| Some((word, (*value)?))) {
            let _ = writeln!(page, "holdfast_network_{name}{{{label}=\"{word}\"}} {value}");
        }
    };
    let table = end.links.now();
    let on = |path| table.all.iter().filter(move |one| one.path == path && one.is_usable());
    let links = Path::ALL.map(|path| (path.name(), Some(on(path).count() as f64)));
    family("links", "path", "The links that carry traffic.", &links);
    let longest = |path| Some(on(path).filter_map(|one| one.link.round_trip()).max()?.as_secs_f64());
    let round_trips = Path::ALL.map(|path| (path.name(), longest(path)));
    family("round_trip_seconds", "path", "The latest round trip of the slowest link.", &round_trips);
    let (sent, received) = table.traffic();
    let bytes = [("sent", Some(sent as f64)), ("received", Some(received as f64))];
    family("bytes_total", "direction", "What the links have carried.", &bytes);
    let open = [("tcp", Protocol::Tcp), ("udp", Protocol::Udp)];
    let open = open.map(|(name, protocol)| (name, Some(end.ledger.connections(protocol) as f64)));
    family("connections", "protocol", "The connections and flows that are open.", &open);
    let refusals: Vec<_> =
        KINDS.into_iter().zip(end.ledger.counts().map(|count| Some(count as f64))).collect();
    family("refusals_total", "kind", "Connections that did not cross.", &refusals);
    page
}
