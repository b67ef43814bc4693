//! Names for the layout `single`, where all of home shares one namespace. They are stored, so they never change.
//!
//! A name is `NAME-NAMESPACE-HASHTAG`, with its stem cut to fit a DNS label. The hash covers the whole name,
//! the namespace, the home and the node. The tag is the same in all names of one node.

use std::sync::Arc;

use crate::api::{Key, clip, short_hash};

const TAG: usize = 6;
const HASH: usize = 10;
const LONGEST_STEM: usize = 63 - 1 - HASH - TAG;

/// `suffix` is the node's. With an empty name, this is the scope of a namespace.
pub fn name(suffix: &str, home: &Key) -> Arc<str> {
    let stem = format!("{}-{}", home.name, home.namespace)
        .replace(|c: char| !c.is_ascii_lowercase() && !c.is_ascii_digit(), "-");
    let stem = clip(stem.trim_start_matches('-'), LONGEST_STEM).trim_end_matches('-');
    let hash = short_hash(&format!("{suffix}/{}/{}", home.namespace, home.name));
    format!("{stem}-{hash}{}", clip(suffix, TAG)).into()
}

/// Whether the node of this suffix could have made the name.
pub fn is_ours(suffix: &str, name: &str) -> bool {
    name.rsplit_once('-').is_some_and(|(_, end)| end.len() == HASH + TAG && end.ends_with(clip(suffix, TAG)))
}

/// Undoes [`name`], unless the stem was cut or had a dot.
pub fn home_of(suffix: &str, hashed: &str) -> Option<Key> {
    let (stem, _) = hashed.rsplit_once('-')?;
    let mut guesses = stem.match_indices('-').map(|(at, _)| Key::new(&stem[at + 1..], &stem[..at]));
    guesses.find(|guess| *name(suffix, guess) == *hashed)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::api::is_dns_label;

    #[test]
    fn names_are_stable_valid_and_distinct() {
        assert_eq!(&*name("fdbefabd70", &Key::new("shop", "web")), "web-shop-898a05dfa3fdbefa");
        let (mut random, mut seen) = (fastrand::Rng::with_seed(1), BTreeMap::new());
        for _ in 0..20_000 {
            let mut word = |pieces: &[&str]| {
                format!(
                    "a{}a",
                    (0..random.usize(..4)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>()
                )
            };
            let (long, namespace) = ("b".repeat(60), word(&["-", "a", "-x-"]));
            let key = Key::new(namespace, word(&["-", "a", "-x-", "a.a", &long]));
            for suffix in ["fdbefabd70", "0123456789"] {
                let hashed = name(suffix, &key);
                assert!(
                    is_dns_label(&hashed) && is_ours(suffix, &hashed) && !is_ours("aaaaaaaaaa", &hashed),
                    "{hashed}"
                );
                assert_eq!(home_of(suffix, &hashed).is_some(), !key.name.contains(['.', 'b']), "{hashed}");
                assert_eq!(*seen.entry(hashed).or_insert((suffix, key.clone())), (suffix, key.clone()));
            }
        }
    }
}
