//! NetworkPolicies that are generated together with their meaning, so that judging them needs no parser.

use fastrand::Rng;
use holdfast_core::api::Json;
use serde_json::{Value, json};

use super::{APPS, NAMESPACES};

/// The ports that pods serve. The first is named `http` on `web` pods only.
pub const PORTS: [u16; 2] = [8080, 9090];

#[derive(Clone, Copy, Debug)]
enum Peer {
    Nobody,
    Anybody,
    App(&'static str),
    Team(&'static str),
    AppOfTeam(&'static str, &'static str),
    /// All addresses but the offloaded pods'.
    Unoffloaded,
}

#[derive(Clone, Copy, Debug)]
enum Ports {
    All,
    Number(u16),
    Named,
    UpTo9000,
}

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    inward: bool,
    app: Option<&'static str>,
    peer: Peer,
    ports: Ports,
}

impl Rule {
    pub fn new(random: &mut Rng) -> Self {
        let (app, team) = (APPS[random.usize(..2)], NAMESPACES[random.usize(..2)].1);
        let peers = [
            Peer::Nobody,
            Peer::Anybody,
            Peer::App(app),
            Peer::Team(team),
            Peer::AppOfTeam(app, team),
            Peer::Unoffloaded,
        ];
        let ports =
            [Ports::All, Ports::All, Ports::Number(PORTS[random.usize(..2)]), Ports::Named, Ports::UpTo9000];
        Self {
            inward: random.bool(),
            app: APPS.get(random.usize(..3)).copied(),
            peer: peers[random.usize(..peers.len())],
            ports: ports[random.usize(..ports.len())],
        }
    }

    pub fn policy(&self) -> Value {
        let of_app = |app: &str| json!({"matchLabels": {"app": app}});
        let of_team =
            |team: &str| json!({"matchExpressions": [{"key": "team", "operator": "In", "values": [team]}]});
        let (kind, rules, peers) =
            if self.inward { ("Ingress", "ingress", "from") } else { ("Egress", "egress", "to") };
        let peer = match self.peer {
            Peer::Nobody | Peer::Anybody => None,
            Peer::App(app) => Some(json!({"podSelector": of_app(app)})),
            Peer::Team(team) => Some(json!({"namespaceSelector": of_team(team)})),
            Peer::AppOfTeam(app, team) => {
                Some(json!({"podSelector": of_app(app), "namespaceSelector": of_team(team)}))
            }
            Peer::Unoffloaded => Some(json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": ["198.18.0.0/15"]}})),
        };
        let port = match self.ports {
            Ports::All => None,
            Ports::Number(port) => Some(json!({"port": port})),
            Ports::Named => Some(json!({"port": "http"})),
            Ports::UpTo9000 => Some(json!({"port": 1, "endPort": 9000, "protocol": "TCP"})),
        };
        let mut rule = json!({});
        rule.append(peers, peer);
        rule.append("ports", port);
        let mut spec = json!({"podSelector": self.app.map_or(json!({}), of_app), "policyTypes": [kind]});
        spec.append(rules, (!matches!(self.peer, Peer::Nobody)).then_some(rule));
        json!({"spec": spec})
    }

    fn admits(&self, own: &Value, other: &Value, target: &Value, port: u16) -> bool {
        let in_team = |team| NAMESPACES.contains(&(namespace(other), team));
        let peer = match self.peer {
            Peer::Nobody => false,
            Peer::Anybody => true,
            Peer::App(wanted) => app(other) == wanted && namespace(other) == namespace(own),
            Peer::Team(team) => in_team(team),
            Peer::AppOfTeam(wanted, team) => app(other) == wanted && in_team(team),
            Peer::Unoffloaded => !crate::pools::is_virtual(&other["spec"]["nodeName"]),
        };
        peer && match self.ports {
            Ports::All => true,
            Ports::Number(number) => number == port,
            Ports::Named => port == PORTS[0] && target["spec"]["containers"][0]["ports"][0]["name"] == "http",
            Ports::UpTo9000 => port <= 9000,
        }
    }
}

fn app(pod: &Value) -> &str {
    pod["metadata"]["labels"]["app"].text()
}

fn namespace(pod: &Value) -> &str {
    pod["metadata"]["namespace"].text()
}

/// Between two home pods. `rules` come with their namespaces.
pub fn allow<'a>(
    rules: impl Iterator<Item = (&'a str, &'a Rule)> + Clone,
    from: &Value,
    to: &Value,
    port: u16,
) -> bool {
    [(false, from, to), (true, to, from)].into_iter().all(|(inward, own, other)| {
        let mut governing = rules.clone().filter(|(place, rule)| {
            *place == namespace(own)
                && rule.inward == inward
                && rule.app.is_none_or(|wanted| wanted == app(own))
        });
        governing.clone().next().is_none() || governing.any(|(_, rule)| rule.admits(own, other, to, port))
    })
}
