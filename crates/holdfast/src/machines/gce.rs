//! The flags of `--machines gce`.

use std::path::PathBuf;

use anyhow::Result;
use holdfast_core::api::is_dns_label;
use holdfast_core::config::{Driver, Settings, flags};
use holdfast_runtime::machines::Backend;
use holdfast_runtime::machines::bootstrap::Programs;
use holdfast_runtime::machines::gce::{Gce, Options};

use super::cloud::{self, sum, url};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "With --machines gce")]
pub struct OnGce {
    /// The project's ID
    #[arg(long, value_name = "ID", value_parser = flags::name, required_if_eq("machines", "gce"))]
    gce_project: Option<String>,
    /// The zones to launch in, all of the subnetwork's region
    #[arg(long, value_name = "ZONES", value_delimiter = ',', value_parser = flags::namespace, required_if_eq("machines", "gce"))]
    gce_zones: Vec<String>,
    /// One image for each architecture, as in projects/debian-cloud/global/images/family/debian-12; the first is for pods that name none
    #[arg(long, value_name = "PATHS", value_delimiter = ',', value_parser = path, required_if_eq("machines", "gce"))]
    gce_images: Vec<String>,
    /// As in projects/PROJECT/regions/REGION/subnetworks/NAME; the agent must be able to reach it [default: the default network's]
    #[arg(long, value_name = "PATH", value_parser = path)]
    gce_subnetwork: Option<String>,
    /// The machines' network tags, by which firewall rules choose them
    #[arg(long, value_name = "TAGS", value_delimiter = ',', value_parser = flags::name)]
    gce_network_tags: Vec<String>,
    /// A service account's JSON key [default: where Google's own libraries look, such as Workload Identity]
    #[arg(long, value_name = "FILE")]
    gce_credentials: Option<PathBuf>,
    /// Compute Engine's API [default: https://compute.googleapis.com]
    #[arg(long, value_name = "URL", value_parser = url)]
    gce_endpoint: Option<String>,
    /// The boot disk's size [default: the image's]
    #[arg(long, value_name = "GIB", value_parser = clap::value_parser!(u32).range(10..))]
    gce_volume_size: Option<u32>,
    /// A YAML or JSON map of machine types to hourly prices; only these are chosen [default: us-central1's]
    #[arg(long, value_name = "FILE")]
    gce_prices: Option<PathBuf>,
    /// Give a pod that asks for spot capacity a standard machine when there is none
    #[arg(long)]
    gce_spot_fallback: bool,
    /// A tar archive of `holdfast` and `kubelet`, for an image that lacks them; `{arch}` becomes amd64 or arm64
    #[arg(long, value_name = "URL", value_parser = url)]
    gce_programs_url: Option<String>,
    /// The SHA-256 sums that it may have
    #[arg(long, value_name = "SUMS", value_delimiter = ',', requires = "gce_programs_url", value_parser = sum)]
    gce_programs_sha256: Vec<String>,
}

fn path(text: &str) -> Result<String, String> {
    let is_path =
        text.starts_with("projects/") && text.split('/').all(|part| is_dns_label(&part.to_ascii_lowercase()));
    is_path.then(|| text.into()).ok_or("write the resource's whole path, which begins with projects/".into())
}

impl OnGce {
    pub async fn open(self, settings: &mut Settings) -> Result<(Backend, Programs)> {
        let programs = cloud::programs(Driver::Gce, self.gce_programs_url, self.gce_programs_sha256)?;
        settings.prices =
            cloud::prices(Driver::Gce, self.gce_prices.as_deref(), include_bytes!("../../prices-gce.yaml"))?;
        (settings.subnets, settings.groups) = (self.gce_zones.clone(), self.gce_network_tags);
        (settings.disk, settings.spot_fallback) = (self.gce_volume_size, self.gce_spot_fallback);
        let options = Options {
            project: self.gce_project.unwrap_or_default(),
            zones: self.gce_zones,
            images: self.gce_images,
            subnetwork: self.gce_subnetwork,
            endpoint: self.gce_endpoint,
            credentials: self.gce_credentials,
        };
        Ok((Backend::Gce(Gce::open(options).await?.into()), programs))
    }
}
