//! Finds one cluster's address and credentials. A mistake is an error, never a reason to try others.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use holdfast_core::api::{Json, Side, fingerprint};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

const LARGEST_FILE: u64 = 16 << 20;

/// Where one cluster's credentials are.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub side: Side,
    /// None for the identity of the pod that we run in.
    files: Vec<PathBuf>,
    context: Option<String>,
    /// The user that every request is made as.
    impersonates: Option<String>,
    /// The flags to name in a remedy.
    flags: (&'static str, &'static str),
}

impl Credentials {
    /// As kubectl chooses: the flag, `KUBECONFIG`, the pod's own identity, then `~/.kube/config`.
    pub fn new(side: Side, file: Option<&Path>, context: Option<&str>) -> Self {
        let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let files = match (file, listed) {
            (Some(file), _) => vec![file.into()],
            (None, Some(list)) => {
                let all: Vec<PathBuf> = env::split_paths(&list).collect();
                let present: Vec<PathBuf> = all.iter().filter(|file| file.exists()).cloned().collect();
                if present.is_empty() { all } else { present }
            }
            (None, None) if context.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
                Vec::new()
            }
            (None, None) => vec![env::home_dir().unwrap_or_default().join(".kube/config")],
        };
        Self {
            side,
            files,
            context: context.map(Into::into),
            impersonates: None,
            flags: ("--kubeconfig", "--context"),
        }
    }

    /// The remote of a command that also has a home. It is never found by default.
    pub fn remote(file: Option<&Path>, context: Option<&str>, home_file: Option<&Path>) -> Result<Self> {
        ensure!(
            file.is_some() || context.is_some(),
            "no remote cluster was given; pass --remote-kubeconfig, or --remote-context for one in home's kubeconfig"
        );
        Ok(Self {
            flags: ("--remote-kubeconfig", "--remote-context"),
            ..Self::new(Side::Remote, file.or(home_file), context)
        })
    }

    /// What `holdfast peer --half remote` wrote.
    pub fn issued(file: &Path) -> Self {
        Self { flags: ("--credential", "--credential"), ..Self::new(Side::Remote, Some(file), None) }
    }

    /// The host of a tenant, from one of its pods.
    pub fn own_pod() -> Self {
        Self { files: Vec::new(), ..Self::new(Side::Remote, None, None) }
    }

    pub fn as_user(self, user: String) -> Self {
        Self { impersonates: Some(user), ..self }
    }

    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    pub fn context(&self) -> Option<&str> {
        self.context.as_deref()
    }

    /// Names them in a message.
    pub fn origin(&self) -> String {
        let files: Vec<String> = self.files.iter().map(|file| file.display().to_string()).collect();
        if files.is_empty() {
            "this pod's service account".into()
        } else {
            format!("kubeconfig {}", files.join(":"))
        }
    }

    /// Reads the files. The context is fixed by the first call, so `kubectl config use-context`
    /// cannot turn a running agent to another cluster. Blocks.
    pub(crate) fn load(&mut self) -> Result<kube::Config> {
        let mut config = if self.files.is_empty() {
            kube::Config::incluster().map_err(|error| anyhow!("{error}; pass {}", self.flags.0))
        } else {
            self.read_files()
        }
        .with_context(|| format!("cannot use {} for the {} cluster", self.origin(), self.side))?;
        // A create that is retried blindly can be carried out twice. The core decides on retries.
        config.default_retry = false;
        config.auth_info.impersonate = self.impersonates.clone().or(config.auth_info.impersonate.take());
        // At a terminal, a plugin may prompt as it does for kubectl. Elsewhere its errors are collected.
        if let Some(exec) = config.auth_info.exec.as_mut().filter(|_| !std::io::stdin().is_terminal()) {
            exec.interactive_mode = Some(kube::config::ExecInteractiveMode::Never);
        }
        Ok(config)
    }

    fn read_files(&mut self) -> Result<kube::Config> {
        let (file_flag, context_flag) = self.flags;
        let mut merged = Kubeconfig::default();
        for file in &self.files {
            let metadata = fs::metadata(file).map_err(|error| anyhow!("{error}; check {file_flag}"))?;
            ensure!(
                metadata.is_file(),
                "it is not a regular file; {file_flag} needs one, to read again when credentials rotate"
            );
            ensure!(metadata.len() <= LARGEST_FILE, "it is larger than 16 MiB; check {file_flag}");
            merged =
                Kubeconfig::read_from(file).and_then(|next| merged.merge(next)).map_err(
                    |error| match error {
                        // The parser's own message quotes the file, and with it perhaps a key or a token.
                        KubeconfigError::Parse(error) => {
                            let place = error.location().map_or(String::new(), |at| {
                                format!(" at line {}, column {}", at.line(), at.column())
                            });
                            anyhow!(
                                "it is malformed{place}; `kubectl config view --kubeconfig {}` says more",
                                file.display()
                            )
                        }
                        other => anyhow!("{other}; check {file_flag}"),
                    },
                )?;
        }
        let names: Vec<&str> = merged.contexts.iter().map(|context| context.name.as_str()).collect();
        ensure!(!names.is_empty(), "it has no contexts, so it is not a kubeconfig; check {file_flag}");
        let choose = format!("pass {context_flag} with one of: {}", names.join(", "));
        let Some(name) =
            self.context.clone().or(merged.current_context.clone()).filter(|name| !name.is_empty())
        else {
            bail!("it has no current context; {choose}");
        };
        let Some(context) =
            merged.contexts.iter().find(|context| context.name == name).and_then(|c| c.context.as_ref())
        else {
            bail!("it has no context {name:?}; {choose}");
        };
        let cluster = &context.cluster;
        ensure!(
            merged.clusters.iter().any(|c| c.name == *cluster),
            "context {name:?} names cluster {cluster:?}, which is not defined; add it"
        );
        if let Some(user) = context.user.as_ref().filter(|user| !user.is_empty()) {
            ensure!(
                merged.auth_infos.iter().any(|u| u.name == *user),
                "context {name:?} names user {user:?}, who is not defined; add them"
            );
        }
        self.context = Some(name);
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let config = futures::executor::block_on(kube::Config::from_custom_kubeconfig(merged, &options));
        let config = config.map_err(|error| anyhow!("{error}; correct the cluster's entry"))?;
        let url = &config.cluster_url;
        ensure!(
            url.scheme().is_some() && url.host().is_some(),
            "its server is not a URL; write it like https://host:6443"
        );
        Ok(config)
    }

    /// Changes when any file behind `config` does. Blocks.
    pub(crate) fn stamp(&self, config: &kube::Config) -> u64 {
        let user = &config.auth_info;
        let referenced = [&user.client_certificate, &user.client_key, &user.token_file]
            .into_iter()
            .flatten()
            .map(Path::new);
        let files = self.files.iter().map(PathBuf::as_path).chain(referenced);
        let stamps: Vec<_> =
            files.map(|file| fs::metadata(file).ok().map(|m| (m.len(), m.modified().ok()))).collect();
        fingerprint(&stamps)
    }
}

pub(crate) fn cluster_entry(config: &kube::Config) -> Value {
    let authorities =
        config.root_cert.iter().flatten().map(|der| pem::encode(&pem::Pem::new("CERTIFICATE", der.clone())));
    let mut entry = json!({"server": config.cluster_url.to_string().trim_end_matches('/')});
    let bundle = Some(authorities.collect::<String>()).filter(|bundle| !bundle.is_empty());
    entry.set("certificate-authority-data", bundle.map(|bundle| STANDARD.encode(bundle)));
    entry.set("tls-server-name", config.tls_server_name.clone());
    entry.set("insecure-skip-tls-verify", config.accept_invalid_certs.then_some(true));
    entry
}

pub(crate) fn token(config: &kube::Config) -> Option<String> {
    let user = &config.auth_info;
    let inline = user.token.as_ref().map(|token| token.expose_secret().to_owned());
    inline.or_else(|| fs::read_to_string(user.token_file.as_ref()?).ok()).map(|token| token.trim().into())
}
