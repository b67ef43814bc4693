//! What the operator chose for a fleet.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Driver {
    Local,
    Ec2,
    Gce,
}

impl FromStr for Driver {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "local" => Ok(Self::Local),
            "ec2" => Ok(Self::Ec2),
            "gce" => Ok(Self::Gce),
            _ => Err(format!("{text:?} is not a driver; use local, ec2 or gce")),
        }
    }
}

/// One part of the warm pool.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Warm {
    /// With none, the type of a pod that asks for nothing.
    pub kind: Option<String>,
    pub spot: bool,
    pub count: usize,
}

impl FromStr for Warm {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let (shape, count) = text.trim().rsplit_once('=').unwrap_or(("", text.trim()));
        let (kind, spot) = shape.strip_suffix(":spot").map_or((shape, false), |kind| (kind, true));
        let count = count.parse::<u16>().ok().filter(|_| kind.is_empty() || crate::api::is_name(kind));
        let count = count
            .ok_or(format!("{text:?} is not a pool; write it like 2, t3.small=2 or c6a.large:spot=1"))?;
        Ok(Self { kind: Some(kind.into()).filter(|_| !kind.is_empty()), spot, count: count.into() })
    }
}

/// What a pod's annotations may choose besides the operator's own choice. Each is a right or a cost.
#[derive(Clone, Debug, Hash)]
pub struct Allowed {
    pub groups: Vec<String>,
    pub profiles: Vec<String>,
    pub dedicated: bool,
    /// The largest root volume, in GiB.
    pub disk: u32,
}

impl Default for Allowed {
    fn default() -> Self {
        Self { groups: Vec::new(), profiles: Vec::new(), dedicated: false, disk: 100 }
    }
}

#[derive(Clone, Debug, Hash)]
pub struct Settings {
    pub driver: Driver,
    /// The most machines at any time, warm ones included.
    pub cap: usize,
    /// The most that they may cost together, in the unit of `prices`.
    pub budget: Option<u64>,
    /// Whether home lets the agent keep claims.
    pub takes_claims: bool,
    pub pool: Vec<Warm>,
    /// On GCE these are zones, and the groups are network tags.
    pub subnets: Vec<String>,
    pub groups: Vec<String>,
    pub profile: Option<String>,
    /// The root volume, in GiB. With none, the image's own size.
    pub disk: Option<u32>,
    pub allowed: Allowed,
    /// By type, in millionths of the price file's currency for an hour.
    pub prices: BTreeMap<String, u64>,
    /// Whether a pod that asks for spot capacity may get an on-demand machine.
    pub spot_fallback: bool,
    /// How long the driver's answers may lag behind the truth.
    pub settle: Duration,
    /// The least time between two listings.
    pub pace: Duration,
    /// How long a finished pod keeps its machine, for its logs.
    pub linger: Duration,
}

impl Settings {
    /// The defaults, which the command line documents.
    pub fn new(driver: Driver) -> Self {
        // AWS asks callers to allow five minutes for a change to spread.
        let (settle, pace) = match driver {
            Driver::Ec2 => (300, 1000),
            Driver::Gce => (30, 1000),
            Driver::Local => (5, 100),
        };
        Self {
            driver,
            cap: 20,
            budget: None,
            takes_claims: true,
            pool: Vec::new(),
            subnets: Vec::new(),
            groups: Vec::new(),
            profile: None,
            disk: None,
            allowed: Allowed::default(),
            prices: BTreeMap::new(),
            spot_fallback: false,
            settle: Duration::from_secs(settle),
            pace: Duration::from_millis(pace),
            linger: Duration::from_secs(300),
        }
    }
}
