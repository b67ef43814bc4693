//! Reads what operators type about the remote and the network.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};

use crate::api::{Json, Key, is_dns_label, is_label_key, is_label_value, is_name};

/// The name of a class or the like, or a DNS domain.
pub fn name(text: &str) -> Result<String, String> {
    let name = text.strip_suffix('.').unwrap_or(text);
    is_name(name).then(|| name.into()).ok_or_else(|| {
        format!("{text:?} is not a Kubernetes name; use lower-case letters, digits, dashes and dots")
    })
}

pub fn namespace(text: &str) -> Result<String, String> {
    is_dns_label(text).then(|| text.into()).ok_or_else(|| {
        format!("{text:?} is not a namespace; use at most 63 lower-case letters, digits and dashes")
    })
}

/// `NAMESPACE/NAME`.
pub fn key(text: &str) -> Result<Key, String> {
    let parts = text.split_once('/').filter(|(namespace, name)| is_dns_label(namespace) && is_name(name));
    parts
        .map(|(namespace, name)| Key::new(namespace, name))
        .ok_or_else(|| format!("{text:?} does not name an object; write it like namespace/name"))
}

pub fn home_id(text: &str) -> Result<String, String> {
    let valid = text.len() == 36 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    valid.then(|| text.to_ascii_lowercase()).ok_or_else(|| {
        format!(
            "{text:?} is not a UID; at home, run `kubectl get ns kube-system -o jsonpath='{{.metadata.uid}}'`"
        )
    })
}

pub fn signer(text: &str) -> Result<String, String> {
    let valid = text
        .split_once('/')
        .is_some_and(|(domain, path)| domain.contains('.') && is_name(domain) && is_name(path));
    valid
        .then(|| text.into())
        .ok_or_else(|| format!("{text:?} is not a signer; write it like kubernetes.io/kubelet-serving"))
}

pub fn label(text: &str) -> Result<(String, String), String> {
    let parts = text.trim().split_once('=').filter(|(key, value)| is_label_key(key) && is_label_value(value));
    parts
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or_else(|| format!("{text:?} is not a label; write it like pool=batch"))
}

pub fn label_key(text: &str) -> Result<String, String> {
    let key = text.trim();
    is_label_key(key).then(|| key.into()).ok_or_else(|| {
        format!("{text:?} is not the key of a label; write it like example.com/pool, with no value")
    })
}

/// The toleration of a taint that is written as `kubectl taint` takes it.
pub fn toleration(text: &str) -> Result<Value, String> {
    let (taint, effect) =
        text.trim().split_once(':').map_or((text.trim(), None), |(taint, effect)| (taint, Some(effect)));
    let (key, value) = taint.split_once('=').map_or((taint, None), |(key, value)| (key, Some(value)));
    let known = effect.is_none_or(|effect| ["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect));
    if !known || !is_label_key(key) || !value.is_none_or(is_label_value) {
        return Err(format!("{text:?} is not a taint; write it like gpu, gpu=a100 or gpu=a100:NoSchedule"));
    }
    let mut toleration = json!({"key": key, "operator": if value.is_some() { "Equal" } else { "Exists" }});
    toleration.set("value", value);
    toleration.set("effect", effect);
    Ok(toleration)
}

pub fn account(text: &str) -> Result<(Key, String), String> {
    let parts = text.trim().split_once('=').and_then(|(home, remote)| Some((home.split_once('/')?, remote)));
    match parts {
        Some(((namespace, name), remote)) if is_dns_label(namespace) && is_name(name) && is_name(remote) => {
            Ok((Key::new(namespace, name), remote.into()))
        }
        _ => Err(format!("{text:?} does not map an account; write it like shop/uploader=bucket-writer")),
    }
}

/// The range of a virtual node's own pods.
pub fn pod_range(text: &str) -> Result<ipnet::Ipv4Net, String> {
    let range: ipnet::Ipv4Net = (text.trim().parse())
        .map_err(|_| format!("{text:?} is not an IPv4 range; write it like 198.18.0.0/18"))?;
    let first = range.network();
    match () {
        () if range != range.trunc() => {
            Err(format!("{range} does not start at its first address; write {}", range.trunc()))
        }
        () if !(12..=28).contains(&range.prefix_len()) => Err(format!("{range} must be from a /12 to a /28")),
        () if first.octets()[0] == 0
            || first.is_loopback()
            || first.is_link_local()
            || first.is_multicast() =>
        {
            Err(format!("no pod can have an address of {range}; take a part of 198.18.0.0/15"))
        }
        () => Ok(range),
    }
}

pub fn share(text: &str) -> Result<u8, String> {
    let percent =
        text.strip_suffix('%').unwrap_or(text).parse().ok().filter(|percent| (1..=100).contains(percent));
    percent.ok_or_else(|| format!("{text:?} is not a share; write a whole percentage from 1% to 100%"))
}

/// A host and a port, with or without `https://`.
pub fn server(text: &str) -> Result<(String, u16), String> {
    let bare = text.strip_prefix("https://").unwrap_or(text).trim_end_matches('/');
    if let Ok(address) = bare.parse::<SocketAddr>() {
        return Ok((address.ip().to_string(), address.port()));
    }
    if let Ok(ip) = bare.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok((ip.to_string(), 443));
    }
    let (host, port) = bare.split_once(':').unwrap_or((bare, "443"));
    let host = host.to_ascii_lowercase();
    match port.parse() {
        Ok(port) if is_name(&host) => Ok((host, port)),
        _ => Err(format!("{text:?} is not a server; write it like api.example.com:6443")),
    }
}

/// Undoes [`server`].
pub fn url((host, port): &(String, u16)) -> String {
    if host.contains(':') { format!("https://[{host}]:{port}") } else { format!("https://{host}:{port}") }
}

/// A node's name is also a label's value, so it is shorter than Kubernetes would allow.
pub fn parse_node_name(text: &str) -> Result<String, String> {
    if text.len() <= 63 && text.split('.').all(is_dns_label) {
        return Ok(text.into());
    }
    Err(format!("{text:?} is not a node name; use at most 63 lower-case letters, digits, dashes and dots"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_are_read_and_others_refused() {
        assert_eq!(
            toleration("a.io/gpu=a100:NoSchedule").unwrap(),
            json!({"key": "a.io/gpu", "operator": "Equal", "value": "a100", "effect": "NoSchedule"})
        );
        assert_eq!(toleration("gpu").unwrap(), json!({"key": "gpu", "operator": "Exists"}));
        assert_eq!(server("https://API.example.com/"), Ok(("api.example.com".into(), 443)));
        assert_eq!(server("[fd00::1]:6443"), Ok(("fd00::1".into(), 6443)));
        assert_eq!(account("shop/a=b"), Ok((Key::new("shop", "a"), "b".into())));
        assert_eq!((share("25%"), label("pool=")), (Ok(25), Ok(("pool".into(), String::new()))));
        assert!(toleration("gpu:Never").is_err() && server("http://a").is_err() && account("a=b").is_err());
        assert!(
            share("0.5").is_err() && share("0").is_err() && label("a b=c").is_err() && name("A").is_err()
        );
    }

    #[test]
    fn any_text_is_survived_and_nothing_odd_is_let_through() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["a", "1", "=", ":", "/", ".", "-", "é", " ", "\n", "%", "[", "https://", "NoSchedule"];
        for _ in 0..50_000 {
            let text: String = (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let read = format!(
                "{:?}",
                (
                    name(&text).ok(),
                    label(&text).ok(),
                    toleration(&text).ok(),
                    account(&text).ok(),
                    server(&text).ok()
                )
            );
            assert!(!read.contains(['é', '%', '\\']), "{text:?} gave {read}");
            let _ = (share(&text), text.parse::<crate::api::Resources>());
        }
    }
}
