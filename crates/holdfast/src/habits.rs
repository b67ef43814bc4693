//! kubectl takes its common flags before the verb too, and so does this.

use std::ffi::OsString;

const WITH_VALUE: [&str; 8] =
    ["-n", "--namespace", "--kubeconfig", "--context", "-o", "--output", "--log-level", "--log-format"];
const SWITCHES: [&str; 2] = ["-A", "--all-namespaces"];

/// Puts those flags after the last of the verbs, where `command` knows them.
pub fn reorder(mut command: &clap::Command, mut words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let (mut verbs, mut flags) = (Vec::from_iter(words.next()), Vec::new());
    while let Some(word) = words.next() {
        let text = word.to_str().unwrap_or_default();
        let is_joined = |flag: &&str| {
            text.strip_prefix(*flag).is_some_and(|rest| flag.len() == 2 || rest.starts_with('='))
        };
        if WITH_VALUE.contains(&text) {
            flags.extend([word].into_iter().chain(words.next()));
        } else if SWITCHES.contains(&text) || WITH_VALUE.iter().any(is_joined) {
            flags.push(word);
        } else if let Some(inner) = command.find_subcommand(text) {
            command = inner;
            verbs.push(word);
        } else {
            flags.push(word);
            break;
        }
    }
    verbs.into_iter().chain(flags).chain(words).collect()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn flags_before_the_verb_follow_it() {
        for (typed, meant) in [
            ("-n shop explain web", "explain -n shop web"),
            ("-n status --context=a tenant -A list", "tenant list -n status --context=a -A"),
            ("-nteam tenant connect a -- kubectl -n x", "tenant connect -nteam a -- kubectl -n x"),
            ("explain status -n shop", "explain status -n shop"),
            ("--help status", "--help status"),
            ("-n", "-n"),
        ] {
            let words = ["holdfast"].into_iter().chain(typed.split(' ')).map(Into::into);
            assert_eq!(super::reorder(&crate::Cli::command(), words)[1..].join(" ".as_ref()), meant);
        }
    }
}
