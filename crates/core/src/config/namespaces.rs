//! Which home namespaces may have twins, and how those are laid out on the remote.

use std::str::FromStr;
use std::sync::Arc;

use crate::api::is_dns_label;

#[derive(Clone, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Layout {
    Suffixed,
    Same,
    /// All in this namespace, under hashed names.
    #[strum(to_string = "single:{0}")]
    Single(Arc<str>),
}

impl FromStr for Layout {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "suffixed" => Ok(Self::Suffixed),
            "same" => Ok(Self::Same),
            _ => match text.strip_prefix("single:").filter(|namespace| is_dns_label(namespace)) {
                Some(namespace) => Ok(Self::Single(namespace.into())),
                None => Err(format!("{text:?} is not a layout; use suffixed, same or single:NAMESPACE")),
            },
        }
    }
}

/// The home namespaces whose pods are taken.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AllowList(Option<Vec<String>>);

impl AllowList {
    pub fn all() -> Self {
        Self(Some(vec!["*".into()]))
    }

    pub fn allows(&self, namespace: &str) -> bool {
        let Some(patterns) = &self.0 else { return namespace != "kube-system" };
        patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => namespace.starts_with(prefix),
            None => pattern == namespace,
        })
    }
}

impl FromStr for AllowList {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let patterns: Vec<String> =
            text.split(',').map(str::trim).filter(|p| !p.is_empty()).map(Into::into).collect();
        let valid = |pattern: &String| match pattern.strip_suffix('*') {
            Some(prefix) => is_dns_label(&format!("{prefix}x")),
            None => is_dns_label(pattern),
        };
        if patterns.is_empty() || !patterns.iter().all(valid) {
            return Err(format!("{text:?} is not a list of namespaces; write it like shop,team-*"));
        }
        Ok(Self(Some(patterns)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allow_list_takes_names_and_prefixes() {
        assert!(AllowList::default().allows("default") && !AllowList::default().allows("kube-system"));
        let list: AllowList = "shop, team-*,".parse().unwrap();
        assert!(list.allows("shop") && list.allows("team-a") && !list.allows("shop2"));
        for wrong in ["", ",", "Shop", "*-a", "a b"] {
            assert!(wrong.parse::<AllowList>().is_err(), "{wrong}");
        }
    }
}
