//! The flags of `--machines ec2`.

use std::path::PathBuf;

use anyhow::Result;
use holdfast_core::config::{Allowed, Driver, Settings, flags};
use holdfast_runtime::aws::Access;
use holdfast_runtime::machines::Backend;
use holdfast_runtime::machines::bootstrap::Programs;
use holdfast_runtime::machines::ec2::Ec2;

use super::cloud::{self, sum, url};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "With --machines ec2")]
pub struct OnEc2 {
    /// The subnets to launch in, which the agent must be able to reach
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = flags::name, required_if_eq("machines", "ec2"))]
    ec2_subnets: Vec<String>,
    /// One image for each architecture; the first is for pods that name none
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = flags::name, required_if_eq("machines", "ec2"))]
    ec2_images: Vec<String>,
    /// The machines' security groups [default: the VPC's default]
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = flags::name)]
    ec2_security_groups: Vec<String>,
    /// [default: that of AWS's own tools, such as AWS_REGION]
    #[arg(long, value_name = "REGION", value_parser = flags::name)]
    ec2_region: Option<String>,
    /// EC2's API [default: AWS_ENDPOINT_URL, or the region's]
    #[arg(long, value_name = "URL", value_parser = url)]
    ec2_endpoint: Option<String>,
    /// The instance profile of machines whose pod names none; every such pod can use its role
    #[arg(long, value_name = "NAME")]
    ec2_instance_profile: Option<String>,
    /// The root volume's size [default: the image's]
    #[arg(long, value_name = "GIB", value_parser = clap::value_parser!(u32).range(1..))]
    ec2_volume_size: Option<u32>,
    /// Further security groups that any pod may choose by annotation
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = flags::name)]
    ec2_allow_security_groups: Vec<String>,
    /// Further instance profiles that any pod may choose by annotation, spelt as it must spell them
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    ec2_allow_instance_profiles: Vec<String>,
    /// Let any pod choose dedicated hardware by annotation
    #[arg(long)]
    ec2_allow_dedicated: bool,
    /// The largest root volume that a pod may choose by annotation [default: 100]
    #[arg(long, value_name = "GIB")]
    ec2_max_volume_size: Option<u32>,
    /// A YAML or JSON map of instance types to hourly prices; only these are chosen [default: us-east-1's]
    #[arg(long, value_name = "FILE")]
    ec2_prices: Option<PathBuf>,
    /// Give a pod that asks for spot capacity an on-demand machine when there is none
    #[arg(long)]
    ec2_spot_fallback: bool,
    /// A tar archive of `holdfast` and `kubelet`, for an image that lacks them; `{arch}` becomes amd64 or arm64
    #[arg(long, value_name = "URL", value_parser = url)]
    ec2_programs_url: Option<String>,
    /// The SHA-256 sums that it may have
    #[arg(long, value_name = "SUMS", value_delimiter = ',', requires = "ec2_programs_url", value_parser = sum)]
    ec2_programs_sha256: Vec<String>,
}

impl OnEc2 {
    pub async fn open(self, settings: &mut Settings) -> Result<(Backend, Programs)> {
        let programs = cloud::programs(Driver::Ec2, self.ec2_programs_url, self.ec2_programs_sha256)?;
        settings.prices =
            cloud::prices(Driver::Ec2, self.ec2_prices.as_deref(), include_bytes!("../../prices-ec2.yaml"))?;
        (settings.subnets, settings.groups) = (self.ec2_subnets.clone(), self.ec2_security_groups);
        (settings.profile, settings.disk) = (self.ec2_instance_profile, self.ec2_volume_size);
        settings.spot_fallback = self.ec2_spot_fallback;
        settings.allowed = Allowed {
            groups: self.ec2_allow_security_groups,
            profiles: self.ec2_allow_instance_profiles,
            dedicated: self.ec2_allow_dedicated,
            disk: self.ec2_max_volume_size.unwrap_or(settings.allowed.disk),
        };
        let access = Access { region: self.ec2_region, endpoint: self.ec2_endpoint, key: None };
        let ec2 = Ec2::open(access, self.ec2_subnets, self.ec2_images).await?;
        Ok((Backend::Ec2(ec2.into()), programs))
    }
}
