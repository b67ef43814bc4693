//! A gateway's port for probes, metrics and `holdfast doctor`.

use std::sync::Arc;

use holdfast_core::network::Protocol;
use holdfast_core::network::report::{LinkReport, Report};
use holdfast_net::Health;
use http::{Request, Response};
use hyper::body::Incoming;

use super::Shell;
use crate::lock;
use crate::network::metrics;
use crate::server::{Body, Peer, Port, json};

impl Port for Shell {
    async fn respond(&self, request: Request<Incoming>, peer: Arc<Peer>) -> Response<Body> {
        match request.uri().path() {
            "/network" => json(&self.report(peer.address.to_canonical().is_loopback())),
            "/network/test" => {
                let _turn = self.testing.lock().await;
                json(&self.self_test().await)
            }
            path => metrics::respond(&self.end, path, self.fault().as_deref()),
        }
    }
}

impl Shell {
    fn fault(&self) -> Option<String> {
        let why = match () {
            () if self.access.borrow().is_none() => Some("the agent has not given it its keys yet"),
            () if self.end.links.now().peers().is_empty() => Some("it has no link to a relay"),
            () => self.listening.get().is_none().then_some("it takes no connections yet"),
        };
        metrics::fault(&self.end).map(Into::into).or_else(|| self.capture.fault()).or(why.map(Into::into))
    }

    fn report(&self, with_refusals: bool) -> Report {
        let (fault, ledger, table) = (self.fault(), &self.end.ledger, self.end.links.now());
        let up = table.all.iter().map(|one| LinkReport {
            relay: one.peer.to_string(),
            path: one.path,
            state: match one.link.health() {
                Health::Live => "live",
                Health::Draining => "draining",
                Health::Silent => "silent",
                Health::Ended => "down",
            }
            .into(),
            round_trip_seconds: one.link.round_trip().map(|time| time.as_secs_f64()),
            failure: None,
        });
        let down = lock(&self.failures).clone().into_iter().map(|((path, relay), why)| LinkReport {
            relay: relay.to_string(),
            path,
            state: "down".into(),
            round_trip_seconds: None,
            failure: Some(why),
        });
        let (sent_bytes, received_bytes) = table.traffic();
        Report {
            host: self.settings.host.clone(),
            fault,
            warnings: self.capture.warnings().into(),
            capturers: self.settings.bare_addresses.then(|| self.capturers.now().peers().len()),
            listing_failure: self.roster.borrow().failure.clone(),
            links: up.chain(down).collect(),
            sent_bytes,
            received_bytes,
            tcp_connections: ledger.connections(Protocol::Tcp),
            udp_flows: ledger.connections(Protocol::Udp),
            refusals: if with_refusals { ledger.latest() } else { Vec::new() },
        }
    }
}
