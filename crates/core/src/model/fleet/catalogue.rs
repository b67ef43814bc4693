//! The types of machine, and which of them suit a pod.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::{Json, Resources, Shape, is_name, quantity, short_hash};
use crate::config::{Driver, Settings, Warm};
use crate::model::HomePod;
use crate::spec::walk_mut;

pub const GPU: &str = "nvidia.com/gpu";
const KIP: &str = "pod.elotl.co/";
/// What the system, the kubelet, containerd and the guest take, besides a share of the memory.
const SYSTEM_MIB: u64 = 384;
/// A burstable type is charged this much for each CPU that it really uses for an hour.
const BURST_PRICE: u64 = 50_000;
/// How many types are tried before the first is tried again.
const MOST_TYPES: usize = 6;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Type {
    pub name: String,
    pub cpus: u64,
    /// In MiB.
    pub memory: u64,
    pub gpus: u64,
    /// As Kubernetes spells it.
    pub architecture: String,
    pub burstable: bool,
    pub spot: bool,
}

impl Type {
    /// The MiB that are left for the pod.
    pub fn room(&self) -> u64 {
        (self.memory / 40 * 37).saturating_sub(SYSTEM_MIB)
    }
}

/// A driver's answer to a list of types.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Catalogue {
    pub types: Vec<Type>,
    /// The operator's images, each after its architecture. The first is for pods that name none.
    pub images: Vec<(String, String)>,
}

/// What a pod asks of its machine.
#[derive(Clone, Debug, Default)]
pub struct Wish {
    millicpus: u64,
    memory: u64,
    gpus: u64,
    architecture: Option<String>,
    /// A type's name, in which `*` stands for any text.
    pub pattern: Option<String>,
    pub spot: bool,
    dedicated: bool,
    disk: Option<u32>,
    groups: Option<Vec<String>>,
    profile: Option<String>,
}

impl Wish {
    pub fn of(pod: &HomePod) -> Result<Self, String> {
        let (mut spec, passed_on) = (pod.spec.unpack(), pod.passed_on.unpack());
        let mut needs = Resources::requested_by(&spec);
        // A pod has its machine to itself, so it must be able to reach its limits there.
        let to_limits = &mut |resources: &mut Value| {
            for (name, limit) in resources["limits"].clone().entries() {
                resources.slot("requests").set(name, limit.clone());
            }
        };
        for path in
            [&["containers", "*", "resources"][..], &["initContainers", "*", "resources"], &["resources"]]
        {
            walk_mut(&mut spec, path, to_limits);
        }
        needs.raise_to(&Resources::requested_by(&spec));
        let amount = |name, unit: u128| u64::try_from(needs.amount(name).div_ceil(unit)).unwrap_or(u64::MAX);

        let noted = |name: &str| passed_on["annotations"][format!("{KIP}{name}")].as_str().map(str::trim);
        let wrong = |name: &str, form: &str| format!("the annotation {KIP}{name} must be {form}");
        let launch = noted("launch-type").unwrap_or("").to_ascii_lowercase();
        if !["", "on-demand", "ondemand", "spot", "dedicated"].contains(&&*launch) {
            return Err(wrong("launch-type", "spot, on-demand or dedicated"));
        }
        let disk = noted("volume-size").map(|size| {
            let gibibytes = quantity::parse(size).map(|size| size.div_ceil(1000 << 30));
            let fitting =
                gibibytes.filter(|size| (2..=65_536).contains(size)).and_then(|size| size.try_into().ok());
            fitting.ok_or(wrong("volume-size", "a size such as 30Gi"))
        });
        let groups = noted("security-groups").map(|list| {
            let groups: Vec<String> = list.split(',').map(|group| group.trim().into()).collect();
            let are_ids = groups.len() <= 16 && groups.iter().all(|id| id.starts_with("sg-") && is_name(id));
            are_ids.then_some(groups).ok_or(wrong("security-groups", "a list such as sg-01ab,sg-02cd"))
        });
        let profile = noted("instance-profile").map(|name| {
            let is_plain =
                (1..=300).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic());
            is_plain.then(|| name.into()).ok_or(wrong("instance-profile", "a profile's name or ARN"))
        });
        let architecture = pod.architecture.as_deref();
        Ok(Self {
            millicpus: amount("cpu", 1),
            memory: amount("memory", 1000 << 20),
            gpus: amount(GPU, 1000),
            architecture: architecture
                .or(spec["nodeSelector"]["kubernetes.io/arch"].as_str())
                .map(Into::into),
            pattern: noted("instance-type").map(Into::into),
            spot: launch == "spot",
            dedicated: launch == "dedicated",
            disk: disk.transpose()?,
            groups: groups.transpose()?,
            profile: profile.transpose()?,
        })
    }

    pub fn warm(warm: &Warm) -> Self {
        Self { pattern: warm.kind.clone(), spot: warm.spot, ..Self::default() }
    }

    /// Whoever can create a pod can annotate it, so it gets only what the operator offers.
    fn check(&self, settings: &Settings) -> Result<(), String> {
        let allowed = &settings.allowed;
        let refuse = |name: &str, what: &str, flag: &str| {
            let remedy = match settings.driver {
                Driver::Ec2 => format!("the operator can allow that with {flag}"),
                _ => "this node does not offer that".into(),
            };
            Err(format!("the annotation {KIP}{name} asks for {what}; {remedy}"))
        };
        let is_listed = |group: &String| settings.groups.contains(group) || allowed.groups.contains(group);
        if let Some(group) = self.groups.iter().flatten().find(|group| !is_listed(group)) {
            return refuse("security-groups", group, "--ec2-allow-security-groups");
        }
        let mut profiles = settings.profile.iter().chain(&allowed.profiles);
        if let Some(profile) = self.profile.as_ref().filter(|own| !profiles.any(|listed| listed == *own)) {
            return refuse("instance-profile", profile, "--ec2-allow-instance-profiles");
        }
        if let Some(size) = self.disk.filter(|size| *size > allowed.disk.max(settings.disk.unwrap_or(0))) {
            return refuse("volume-size", &format!("{size} GiB"), "--ec2-max-volume-size");
        }
        if self.dedicated && !allowed.dedicated {
            return refuse("launch-type", "dedicated hardware", "--ec2-allow-dedicated");
        }
        Ok(())
    }

    fn is_met_by(&self, kind: &Type) -> bool {
        kind.cpus.saturating_mul(1000) >= self.millicpus
            && kind.room() >= self.memory
            && kind.gpus >= self.gpus
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = tail.rsplit_once('*').unwrap_or(("", tail));
    let inner = name.strip_prefix(head).and_then(|rest| rest.strip_suffix(end));
    middle.split('*').fold(inner, |rest, part| Some(rest?.split_once(part)?.1)).is_some()
}

impl Catalogue {
    pub fn architecture(&self) -> Option<&str> {
        self.images.first().map(|(architecture, _)| &**architecture)
    }

    pub fn named(&self, name: &str) -> Option<&Type> {
        self.types.iter().find(|kind| kind.name == name)
    }

    /// The types that are ever chosen for a pod that names none.
    pub fn usual<'a>(&'a self, settings: &'a Settings) -> impl Iterator<Item = &'a Type> {
        self.types
            .iter()
            .filter(|kind| settings.driver == Driver::Local || settings.prices.contains_key(&kind.name))
    }

    /// Every shape that would do, with no subnet. The cheapest comes first, and a fallback from spot last.
    pub fn suiting(&self, settings: &Settings, wish: &Wish) -> Result<Vec<Shape>, String> {
        let architecture = wish.architecture.as_deref().or(self.architecture()).unwrap_or("");
        let image = self.images.iter().find(|(its, _)| its == architecture).map(|(_, image)| image);
        let image = image
            .ok_or_else(|| format!("the agent has no machine image for the architecture {architecture:?}"))?;
        // A local machine has no type to choose, and none of a cloud's options.
        let (is_local, pattern) = (settings.driver == Driver::Local, wish.pattern.as_deref());
        if !is_local {
            wish.check(settings)?;
        }
        let is_listed = |kind: &&Type| {
            settings.prices.contains_key(&kind.name)
                || settings.pool.iter().any(|warm| warm.kind.as_ref() == Some(&kind.name))
        };
        let mut types: Vec<&Type> = match pattern.filter(|_| !is_local) {
            Some(pattern) => {
                self.types.iter().filter(is_listed).filter(|kind| matches(pattern, &kind.name)).collect()
            }
            None => self.usual(settings).collect(),
        };
        types.retain(|kind| kind.architecture == architecture && wish.is_met_by(kind));
        types.sort_by_key(|kind| {
            let burst = u64::from(kind.burstable) * BURST_PRICE * wish.millicpus / 1000;
            let price = settings.prices.get(&kind.name).map_or(u64::MAX, |price| price.saturating_add(burst));
            (price, kind.gpus, kind.cpus, kind.memory, &kind.name)
        });
        let shape = |kind: &Type, spot| match settings.driver {
            Driver::Local => Shape { kind: kind.name.clone(), ..Shape::default() },
            Driver::Ec2 | Driver::Gce => Shape {
                kind: kind.name.clone(),
                spot,
                dedicated: wish.dedicated,
                image: image.clone(),
                subnet: String::new(),
                groups: wish.groups.clone().unwrap_or(settings.groups.clone()),
                profile: wish.profile.clone().or(settings.profile.clone()),
                disk: wish.disk.or(settings.disk),
            },
        };
        let spot = types.iter().filter(|kind| wish.spot && kind.spot).map(|kind| shape(kind, true));
        let on_demand = types.iter().filter(|_| !wish.spot || settings.spot_fallback || is_local);
        let shapes: Vec<Shape> = spot.chain(on_demand.map(|kind| shape(kind, false))).collect();
        if shapes.is_empty() {
            let Wish { millicpus, memory, gpus, .. } = wish;
            let among = pattern.map_or("that is on offer".into(), |pattern| {
                format!("like {pattern:?} in the agent's --{}-prices", settings.driver)
            });
            return Err(format!(
                "no {architecture} machine type {among} has {millicpus}m CPU, {memory}Mi of memory and {gpus} GPUs"
            ));
        }
        Ok(shapes)
    }
}

/// What to launch, in the order of trying. `owner` spreads machines over the subnets.
pub fn candidates(settings: &Settings, suiting: &[Shape], owner: &str) -> Vec<Shape> {
    let mut subnets =
        if settings.subnets.is_empty() { vec![String::new()] } else { settings.subnets.clone() };
    let first = usize::from_str_radix(&short_hash(owner)[..4], 16).unwrap_or(0) % subnets.len();
    subnets.rotate_left(first);
    let cheapest =
        suiting.chunk_by(|one, next| one.spot == next.spot).flat_map(|run| run.iter().take(MOST_TYPES));
    cheapest
        .flat_map(|shape| subnets.iter().map(|subnet| Shape { subnet: subnet.clone(), ..shape.clone() }))
        .collect()
}

/// The candidate to try after `last`.
pub fn after<'a>(candidates: &'a [Shape], last: Option<&Shape>) -> Option<&'a Shape> {
    candidates.iter().skip_while(|shape| Some(*shape) != last).nth(1).or(candidates.first())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::marks;

    fn choose(annotations: Value, resources: Value, fallback: bool) -> Result<Vec<String>, String> {
        let rows = [
            ("t.nano", 2, 512, 0, "amd64", 5_000),
            ("t.micro", 2, 1024, 0, "amd64", 10_000),
            ("c.large", 2, 4096, 0, "amd64", 76_000),
            ("g.large", 4, 16384, 1, "amd64", 526_000),
            ("a.large", 2, 4096, 0, "arm64", 68_000),
            ("x.unpriced", 64, 65536, 0, "amd64", 0),
        ];
        let mut settings = Settings { spot_fallback: fallback, ..Settings::new(Driver::Ec2) };
        (settings.groups, settings.allowed.groups) = (vec!["sg-usual".into()], vec!["sg-db".into()]);
        (settings.profile, settings.allowed.profiles) = (Some("usual".into()), vec!["reader".into()]);
        let images = ["amd64", "arm64"].map(|name| (name.into(), format!("ami-{name}"))).into();
        let mut catalogue = Catalogue { images, ..Catalogue::default() };
        for (name, cpus, memory, gpus, architecture, price) in rows {
            let (burstable, architecture) = (name.starts_with('t'), architecture.into());
            catalogue.types.push(Type {
                name: name.into(),
                cpus,
                memory,
                gpus,
                architecture,
                burstable,
                spot: true,
            });
            settings.prices.extend((price > 0).then(|| (name.into(), price)));
        }
        let pod = json!({"metadata": {"annotations": annotations}, "spec": {"containers": [{"resources": resources}]}});
        let shapes = catalogue.suiting(&settings, &Wish::of(&HomePod::read(&pod))?)?;
        Ok(shapes
            .iter()
            .map(|shape| format!("{}{}", shape.kind, if shape.spot { ":spot" } else { "" }))
            .collect())
    }

    #[test]
    fn the_cheapest_type_that_fits_comes_first() {
        let first = |resources| choose(json!({}), resources, false).map(|all| all[0].clone());
        assert_eq!(first(json!({})).unwrap(), "t.nano");
        assert_eq!(
            first(json!({"requests": {"memory": "64Mi"}, "limits": {"memory": "400Mi"}})).unwrap(),
            "t.micro"
        );
        assert_eq!(
            first(json!({"requests": {"cpu": "2"}})).unwrap(),
            "c.large",
            "bursting all the time costs more"
        );
        assert_eq!(first(json!({"limits": {GPU: "1"}})).unwrap(), "g.large");
        assert!(first(json!({"requests": {"cpu": "32"}})).unwrap_err().contains("32000m CPU"));
        assert_eq!(choose(json!({marks::ARCHITECTURE: "arm64"}), json!({}), false).unwrap(), ["a.large"]);
    }

    #[test]
    fn kips_annotations_narrow_the_choice() {
        let kip = |name: &str, value: &str| json!({format!("{KIP}{name}"): value});
        assert_eq!(choose(kip("instance-type", "*.l*e"), json!({}), false).unwrap(), ["c.large", "g.large"]);
        let gpu = json!({"limits": {GPU: "1"}});
        assert_eq!(choose(kip("launch-type", "Spot"), gpu.clone(), false).unwrap(), ["g.large:spot"]);
        assert_eq!(choose(kip("launch-type", "spot"), gpu, true).unwrap(), ["g.large:spot", "g.large"]);
        for (name, value) in
            [("launch-type", "cheap"), ("volume-size", "30"), ("security-groups", "sg-1&x=y")]
        {
            assert!(choose(kip(name, value), json!({}), false).unwrap_err().contains(name));
        }
    }

    #[test]
    fn an_annotation_chooses_only_what_the_operator_lists() {
        for (name, listed, unlisted, flag) in [
            ("security-groups", "sg-db, sg-usual", "sg-db,sg-admin", "--ec2-allow-security-groups"),
            ("instance-profile", "reader", "admin", "--ec2-allow-instance-profiles"),
            ("instance-profile", "usual", "arn:aws:iam::1:instance-profile/x/usual", "--ec2-allow-instance"),
            ("instance-type", "c*", "x*", "--ec2-prices"),
            ("volume-size", "100Gi", "101Gi", "--ec2-max-volume-size"),
            ("launch-type", "spot", "dedicated", "--ec2-allow-dedicated"),
        ] {
            let ask = |value| choose(json!({format!("{KIP}{name}"): value}), json!({}), false);
            assert!(ask(listed).is_ok() && ask(unlisted).unwrap_err().contains(flag), "{name}");
        }
    }
}
