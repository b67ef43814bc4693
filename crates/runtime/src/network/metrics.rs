//! The probes and metrics that both ends serve.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use holdfast_core::network::Protocol;
use holdfast_core::network::report::Path;
use http::{Request, Response};
use hyper::body::Incoming;
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use prometheus_client::registry::Registry;

use super::end::End;
use super::ledger::KINDS;
use crate::metrics::{self, family};
use crate::server::{Body, Peer, Port, probe};

impl<C: 'static> Port for End<C> {
    async fn respond(&self, request: Request<Incoming>, _: Arc<Peer>) -> Response<Body> {
        respond(self, request.uri().path(), fault(self))
    }
}

/// `fault` says why it is not ready.
pub fn respond<C>(end: &End<C>, path: &str, fault: Option<&str>) -> Response<Body> {
    if path == "/metrics" { metrics::respond(&page(end)) } else { probe(path, fault) }
}

/// What keeps either end from being ready.
pub fn fault<C>(end: &End<C>) -> Option<&'static str> {
    let draining = end.links.now().draining.then_some("it is draining");
    draining.or((!end.progress.borrow().ready).then_some("it is still loading"))
}

fn page<C>(end: &End<C>) -> Registry {
    let (mut whole, table) = (metrics::registry(), end.links.now());
    let page = whole.sub_registry_with_prefix("network");
    let on = |path| table.all.iter().filter(move |one| one.path == path && one.is_usable());
    let links = Path::ALL.map(|path| (path.name(), on(path).count() as i64));
    page.register("links", "The links that carry traffic", family("path", links, Gauge::<i64>::set));
    let longest = |path: Path| {
        Some((path.name(), on(path).filter_map(|one| one.link.round_trip()).max()?.as_secs_f64()))
    };
    let round_trips = family("path", Path::ALL.into_iter().filter_map(longest), Gauge::<f64, AtomicU64>::set);
    page.register("round_trip_seconds", "The latest round trip of the slowest link", round_trips);
    let (sent, received) = table.traffic();
    let bytes = family("direction", [("sent", sent), ("received", received)], Counter::<u64>::inc_by);
    page.register("bytes", "What the links have carried", bytes);
    let open = [("tcp", Protocol::Tcp), ("udp", Protocol::Udp)];
    let open = open.map(|(name, protocol)| (name, end.ledger.connections(protocol) as i64));
    page.register(
        "connections",
        "The connections and flows that are open",
        family("protocol", open, Gauge::<i64>::set),
    );
    let refusals = family("kind", KINDS.into_iter().zip(end.ledger.counts()), Counter::<u64>::inc_by);
    page.register("refusals", "Connections that did not cross", refusals);
    whole
}
