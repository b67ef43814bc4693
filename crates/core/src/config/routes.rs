//! Routes between the pod networks, which the operator has declared.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

/// The pod addresses that mean the same pod in both clusters.
#[derive(Clone, Debug, Default, Hash)]
pub struct Routes {
    home: Vec<IpNet>,
    remote: Vec<IpNet>,
}

impl Routes {
    pub fn new(home: Vec<IpNet>, remote: Vec<IpNet>) -> Result<Self, String> {
        let mut pairs = home.iter().flat_map(|home| remote.iter().map(move |remote| (home, remote)));
        match pairs.find(|(home, remote)| home.contains(*remote) || remote.contains(*home)) {
            Some((home, remote)) => Err(format!(
                "--home-pod-cidr {home} overlaps --remote-pod-cidr {remote}, so an address could lead to the wrong pod; \
                 leave both flags out, and let the chart's gateways and relays carry the traffic"
            )),
            None => Ok(Self { home, remote }),
        }
    }

    /// For a home whose only pods are twins.
    pub fn to_all() -> Self {
        Self { home: Vec::new(), remote: ["0.0.0.0/0", "::/0"].iter().flat_map(|all| all.parse()).collect() }
    }

    pub fn exist(&self) -> bool {
        !self.remote.is_empty()
    }

    /// Whether home may be shown this address of a twin.
    pub(crate) fn reach_twin(&self, address: &Value) -> bool {
        covers(&self.remote, address)
    }

    /// Whether twins may be shown this address of a home endpoint.
    pub(crate) fn reach_endpoint(&self, address: &Value) -> bool {
        covers(&self.home, address) || covers(&self.remote, address)
    }
}

fn covers(ranges: &[IpNet], address: &Value) -> bool {
    let address = address.as_str().and_then(|text| text.parse::<IpAddr>().ok());
    address.is_some_and(|address| ranges.iter().any(|range| range.contains(&address)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn routes(home: &str, remote: &str) -> Result<Routes, String> {
        Routes::new(vec![home.parse().unwrap()], vec![remote.parse().unwrap()])
    }

    #[test]
    fn ranges_must_be_apart_and_cover_only_their_own() {
        assert!(
            routes("10.0.0.0/8", "10.2.0.0/16").is_err() && routes("10.2.3.0/24", "10.2.0.0/16").is_err()
        );
        let routes = routes("10.1.0.0/16", "10.2.0.0/16").unwrap();
        assert!(routes.reach_twin(&"10.2.0.9".into()) && !routes.reach_twin(&"10.1.0.9".into()));
        assert!(routes.reach_endpoint(&"10.1.0.9".into()) && !routes.reach_endpoint(&"10.3.0.9".into()));
    }
}
