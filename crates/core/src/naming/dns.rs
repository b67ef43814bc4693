//! Cluster DNS names, as home spells them and as the remote does.

use std::sync::Arc;

use super::{SIGNPOST, hashed};
use crate::api::{Key, is_dns_label};
use crate::config::{Config, Layout, Network};

/// The parts of `STEM.NAMESPACE.svc.DOMAIN`. The stem keeps its dot, and may be empty.
fn split<'a>(name: &'a str, domain: &str) -> Option<(&'a str, &'a str, &'a str)> {
    let inner = name.strip_suffix('.').unwrap_or(name).strip_suffix(domain)?.strip_suffix('.')?;
    let (rest, zone) = inner.rsplit_once('.').filter(|(_, zone)| matches!(*zone, "svc" | "pod"))?;
    let (stem, namespace) = rest.split_at(rest.rfind('.').map_or(0, |dot| dot + 1));
    Some((stem, namespace, zone))
}

/// The home namespace of a name, if the layout lets that have a place of another name.
pub(crate) fn namespace_in(config: &Config, name: &str) -> Option<Arc<str>> {
    let name = name.to_ascii_lowercase();
    let (_, namespace, _) = split(&name, &config.network.domain)?;
    (!config.is_single() && is_dns_label(namespace)).then(|| namespace.into())
}

/// The remote's name whose CNAME, if it has one, tells where the namespace of `name` has moved.
pub fn signpost(config: &Config, name: &str) -> Option<String> {
    let place = Layout::Suffixed.place(config, &namespace_in(config, name)?);
    Some(format!("{SIGNPOST}.{place}.svc.{}", config.network.remote_domain))
}

/// The place that such a CNAME names.
pub fn signposted(config: &Config, target: &str) -> Option<String> {
    split(&target.to_ascii_lowercase(), &config.network.remote_domain).map(|(_, place, _)| place.into())
}

/// What the remote calls a name in home's cluster domain, whose namespace may have `moved` from the layout's
/// place. Other names mean the same on both sides.
pub fn on_remote(config: &Config, name: &str, moved: Option<&str>) -> Option<String> {
    let name = name.to_ascii_lowercase();
    if let Some(only) = config.layout.only() {
        return in_single(config, only, &name);
    }
    let (stem, namespace, zone) = split(&name, &config.network.domain)?;
    // A twin's own full name, as the remote's kubelet writes it, names its place already.
    let suffix = config.place(&"".into());
    let is_place = !suffix.is_empty() && namespace.ends_with(&*suffix);
    let place = if is_place { namespace.into() } else { config.place(&namespace.into()) };
    let place = moved.unwrap_or(&place);
    Some(format!("{stem}{place}.{zone}.{}", config.network.remote_domain))
}

/// The last label of a stem, and what comes before it with its dot.
fn last_label(stem: &str) -> Option<(&str, &str)> {
    let stem = stem.strip_suffix('.')?;
    Some(stem.split_at(stem.rfind('.').map_or(0, |dot| dot + 1)))
}

fn in_single(config: &Config, only: &str, name: &str) -> Option<String> {
    let Network { domain, remote_domain, .. } = &config.network;
    // A twin's own full name, as the remote's kubelet writes it, is hashed already.
    let is_hashed =
        |stem| last_label(stem).is_some_and(|(_, service)| hashed::is_ours(&config.suffix(), service));
    if split(name, remote_domain).is_some_and(|(stem, place, _)| place == only && is_hashed(stem)) {
        return Some(name.trim_end_matches('.').into());
    }
    let (stem, namespace, zone) = split(name, domain)?;
    let (front, label) = last_label(stem)?;
    let label = if zone == "svc" { config.remote_name(&Key::new(namespace, label)) } else { label.into() };
    Some(format!("{front}{label}.{only}.{zone}.{remote_domain}"))
}

/// Whether a name that has no other spelling must be kept from twins: they share the remote with strangers.
pub fn is_hidden(config: &Config, name: &str) -> bool {
    let name = format!(".{}", name.trim_end_matches('.').to_ascii_lowercase());
    config.is_single()
        && [&config.network.domain, &config.network.remote_domain]
            .iter()
            .any(|domain| name.ends_with(&format!(".{domain}")))
}

/// Undoes [`on_remote`] for a name in the answer to the question `asked`.
pub fn at_home(config: &Config, name: &str, asked: &str, moved: Option<&str>) -> Option<String> {
    let (name, asked) = (name.to_ascii_lowercase(), asked.to_ascii_lowercase());
    let (stem, place, zone) = split(&name, &config.network.remote_domain)?;
    let in_question = split(&asked, &config.network.domain);
    if let Some(only) = config.layout.only() {
        let ((front, label), suffix) = (last_label(stem).filter(|_| *place == **only)?, config.suffix());
        let asked =
            in_question.and_then(|(stem, namespace, _)| Some(Key::new(namespace, last_label(stem)?.1)));
        let asked = asked.filter(|key| *config.remote_name(key) == *label);
        return match asked.or_else(|| hashed::home_of(&suffix, label)) {
            Some(home) => {
                Some(format!("{front}{}.{}.{zone}.{}", home.name, home.namespace, config.network.domain))
            }
            None => hashed::is_ours(&suffix, label).then_some(name.clone()),
        };
    }
    // A long namespace was cut to make its place, and only the question still has it whole.
    let in_question = in_question.map(|(_, namespace, _)| namespace);
    let guesses = [in_question, place.rsplit_once('-').map(|(stem, _)| stem), Some(place)];
    let fits = |guess: &&str| *config.place(&(*guess).into()) == *place;
    let namespace =
        in_question.filter(|_| moved == Some(place)).or(guesses.into_iter().flatten().find(fits))?;
    Some(format!("{stem}{namespace}.{zone}.{}", config.network.domain))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_remote(config: &Config, name: &str) -> Option<String> {
        super::on_remote(config, name, None)
    }

    fn at_home(config: &Config, name: &str, asked: &str) -> Option<String> {
        super::at_home(config, name, asked, None)
    }

    #[test]
    fn names_go_there_and_back() {
        let mut config = Config::new("edge", "home-id");
        config.network.remote_domain = "far.example".into();
        let there = on_remote(&config, "_http._tcp.Web.shop.svc.cluster.local.").unwrap();
        assert_eq!(there, "_http._tcp.web.shop-fdbefabd70.svc.far.example");
        assert_eq!(at_home(&config, &there, "").unwrap(), "_http._tcp.web.shop.svc.cluster.local");
        let long = format!("db.{}.svc.cluster.local", "n".repeat(63));
        assert_eq!(at_home(&config, &on_remote(&config, &long).unwrap(), &long), Some(long));
        assert_eq!(at_home(&config, "dns.kube-system.svc.far.example", ""), None);
        for other in ["", ".", "example.com", "svc.cluster.local", "a.b.svc.notcluster.local"] {
            assert_eq!(on_remote(&config, other), None, "{other}");
        }
    }

    #[test]
    fn in_one_namespace_only_our_own_names_exist() {
        let config = |home| Config { layout: Layout::Single("host".into()), ..Config::new("edge", home) };
        let (ours, asked) = (config("ours"), "db-0.db.shop.svc.cluster.local");
        let there = on_remote(&ours, asked).unwrap();
        assert!(there.starts_with("db-0.db-shop-") && there.ends_with(".host.svc.cluster.local"), "{there}");
        assert_eq!(
            (at_home(&ours, &there, "").unwrap(), on_remote(&ours, &there).unwrap()),
            (asked.into(), there.clone())
        );
        assert!(
            on_remote(&config("theirs"), &there).unwrap() != there
                && at_home(&config("theirs"), &there, "").is_none()
        );
        assert!(
            on_remote(&ours, "host.svc.cluster.local").is_none()
                && is_hidden(&ours, "host.svc.cluster.local.")
        );
        assert!(!is_hidden(&ours, "example.com"));
    }

    #[test]
    fn any_text_is_survived() {
        let (config, mut random) = (Config::new("edge", "home-id"), fastrand::Rng::with_seed(1));
        let pieces = [".", "é", "-", "a", ".svc", ".pod", ".cluster.local", "-fdbefabd70", &"é".repeat(40)];
        let mapped = (0..20_000).filter(|_| {
            let text: String = (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let single = Config { layout: Layout::Single("a".into()), ..config.clone() };
            let _ =
                (at_home(&config, &text, &text), at_home(&single, &text, &text), on_remote(&single, &text));
            on_remote(&config, &text).is_some()
        });
        assert!(mapped.count() > 100);
    }
}
