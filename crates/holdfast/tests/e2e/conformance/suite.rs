//! Running upstream's `e2e.test` against one cluster.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use holdfast_lab::{Cluster, Lab};

/// Older releases label many of sig-node's tests `[k8s.io]`.
const FOCUS: &str = r"\[(sig-node|sig-storage|sig-network|sig-apps|k8s\.io)\].*\[(Node)?Conformance\]";
const SERIAL: &str = r"\[Serial\]";
/// They need a registry on the internet.
const PULLS: &str = "should be able to pull";
const AT_ONCE: usize = 10;

pub struct Suite {
    name: &'static str,
    upstream: PathBuf,
    /// Where its logs and JUnit files go. They stay, so that one of the two runs can be repeated alone.
    pub reports: PathBuf,
}

impl Suite {
    pub fn new(name: &'static str) -> Result<Self> {
        let upstream = env::var_os("HOLDFAST_UPSTREAM").context("run scripts/conformance.sh")?.into();
        Ok(Self {
            name,
            upstream,
            reports: Path::new(env!("CARGO_TARGET_TMPDIR")).join("conformance").join(name),
        })
    }

    pub fn is_chosen(&self) -> bool {
        env::var("HOLDFAST_CHECKS").map_or(true, |chosen| chosen == self.name)
    }

    pub fn images(&self) -> PathBuf {
        self.upstream.join("images.tar")
    }

    /// A test that fails is no error here.
    pub async fn run(&self, lab: &Lab, cluster: &Cluster) -> Result<()> {
        let _ = fs::remove_dir_all(&self.reports);
        fs::create_dir_all(&self.reports)?;
        let focus = env::var("HOLDFAST_FOCUS").unwrap_or(FOCUS.into());
        let together =
            [format!("-nodes={AT_ONCE}"), format!("-focus={focus}"), format!("-skip={SERIAL}|{PULLS}")];
        self.pass(lab, cluster, "parallel", &together).await?;
        // The label may stand anywhere in a name, and a focus is one pattern.
        let serial = match focus.split_once(".*") {
            Some((start, end)) => format!("({start}).*{SERIAL}.*({end})"),
            None => format!("({focus}).*{SERIAL}|{SERIAL}.*({focus})"),
        };
        self.pass(lab, cluster, "serial", &[format!("-focus={serial}")]).await
    }

    async fn pass(&self, lab: &Lab, cluster: &Cluster, name: &str, flags: &[String]) -> Result<()> {
        // Beside the API server, it reaches nothing outside the lab.
        let mut ginkgo = cluster.command(self.upstream.join("ginkgo"))?;
        ginkgo.arg("-noColor").args(flags).arg(self.upstream.join("e2e.test")).arg("--");
        // Kubernetes no longer makes the token Secrets that it would wait for.
        ginkgo.args([
            "-provider=skeleton",
            "-e2e-verify-service-account=false",
            "-allowed-not-ready-nodes=1",
        ]);
        ginkgo.args(["-disable-log-dump", "-report-prefix", name, "-report-dir"]).arg(&self.reports);
        ginkgo.arg("-kubectl-path").arg(cluster.tools().path("kubectl").await?).env("HOME", lab.dir());
        let process = lab.spawn("ginkgo", &mut ginkgo)?;
        println!("{}: running the {name} tests; see {}", self.name, process.log_path().display());
        process.wait(Duration::from_secs(2 * 3600)).await?;
        Ok(fs::write(self.reports.join(format!("{name}.log")), process.log())?)
    }
}
