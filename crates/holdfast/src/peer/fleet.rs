//! `holdfast peer --machines`: a peering whose remote is a cloud's machines.

use anyhow::{Context, Result, anyhow};
use clap::Args as _;
use holdfast_core::config::Driver;

use crate::helm::Chart;
use crate::{output, run};

const FOR_CLUSTERS: [&str; 10] = [
    "remote_kubeconfig",
    "remote_context",
    "remote_server",
    "layout",
    "dial_home",
    "pod_range",
    "pool_label",
    "rotate",
    "credential_only",
    "half",
];

#[derive(clap::Args)]
#[command(next_help_heading = "A machine per pod")]
#[group(id = "fleet")]
pub struct Args {
    /// Run each pod on a machine of its own, in place of a remote cluster: `ec2` or `gce`
    #[arg(long, value_name = "DRIVER", conflicts_with_all = FOR_CLUSTERS)]
    pub machines: Option<Driver>,
    /// Print the least permissions that the agent needs in that cloud, and change nothing
    #[arg(long, requires = "machines")]
    print_policy: bool,
    /// That driver's flags of `holdfast run` [default: as before]
    #[arg(last = true, value_name = "FLAGS", requires = "machines")]
    flags: Vec<String>,
}

impl Args {
    pub fn policy(&self, node: &str) -> Option<String> {
        match self.machines? {
            Driver::Ec2 => Some(include_str!("../../../../deploy/ec2-policy.json").replace("NODE", node)),
            Driver::Gce => Some(include_str!("../../../../deploy/gce-role.yaml").into()),
            Driver::Local => None,
        }
    }

    /// Gives the chart its values. False if there is nothing more to do.
    pub fn prepare(&self, node: &str, chart: &mut Chart) -> Result<bool> {
        let Some(driver) = self.machines else { return Ok(true) };
        let policy = self
            .policy(node)
            .context("local machines need their host's root; start `holdfast run --machines local` there")?;
        if self.print_policy {
            output::raw(&policy);
            return Ok(false);
        }
        chart.switches.push(format!("machines.driver={driver}"));
        if !self.flags.is_empty() {
            // The agent's pod would only say so in its log.
            let own = ["run".into(), format!("--node-name={node}"), format!("--machines={driver}")];
            let parsed = run::Args::augment_args(clap::Command::new("holdfast run"))
                .try_get_matches_from(own.iter().chain(&self.flags));
            parsed.map_err(|error| {
                let said = error.to_string();
                anyhow!(
                    "after --: {}",
                    said.trim_start_matches("error: ").split("\nUsage:").next().unwrap_or_default().trim()
                )
            })?;
            chart.given = serde_json::json!({"machines": {"flags": self.flags}});
        }
        Ok(true)
    }
}
