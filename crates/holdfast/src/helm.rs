//! The charts that this binary carries, and Helm, which renders and installs them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use holdfast_core::api::{Json, Side};
use holdfast_core::ops::peer::Release;
use holdfast_runtime::Connection;
use holdfast_runtime::system::read_small;
use include_dir::{Dir, include_dir};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::sync::OnceCell;

static CHARTS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../charts");
/// These would lead Helm to another cluster or identity than the one that was checked.
const OVERRIDES: &str = "HELM_KUBE";

const OLDEST: (u32, u32) = (3, 14);

#[derive(clap::Args, Default)]
#[command(next_help_heading = "The chart's values")]
pub struct Values {
    /// The holdfast image, where the nodes can pull it. Needed the first time
    #[arg(long, value_name = "REFERENCE")]
    pub image: Option<String>,
    /// A values file. Later ones win
    #[arg(long = "values", short = 'f', value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A value, as Helm takes it
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Forget the values of earlier runs
    #[arg(long)]
    reset_values: bool,
}

impl Values {
    /// Whether some are given, and no other image, which both halves must share.
    pub fn are_only_settings(&self) -> bool {
        self.image.is_none() && !(self.files.is_empty() && self.settings.is_empty())
    }
}

pub struct Chart<'a> {
    dir: TempDir,
    name: &'static str,
    values: &'a Values,
    /// A file of values in the chart, and values that other flags stand for.
    pub preset: Option<String>,
    pub switches: Vec<String>,
    /// Likewise, for what is more than a word.
    pub given: Value,
    /// Copies, since a pipe can be read only once.
    files: Vec<PathBuf>,
    major: OnceCell<u32>,
}

pub fn manifest(path: &str) -> Result<Value> {
    let text = CHARTS
        .get_file(path)
        .and_then(|file| file.contents_utf8())
        .with_context(|| format!("the chart lacks {path}"))?;
    Ok(serde_saphyr::from_str(text)?)
}

pub fn objects(manifests: &str) -> Result<Vec<Value>> {
    serde_saphyr::from_multiple(manifests).context("what Helm has rendered is not YAML")
}

fn read_values(file: &Path) -> Result<Vec<u8>> {
    if file == "-" { read_small(std::io::stdin()) } else { read_small(fs::File::open(file)?) }
}

impl<'a> Chart<'a> {
    pub fn unpack(name: &'static str, values: &'a Values) -> Result<Self> {
        let dir = TempDir::new().context("cannot make a temporary directory; check TMPDIR")?;
        CHARTS.extract(dir.path())?;
        let mut files = Vec::new();
        for (file, number) in values.files.iter().zip(0..) {
            let copy = dir.path().join(format!("values-{number}.yaml"));
            fs::write(
                &copy,
                read_values(file).with_context(|| format!("cannot read --values {}", file.display()))?,
            )?;
            files.push(copy);
        }
        Ok(Self {
            dir,
            name,
            values,
            preset: None,
            switches: Vec::new(),
            given: serde_json::json!({}),
            files,
            major: OnceCell::new(),
        })
    }

    fn command(&self, words: &[&str], release: &Release, cluster: Option<&Connection>) -> Result<Command> {
        let mut helm = Command::new("helm");
        helm.args(words).arg(&release.name).args(["--namespace", &release.namespace]).kill_on_drop(true);
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with(OVERRIDES)) {
            helm.env_remove(name);
        }
        match cluster.map(Connection::credentials) {
            Some(credentials) => {
                helm.env("KUBECONFIG", env::join_paths(credentials.files())?);
                helm.args(credentials.context().map(|context| format!("--kube-context={context}")));
            }
            None => drop(helm.env("KUBECONFIG", "/dev/null")),
        }
        Ok(helm)
    }

    fn earlier_values(&self, release: &Release) -> PathBuf {
        self.dir.path().join(format!("earlier-{}.json", release.side))
    }

    fn add_chart(&self, helm: &mut Command, release: &Release) -> Result<()> {
        let (chart, values) = (self.dir.path().join(self.name), self.values);
        let preset = self.preset.as_ref().map(|preset| chart.join(format!("presets/{preset}.yaml")));
        let own = [self.dir.path().join("suggested.json"), self.earlier_values(release)];
        fs::write(&own[0], release.suggested.to_string())?;
        let given = self.dir.path().join("given.json");
        fs::write(&given, self.given.to_string())?;
        helm.arg(chart);
        for file in own.iter().filter(|file| file.exists()).chain(&preset).chain(&self.files).chain([&given])
        {
            helm.arg("--values").arg(file);
        }
        let settings = self.switches.iter().chain(&values.settings);
        helm.args(settings.map(|setting| format!("--set={setting}")));
        let literal =
            values.image.iter().map(|image| ("image", image.clone())).chain(release.fixed.iter().cloned());
        helm.args(literal.map(|(key, value)| format!("--set-literal={key}={value}")));
        Ok(())
    }

    async fn run(&self, mut helm: Command) -> Result<String> {
        let output = helm.output().await.map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!(
                "this command runs Helm {}.{} or later, and there is no `helm` on the PATH; install it",
                OLDEST.0,
                OLDEST.1
            ),
            _ => anyhow!("cannot run helm: {error}"),
        })?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let lines = said.lines().filter(|line| {
            !line.is_empty() && !line.starts_with("Use --debug") && !line.starts_with("WARNING")
        });
        let mut said = lines.collect::<Vec<_>>().join("\n");
        for (copy, file) in self.files.iter().zip(&self.values.files) {
            said = said.replace(&*copy.to_string_lossy(), &file.to_string_lossy());
        }
        bail!("helm: {}", said.trim_start_matches("Error: "))
    }

    /// The major version of a Helm that will do.
    async fn major(&self) -> Result<u32> {
        let ask = async || {
            let mut helm = Command::new("helm");
            helm.args(["version", "--short"]).env("KUBECONFIG", "/dev/null").kill_on_drop(true);
            let version = self.run(helm).await?;
            let mut numbers = version.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
            let found = numbers.next().zip(numbers.next()).filter(|found| *found >= OLDEST);
            let (major, minor) = OLDEST;
            let old = || {
                format!(
                    "this command runs Helm {major}.{minor} or later, and `helm` is {:?}; upgrade it",
                    version.trim()
                )
            };
            found.map(|(major, _)| major).with_context(old)
        };
        self.major.get_or_try_init(ask).await.copied()
    }

    /// Takes up the values of the release's last run that succeeded.
    pub async fn recall(&self, release: &Release, cluster: &Connection) -> Result<()> {
        let ask = async |words: &[&str]| self.run(self.command(words, release, Some(cluster))?).await;
        let history: Value = match ask(&["history", "--output=json"]).await {
            Err(error) if error.to_string().contains("release: not found") => return Ok(()),
            other => serde_json::from_str(&other?).context("helm's history is not JSON")?,
        };
        let deployed = history.items().iter().rfind(|run| run["status"] == "deployed");
        if let Some(run) = deployed.filter(|_| !self.values.reset_values) {
            let values =
                ask(&["get", "values", "--output=json", &format!("--revision={}", run["revision"])]).await?;
            fs::write(self.earlier_values(release), values)?;
        }
        Ok(())
    }

    pub fn forget(&self, release: &Release) -> Result<()> {
        Ok(fs::write(self.earlier_values(release), "{}")?)
    }

    /// Contacts no cluster.
    pub async fn render(&self, release: &Release) -> Result<String> {
        self.major().await?;
        let mut helm = self.command(&["template", "--kube-version=1.31.0"], release, None)?;
        self.add_chart(helm.args((release.side == Side::Home).then_some("--include-crds")), release)?;
        self.run(helm).await
    }

    pub async fn install(&self, release: &Release, cluster: &Connection) -> Result<()> {
        let mut helm =
            self.command(&["upgrade", "--install", "--skip-crds", "--reset-values"], release, Some(cluster))?;
        // Helm 4 would stop at any field that a platform's controller, or holdfast itself, has changed.
        helm.args((self.major().await? >= 4).then_some("--server-side=false"));
        self.add_chart(&mut helm, release)?;
        let Release { name, namespace, .. } = release;
        self.run(helm).await.map(drop).map_err(|error| match error.to_string().contains("is in progress") {
            true => anyhow!("{error}\nIf an earlier run was killed, run `kubectl delete secret -n {namespace} -l 'name={name},status in (pending-install,pending-upgrade)'`."),
            false => error,
        })
    }
}
