//! Every nftables rule that a gateway makes.

use std::io;

use ipnet::Ipv4Net;
use nix::libc::{IPPROTO_TCP, IPPROTO_UDP, NF_INET_LOCAL_OUT, NF_INET_POST_ROUTING, NF_INET_PRE_ROUTING};

use super::nftables::{Chain, Nftables, Rule};
use super::translation::Callers;

/// The mark, above every port, of a packet in the private namespace that no gateway is to take.
pub(super) const SETTLED: u32 = 1 << 16;
/// kube-proxy's default `--iptables-masquerade-bit`.
const KUBE_MARK_MASQ: u32 = 1 << 14;
/// Ahead of `srcnat` (100), where CNIs masquerade.
const BEFORE_MASQUERADE: i32 = 90;
/// After `dstnat` (-100), so that a service mesh's sidecar gets a connection first, and then makes its own.
const AFTER_MESHES: i32 = -90;
/// Ahead of `dstnat`, at which every translation is made.
const BEFORE_TRANSLATION: i32 = -150;

/// A chain that sees each packet as it comes in.
fn filter(table: String, priority: i32, rules: Vec<Rule>) -> Chain {
    Chain { table, kind: "filter", hook: NF_INET_PRE_ROUTING, priority, rules, has_map: false }
}

/// On the host: both ends see who really calls, unless kube-proxy asks for a masquerade.
pub(super) fn keep_sources(table: String, device: &str) -> Chain {
    let rules = [Rule::new().leaving_by(device), Rule::new().entering_by(device)];
    let rules = rules.map(|rule| rule.without_mark_bit(KUBE_MARK_MASQ).keep_source()).into();
    Chain {
        table,
        kind: "nat",
        hook: NF_INET_POST_ROUTING,
        priority: BEFORE_MASQUERADE,
        rules,
        has_map: false,
    }
}

/// On the host. `own` is a number that no other gateway of the range has there.
pub(super) fn translate(own: u16, callers: Callers) -> Chain {
    let (hook, rules) = match callers {
        Callers::Local => (NF_INET_LOCAL_OUT, vec![Rule::new().send_by_map()]),
        Callers::Routed { pod, port, address } => {
            let linking = Rule::new().to(pod.into()).protocol(IPPROTO_TCP).port(port).send_to(address);
            (NF_INET_PRE_ROUTING, vec![Rule::new().from(pod).send_by_map(), linking])
        }
    };
    let table = format!("holdfast-translate-{own}");
    Chain { table, kind: "nat", hook, priority: AFTER_MESHES, rules, has_map: true }
}

/// On the host, only a translation leads into the range. A pod's namespace may forward, and a neighbour would pass for the pod.
pub(super) fn guard(own: u16, range: Ipv4Net) -> Chain {
    filter(format!("holdfast-guard-{own}"), BEFORE_TRANSLATION, vec![Rule::new().to(range).drop()])
}

/// A SYN that is marked with the listener's port goes to that listener. The rest of the connection finds its own socket.
pub(super) fn admit(port: u16) -> Chain {
    let rules = vec![Rule::new().marked(port.into()).protocol(IPPROTO_TCP).tproxy(port)];
    filter(format!("admit-{port}"), i32::MAX, rules)
}

/// Takes new callers, in a chain ahead of every older gateway's.
pub(super) fn take(
    nftables: &mut Nftables,
    range: Ipv4Net,
    log_group: u16,
    udp_port: u16,
) -> io::Result<Chain> {
    let first = nftables.chains()?.iter().map(|chain| chain.priority).min().unwrap_or(i32::MAX);
    let new = || Rule::new().marked(0).to(range);
    let tcp = new().bare_syn().log(log_group).drop();
    let udp = new().protocol(IPPROTO_UDP).tproxy(udp_port).set_mark(SETTLED);
    Ok(filter(format!("take-{udp_port}"), first.saturating_sub(1), vec![tcp, udp]))
}
