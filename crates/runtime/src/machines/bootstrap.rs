//! A machine's user data. It is the same in every repeat of a launch, as an idempotent launch requires.

use super::keys::Identity;

/// An archive with `holdfast`, `kubelet` and perhaps `images/`, for a machine image that lacks them.
#[derive(Clone, Default)]
pub struct Programs {
    pub url: Option<String>,
    /// One for each architecture.
    pub sha256: Vec<String>,
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn user_data(identity: &Identity, programs: &Programs) -> String {
    let values = [
        ("GUEST", &*serde_json::json!(identity).to_string()),
        ("MACHINE", include_str!("../../scripts/machine.sh")),
        ("PROGRAMS_URL", programs.url.as_deref().unwrap_or("")),
        ("PROGRAMS_SHA256", &programs.sha256.join(",")),
    ]
    .map(|(name, value)| format!("{name}={}\n", quoted(value)));
    let lines = include_str!("../../scripts/bootstrap.sh").split_inclusive('\n');
    lines.map(|line| if line.starts_with(": ") { values.concat() } else { line.into() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_a_shell() {
        let text = "a'b\"$(exit 1)`x`\\\n;#";
        let said =
            std::process::Command::new("sh").arg("-c").arg(format!("printf %s {}", quoted(text))).output();
        assert_eq!(said.unwrap().stdout, text.as_bytes());
    }
}
