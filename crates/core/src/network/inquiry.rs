//! `holdfast explain --to`: what the policies would say about a connection, by the code that gateways judge with.

use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::Protocol;
use super::policy::{Connection, Party, Pod, Policy, Ruling};
use crate::api::Meta;
use crate::config::flags;

/// `[NAMESPACE/]POD:PORT[/PROTOCOL]`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub namespace: Option<String>,
    pub pod: String,
    port: u16,
    protocol: Protocol,
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed =
            || format!("{text:?} names no pod and port; write it like db-0:5432 or infra/dns-0:53/udp");
        let (pod, port) = text.trim().split_once(':').ok_or_else(malformed)?;
        let (namespace, pod) =
            pod.split_once('/').map_or((None, pod), |(namespace, pod)| (Some(namespace), pod));
        let (port, protocol) = port.split_once('/').unwrap_or((port, "tcp"));
        Ok(Self {
            namespace: namespace.map(flags::namespace).transpose()?,
            pod: flags::name(pod)?,
            port: port.parse().ok().filter(|port| *port > 0).ok_or_else(malformed)?,
            protocol: serde_json::from_value(protocol.to_ascii_uppercase().into())
                .map_err(|_| malformed())?,
        })
    }
}

/// A pod, its namespace, and that namespace's policies.
pub struct End {
    pub pod: Value,
    pub namespace: Arc<Value>,
    pub policies: Vec<Value>,
}

/// Programs read these fields.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub from: String,
    pub to: String,
    pub allowed: bool,
    pub why: String,
}

impl Target {
    pub fn inquire(&self, ends: &[End; 2]) -> Finding {
        let [from, to] = ends.each_ref().map(|end| Meta::read(&end.pod).key);
        let (from, to) = (from.to_string(), format!("{to}, {} port {}", self.protocol, self.port));
        let [Some(caller), Some(target)] = ends.each_ref().map(|end| Pod::read(&end.pod)) else {
            return Finding { from, to, allowed: false, why: "one of the pods has finished".into() };
        };
        // No ipBlock but the widest holds these.
        let address = |pod: &Pod, last| pod.address.unwrap_or(IpAddr::V4(Ipv4Addr::new(0, 0, 0, last)));
        let labels = |end: &End| end.namespace["metadata"]["labels"].clone();
        let connection = Connection {
            from: Party::pod(address(&caller, 1), &caller, labels(&ends[0])),
            to: Party::pod(address(&target, 2), &target, labels(&ends[1])),
            protocol: self.protocol,
            port: self.port,
        };
        let policies = ends.each_ref().map(|end| end.policies.iter().map(Policy::read).collect::<Vec<_>>());
        let ruling = connection
            .judge(|namespace| policies[usize::from(*namespace != caller.meta.key.namespace)].iter());
        let (allowed, why) = match ruling {
            Ruling::Ungoverned => (true, "no NetworkPolicy selects either pod for this direction".into()),
            Ruling::Admitted(by) => {
                let names: Vec<String> = by.iter().map(ToString::to_string).collect();
                (true, format!("NetworkPolicy {} admits it", names.join(", and then ")))
            }
            Ruling::Denied(why) => (false, why),
        };
        Finding { from, to, allowed, why }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_names_the_policy_that_refuses_and_the_one_that_admits() {
        let named = |namespace: &str, name: &str| json!({"namespace": namespace, "name": name});
        let rule = json!({"from": [{"namespaceSelector": {"matchLabels": {"team": "shop"}}}], "ports": [{"port": 5432}]});
        let policy = json!({"metadata": named("data", "guard"), "spec": {"policyTypes": ["Ingress"], "ingress": [rule]}});
        let end = |namespace: &str, policies| End {
            pod: json!({"metadata": named(namespace, "p")}),
            namespace: Arc::new(json!({"metadata": {"labels": {"team": namespace}}})),
            policies,
        };
        for (caller, target, allowed) in
            [("shop", "p:5432", true), ("shop", "p:5432/udp", false), ("ads", "data/p:5432", false)]
        {
            let found = target
                .parse::<Target>()
                .unwrap()
                .inquire(&[end(caller, vec![]), end("data", vec![policy.clone()])]);
            assert!(found.allowed == allowed && found.why.contains("data/guard"), "{found:?}");
        }
        for bad in ["", "p", "p:", "p:0", "p:65536", "p:80/sctp", "a/b/c:80", ":80"] {
            assert!(bad.parse::<Target>().is_err(), "{bad}");
        }
    }
}
