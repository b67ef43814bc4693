//! The login to a private registry, from Docker's own file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use holdfast_core::api::Json;
use holdfast_runtime::system::read_small;
use serde_json::{Value, json};

const HUB: &str = "docker.io";

/// The file's entry for the image's registry, as a file of its own. The remote's owner can read it, so no other goes.
pub fn login(file: &Path, image: &str) -> Result<String> {
    let bytes = std::fs::File::open(file).map_err(Into::into).and_then(read_small);
    let text =
        String::from_utf8(bytes.with_context(|| format!("cannot read --registry-login {}", file.display()))?);
    // The parser's own error could quote the file.
    let config = text.ok().and_then(|text| serde_saphyr::from_str::<Value>(&text).ok());
    let config =
        config.with_context(|| format!("{} is not JSON; pass Docker's config.json", file.display()))?;
    entry(&config, image).with_context(|| format!("cannot use {}", file.display()))
}

fn entry(config: &Value, image: &str) -> Result<String> {
    let first = image.split_once('/').map(|(first, _)| first);
    let registry = first.filter(|first| first.contains(['.', ':']) || *first == "localhost").unwrap_or(HUB);
    let is_for_it = |server: &str| {
        let host = server.rsplit("://").next().and_then(|rest| rest.split('/').next()).unwrap_or_default();
        host == registry || (registry == HUB && host == "index.docker.io")
    };
    let all = config["auths"].as_object().into_iter().flatten();
    let has_secret = |login: &Value| ["auth", "password"].iter().any(|field| !login[field].text().is_empty());
    let own: Value = all
        .filter(|(server, login)| is_for_it(server) && has_secret(login))
        .map(|(server, login)| (server, login.clone()))
        .collect();
    ensure!(
        own != json!({}),
        "it holds no login to {registry}, as when Docker keeps those in a keychain; \
         run `docker --config pull-only login {registry}`, and pass pull-only/config.json"
    );
    Ok(json!({"auths": own}).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_login_to_the_images_registry_is_taken() {
        let config = json!({"auths": {
            "https://index.docker.io/v1/": {"auth": "hub"},
            "r.example.com:5000": {"auth": "own"},
            "r.example.com": {},
        }});
        let entry = |image| entry(&config, image).map_err(|error| error.to_string());
        assert_eq!(
            entry("r.example.com:5000/a/b:1").unwrap(),
            r#"{"auths":{"r.example.com:5000":{"auth":"own"}}}"#
        );
        assert_eq!(entry("team/b:1").unwrap(), r#"{"auths":{"https://index.docker.io/v1/":{"auth":"hub"}}}"#);
        assert!(entry("r.example.com/b:1").unwrap_err().contains("no login to r.example.com,"));
    }
}
