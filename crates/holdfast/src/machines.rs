//! The flags of `holdfast run --machines`, and opening the driver that they describe.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use holdfast_core::Config;
use holdfast_core::api::{Failure, Key, is_name, marks, parse_duration};
use holdfast_core::config::{Allowed, Driver, Settings, Warm, flags};
use holdfast_core::model::fleet::Summary;
use holdfast_core::network::IpNet;
use holdfast_core::ops::peering::keys::gateway_secret;
use holdfast_fence::{ensure_visible, host};
use holdfast_runtime::Connection;
use holdfast_runtime::machines::bootstrap::Programs;
use holdfast_runtime::machines::ec2::Ec2;
use holdfast_runtime::machines::keys::Root;
use holdfast_runtime::machines::local::Local;
use holdfast_runtime::machines::{Backend, Machines, local};
use holdfast_runtime::system::read_small;
use serde_json::Value;

/// The flags that mean something only for a remote cluster.
const FOR_CLUSTERS: [&str; 19] = [
    "remote_kubeconfig",
    "remote_context",
    "layout",
    "reflect",
    "confined",
    "renew_into",
    "tenant",
    "share",
    "remote_node_selector",
    "remote_toleration",
    "remote_priority_class",
    "remote_runtime_class",
    "remote_storage_class",
    "remote_account",
    "home_pod_cidr",
    "remote_pod_cidr",
    "allow_exposure",
    "expose_all",
    "remote_cluster_domain",
];

#[derive(clap::Args)]
#[command(next_help_heading = "A machine per pod")]
pub struct Fleet {
    /// Run each pod on a machine of its own, in place of a remote cluster: `local` or `ec2`
    #[arg(long, value_name = "DRIVER", num_args = 0..=1, default_missing_value = "local", conflicts_with_all = FOR_CLUSTERS)]
    #[arg(conflicts_with = "pod_range")]
    machines: Option<Driver>,
    /// The most machines at any time, warm ones included
    #[arg(long, value_name = "COUNT", default_value_t = 20, requires = "machines", value_parser = clap::value_parser!(u16).range(1..))]
    max_machines: u16,
    /// Keep booted machines ready, as in `2` or `t3.small=2,c6a.large:spot=1`
    #[arg(long, value_name = "POOL", value_delimiter = ',', requires = "machines")]
    warm_pool: Vec<Warm>,
    /// How long a finished pod keeps its machine, for its logs
    #[arg(long, value_name = "DURATION", default_value = "5m", requires = "machines", value_parser = parse_duration)]
    machine_linger: Duration,
    /// The Secret at home that every machine's key follows from [default: kube-system/holdfast-machines-NODE]
    #[arg(long, value_name = "NAMESPACE/NAME", requires = "machines", value_parser = flags::key)]
    machine_secret: Option<Key>,
    #[command(flatten)]
    local: OnHost,
    #[command(flatten)]
    ec2: OnEc2,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "With --machines local")]
struct OnHost {
    /// Where the machines' disks and records are [default: /var/lib/holdfast]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Load this Docker or OCI image archive into every new machine; may be repeated
    #[arg(long, value_name = "ARCHIVE")]
    preload_image: Vec<PathBuf>,
    /// The machines' kubelet, 1.32 or later [default: the one on PATH, or else a download]
    #[arg(long, value_name = "FILE")]
    kubelet: Option<PathBuf>,
    /// The machines' addresses [default: a free /22 of 198.18.0.0/15]
    #[arg(long, value_name = "CIDR", value_parser = crate::options::range)]
    machine_range: Option<IpNet>,
    /// Let machines reach other hosts, such as registries, under this host's address
    #[arg(long)]
    machine_nat: bool,
    /// On cgroup v2, the machines' parent [default: /sys/fs/cgroup]
    #[arg(long, value_name = "DIR")]
    machine_cgroup: Option<PathBuf>,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "With --machines ec2")]
struct OnEc2 {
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

fn url(text: &str) -> Result<String, String> {
    let is_url = ["https://", "http://"].iter().any(|scheme| text.starts_with(scheme))
        && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_url.then(|| text.into()).ok_or("write it like https://host/path".into())
}

fn sum(text: &str) -> Result<String, String> {
    let is_sum = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_sum.then(|| text.to_ascii_lowercase()).ok_or("a SHA-256 sum has 64 hexadecimal digits".into())
}

/// In millionths.
fn parse_prices(content: &[u8]) -> Result<BTreeMap<String, u64>> {
    let text =
        str::from_utf8(content).ok().filter(|text| !text.contains('\0')).context("it is not UTF-8 text")?;
    let documents =
        serde_saphyr::from_multiple::<BTreeMap<String, f64>>(text.trim_start_matches('\u{feff}'))?;
    let mut prices = BTreeMap::new();
    for (kind, price) in documents.into_iter().flatten() {
        ensure!(is_name(&kind), "{kind:?} is not an instance type");
        ensure!((0.0..1e6).contains(&price), "{price} is not a price for {kind}");
        ensure!(prices.insert(kind.clone(), (price * 1e6).round() as u64).is_none(), "{kind} has two prices");
    }
    ensure!(!prices.is_empty(), "it names no instance type");
    Ok(prices)
}

fn read_prices(file: &Path) -> Result<BTreeMap<String, u64>> {
    parse_prices(&read_small(std::fs::File::open(file)?)?)
}

/// A driver that is ready for use, short of what home must tell.
pub struct Opened {
    pub settings: Settings,
    backend: Backend,
    programs: Programs,
    secret: Option<Key>,
}

impl Fleet {
    /// Nothing if the remote is a cluster. It contacts neither home nor a cloud.
    pub async fn open(self) -> Result<Option<Opened>> {
        ensure!(
            self.machines == Some(Driver::Ec2) || self.ec2 == OnEc2::default(),
            "the --ec2 flags need --machines ec2"
        );
        // A state folder is harmless to any driver, and needed by only one.
        let harmless =
            OnHost { state_dir: self.machines.and(self.local.state_dir.clone()), ..OnHost::default() };
        ensure!(
            self.machines == Some(Driver::Local) || self.local == harmless,
            "--state-dir, --preload-image, --kubelet and the like need --machines local"
        );
        let Some(driver) = self.machines else { return Ok(None) };
        let (cap, pool, linger) = (self.max_machines.into(), self.warm_pool, self.machine_linger);
        let warm: usize = pool.iter().map(|warm| warm.count).sum();
        ensure!(warm <= cap, "a --warm-pool of {warm} does not fit in --max-machines {cap}; raise that");
        let mut settings = Settings { cap, pool, linger, ..Settings::new(driver) };
        let (backend, programs) = match driver {
            Driver::Local => (Backend::Local(self.local.open().await?), Programs::default()),
            Driver::Ec2 => self.ec2.open(&mut settings).await?,
        };
        Ok(Some(Opened { settings, backend, programs, secret: self.machine_secret }))
    }
}

fn is_recent_kubelet(file: &Path) -> bool {
    let Ok(said) = std::process::Command::new(file).arg("--version").output() else { return false };
    let said = String::from_utf8_lossy(&said.stdout);
    let minor = said.strip_prefix("Kubernetes v1.").and_then(|rest| rest.split('.').next()?.parse().ok());
    minor >= Some(32_u32)
}

/// The path under which a machine sees this file.
fn visible(file: &Path) -> Result<PathBuf> {
    let file = file.canonicalize().with_context(|| format!("cannot read {}", file.display()))?;
    ensure_visible(&file)?;
    Ok(file)
}

impl OnHost {
    async fn open(self) -> Result<Local> {
        local::possible(self.machine_cgroup.as_deref())?;
        let kubelet = match self.kubelet.or(host::system_program("kubelet").ok()) {
            Some(kubelet) => kubelet,
            None => async { holdfast_fence::tools::Tools::new(None).await?.path("kubelet").await }
                .await
                .context("cannot fetch a kubelet; pass --kubelet")?,
        };
        let (own, kubelet) = (visible(&std::env::current_exe()?)?, visible(&kubelet)?);
        let shown = kubelet.display();
        ensure!(
            is_recent_kubelet(&kubelet),
            "{shown} is not a kubelet of 1.32 or later; pass another --kubelet"
        );
        let mut programs = vec![("holdfast".into(), own), ("kubelet".into(), kubelet)];
        for (number, archive) in self.preload_image.iter().enumerate() {
            let archive = visible(archive)?;
            holdfast_fence::image::check_archive(&archive).with_context(|| {
                let archive = archive.display();
                format!("cannot use --preload-image {archive}; make it with `docker save`, uncompressed")
            })?;
            programs.push((format!("images/{number}"), archive));
        }
        let dir = std::path::absolute(self.state_dir.unwrap_or("/var/lib/holdfast".into()))?;
        let (range, nat, cgroup) = (self.machine_range, self.machine_nat, self.machine_cgroup);
        Local::open(local::Options { dir, programs, range, nat, cgroup })
    }
}

impl OnEc2 {
    async fn open(self, settings: &mut Settings) -> Result<(Backend, Programs)> {
        let programs = Programs { url: self.ec2_programs_url, sha256: self.ec2_programs_sha256 };
        let is_open =
            programs.url.as_ref().is_some_and(|url| url.starts_with("http:")) && programs.sha256.is_empty();
        ensure!(
            !is_open,
            "anyone could replace programs that come over plain HTTP; use https, or pass --ec2-programs-sha256"
        );
        settings.prices = match &self.ec2_prices {
            Some(file) => read_prices(file).with_context(|| {
                let file = file.display();
                format!("cannot use --ec2-prices {file}, whose lines must be like `t3.small: 0.0208`")
            })?,
            None => parse_prices(include_bytes!("../prices.yaml"))?,
        };
        tracing::debug!("the prices, in millionths: {:?}", settings.prices);
        (settings.subnets, settings.groups) = (self.ec2_subnets.clone(), self.ec2_security_groups);
        (settings.profile, settings.disk) = (self.ec2_instance_profile, self.ec2_volume_size);
        settings.spot_fallback = self.ec2_spot_fallback;
        settings.allowed = Allowed {
            groups: self.ec2_allow_security_groups,
            profiles: self.ec2_allow_instance_profiles,
            dedicated: self.ec2_allow_dedicated,
            disk: self.ec2_max_volume_size.unwrap_or(settings.allowed.disk),
        };
        let ec2 = Ec2::open(self.ec2_region, self.ec2_endpoint, self.ec2_subnets, self.ec2_images).await?;
        Ok((Backend::Ec2(ec2.into()), programs))
    }
}

impl Opened {
    /// `node` is what home has under the node's name. If that exists, its heartbeat does not wait for the driver.
    pub async fn join(
        self,
        home: &Arc<Connection>,
        config: &Config,
        node: &Value,
        patience: Duration,
    ) -> Result<Arc<Machines>> {
        let (name, expected) = (&config.node, node["metadata"]["annotations"][marks::REMOTE_ID].as_str());
        let patience = if node.is_null() { 10 * patience } else { patience };
        let found = tokio::time::timeout(patience, self.backend.identify()).await;
        match (found.unwrap_or(Err(Failure::Unknown("no answer".into()))), expected) {
            (Ok(found), Some(expected)) if found != expected => bail!(
                "node {name} runs its pods on {expected}, but these flags lead to {found}; pass its own --state-dir or AWS account and \
                 region or, if those machines are gone for good, run `holdfast unpeer {name} --abandon`"
            ),
            (Err(failure), None) => {
                bail!("cannot use the machines' driver: {failure}; check its credentials, region and subnets")
            }
            _ => {}
        }
        let secret = self.secret.unwrap_or(Key::new("kube-system", format!("holdfast-machines-{name}")));
        let (root, is_new) = Root::open(home, &secret).await?;
        if is_new && Summary::of(node).is_some_and(|fleet| fleet.machines > 0) {
            tracing::warn!(
                "the Secret {secret} was missing, so no earlier machine will answer; their pods are held until you restore it or delete them"
            );
        }
        let own = [(marks::HOME, &config.home_id), (marks::NODE, name)]
            .map(|(key, value)| (key.into(), value.to_string()));
        let (backend, programs, gateways) =
            (self.backend, self.programs, gateway_secret(&secret.namespace, name));
        Ok(Arc::new(Machines { backend, root, programs, own: own.into(), home: home.clone(), gateways }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_price_file_reads_as_people_save_it() {
        let clean = parse_prices(b"t3.nano: 0.0052\nm5.large: 1\n").unwrap();
        assert_eq!(clean["t3.nano"], 5200);
        for same in [
            "\u{feff}# ours\r\nt3.nano: 0.0052\r\n---\r\nm5.large: 1\r\n",
            r#"{"t3.nano": 5.2e-3, "m5.large": 1.0}"#,
        ] {
            assert_eq!(parse_prices(same.as_bytes()).unwrap(), clean);
        }
        for wrong in
            ["", "t3.nano: 0,5", "t3.nano: -1", "t3.nano: .nan", "a: 1\na: 2", "a: 1\n---\na: 2", "- a"]
        {
            assert!(parse_prices(wrong.as_bytes()).is_err(), "{wrong}");
        }
    }
}
