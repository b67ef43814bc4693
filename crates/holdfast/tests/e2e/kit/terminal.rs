//! Typing commands, with Helm at hand and nothing of the caller's environment.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use holdfast_core::api::clip;
pub use holdfast_lab::path_with_helm;
use holdfast_lab::{Cluster, Lab};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::{PATIENCE, holdfast};

pub const OWN_IMAGE: &str = "lab.test/holdfast:1";

/// A finished command.
#[derive(Debug)]
pub struct Said {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Said {
    pub async fn by(command: Command) -> Result<Self> {
        Self::hearing(command, None).await
    }

    pub async fn hearing(command: Command, input: Option<&str>) -> Result<Self> {
        let mut command = tokio::process::Command::from(command);
        command.stdin(if input.is_some() { Stdio::piped() } else { Stdio::null() });
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
        if let Some((mut stdin, input)) = child.stdin.take().zip(input) {
            // A program may end before it reads, as psql does when it is refused. Its exit code tells.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        let output = tokio::time::timeout(PATIENCE * 3, child.wait_with_output()).await??;
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Ok(Self { code: output.status.code().unwrap_or(-1), out, err })
    }

    pub fn ok(self) -> Result<String> {
        ensure!(self.code == 0, "exit code {}\n{}{}", self.code, self.out, self.err);
        Ok(self.out)
    }

    pub fn refuses(self, words: &str) -> Result<()> {
        ensure!(
            self.code != 0 && (self.out.clone() + &self.err).contains(words),
            "expected {words:?} in {self:#?}"
        );
        Ok(())
    }
}

/// What curl prints. It takes any certificate.
pub async fn curl(args: &[&str]) -> Result<String> {
    let mut curl = Command::new("curl");
    curl.args(["-ks", "--noproxy", "*"]).args(args);
    Ok(Said::by(curl).await?.out)
}

/// What kubectl prints for these words, as the cluster's admin.
pub async fn kubectl_line(cluster: &Cluster, line: &str) -> Result<String> {
    cluster.kubectl(&Vec::from_iter(line.split(' '))).await
}

pub async fn kubectl_get(cluster: &Cluster, line: &str) -> Result<Value> {
    Ok(serde_json::from_str(&kubectl_line(cluster, &format!("get {line} -o json")).await?)?)
}

/// Packs the binary under test as [`OWN_IMAGE`].
pub async fn pack_image(lab: &Lab) -> Result<PathBuf> {
    pack_program(holdfast().get_program().as_ref(), OWN_IMAGE, lab.dir().join("holdfast.tar")).await
}

pub async fn pack_program(program: &Path, image: &str, archive: PathBuf) -> Result<PathBuf> {
    let mut pack = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/image-archive.sh"));
    pack.arg(program).arg(image).arg(&archive);
    Said::by(pack).await?.ok().map(|_| archive)
}

pub struct Terminal {
    pub(super) path: OsString,
    dir: PathBuf,
    kubeconfig: PathBuf,
    /// Words that stand for files.
    files: Vec<(&'static str, PathBuf)>,
}

impl Terminal {
    pub async fn new(lab: &Lab, kubeconfig: &Path, files: &[(&'static str, &Path)]) -> Result<Self> {
        let files = files.iter().map(|(word, file)| (*word, file.into())).collect();
        Ok(Self {
            path: path_with_helm().await?,
            dir: lab.dir().into(),
            kubeconfig: kubeconfig.into(),
            files,
        })
    }

    pub fn typed(&self, mut command: Command, line: &str) -> Command {
        let file =
            |word| self.files.iter().find(|(short, _)| *short == word).map(|(_, file)| file.as_os_str());
        command.args(line.split_whitespace().map(|word| file(word).unwrap_or(word.as_ref())));
        command.env_clear().env("PATH", &self.path).env("KUBECONFIG", &self.kubeconfig);
        command.env("HOME", &self.dir).current_dir(&self.dir);
        command
    }

    pub async fn attempt(&self, line: &str) -> Result<Said> {
        let started = Instant::now();
        let said = Said::by(self.typed(holdfast(), line)).await?;
        println!("$ holdfast {line}  # {:.0?}\n{}{}", started.elapsed(), said.err, clip(&said.out, 3000));
        Ok(said)
    }

    pub async fn run(&self, line: &str) -> Result<String> {
        self.attempt(line).await?.ok()
    }

    /// The command must fail, and say these words.
    pub async fn refuses(&self, line: &str, words: &str) -> Result<()> {
        self.attempt(line).await?.refuses(words)
    }

    pub async fn json(&self, line: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.attempt(&format!("{line} -o json")).await?.out)?)
    }
}

#[tokio::test]
async fn a_program_that_ends_without_reading_has_its_exit_code() -> Result<()> {
    let more_than_a_pipe_holds = "x".repeat(1 << 21);
    assert_eq!(Said::hearing(Command::new("false"), Some(&more_than_a_pipe_holds)).await?.code, 1);
    Ok(())
}
