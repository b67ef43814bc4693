//! The cap, and what one pod or claim takes of it.

use std::str::FromStr;

use serde_json::{Value, json};

use crate::api::{Json, Kind, Phase, Resources, is_label_key, quantity};

const STORAGE: &str = "storage";
const LIMITS: &str = "limits.";
const NAMES: [&str; 8] = [
    "cpu",
    "memory",
    "ephemeral-storage",
    "pods",
    STORAGE,
    "limits.cpu",
    "limits.memory",
    "limits.ephemeral-storage",
];

/// The most that the pods and claims of a peering's namespaces may take together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cap(Resources);

impl FromStr for Cap {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let one = |item: &str| {
            let (name, amount) = item.split_once('=')?;
            // A quota's spelling of an extended resource would match no request, and so cap nothing.
            let is_extended = is_label_key(name)
                && (name.contains('/') || name.starts_with("hugepages-"))
                && !["requests.", LIMITS, "count/"].iter().any(|prefix| name.starts_with(prefix));
            quantity::parse(amount)
                .filter(|_| is_extended || NAMES.contains(&name))
                .map(|_| (name.to_string(), amount.to_string()))
        };
        let list = text.split(',').map(one).collect::<Option<Value>>().ok_or_else(|| {
            format!(
                "{text:?} is not a cap; write it like cpu=64,limits.memory=256Gi,nvidia.com/gpu=8,storage=1Ti"
            )
        })?;
        Ok(Self(Resources::read(&list)))
    }
}

impl Cap {
    /// What an object takes. While it is being resized, that is the larger of its two sizes.
    pub(super) fn charge(&self, kind: Kind, object: &Value) -> Resources {
        let (spec, status) = (&object["spec"], &object["status"]);
        if kind == Kind::Claim {
            let sizes = [&spec["resources"]["requests"], &status["allocatedResources"]];
            let size = sizes.iter().map(|list| amount(&list[STORAGE])).max().unwrap_or(0);
            return Resources::read(&json!({STORAGE: quantity::format(size)}));
        }
        if Phase::read(status).is_final() {
            return Resources::default();
        }
        let containers = |list: &str, statuses: &str| -> Value {
            let one = |container: &Value| {
                let requests =
                    self.stated(container, status[statuses].item("name", container["name"].text()));
                json!({"restartPolicy": container["restartPolicy"], "resources": {"requests": requests}})
            };
            spec[list].items().iter().map(one).collect()
        };
        let overhead = json!({"resources": {"requests": spec["overhead"], "limits": spec["overhead"]}});
        // Limits add up over a pod as requests do.
        Resources::requested_by(&json!({
            "initContainers": containers("initContainers", "initContainerStatuses"),
            "containers": containers("containers", "containerStatuses"),
            "resources": {"requests": self.stated(spec, status)},
            "overhead": self.stated(&overhead, &Value::Null),
        }))
    }

    /// The capped amounts above zero of a container, or of a pod as a whole, under the cap's names.
    fn stated(&self, spec: &Value, status: &Value) -> Value {
        let one = |name: &str| {
            let (list, resource) = name.strip_prefix(LIMITS).map_or(("requests", name), |it| ("limits", it));
            let lists = [&spec["resources"][list], &status["resources"][list], &status["allocatedResources"]];
            let most = lists.iter().map(|list| amount(&list[resource])).max().filter(|most| *most > 0)?;
            Some((name.to_string(), quantity::format(most)))
        };
        self.0.names().filter_map(one).collect()
    }

    /// A capped limit that a pod leaves open. To a kubelet, a limit of zero is none.
    pub(super) fn left_open(&self, pod: &Value) -> Option<&str> {
        let spec = &pod["spec"];
        let is_open = |resource: &str| {
            let lacks = |holder: &Value| amount(&holder["resources"]["limits"][resource]) == 0;
            lacks(spec)
                && ["initContainers", "containers"].iter().any(|list| spec[list].items().iter().any(lacks))
        };
        self.0.names().find(|name| name.strip_prefix(LIMITS).is_some_and(is_open))
    }

    /// Why an object may not grow from `old` to `new`, which adds `more` to what is `used`. What does not grow is
    /// never refused, so a home that is over a lowered cap can still shrink.
    pub(super) fn objection(&self, [old, new, more, used]: [&Resources; 4]) -> Option<String> {
        let name = self.0.names().find(|name| {
            new.amount(name) > old.amount(name) && used.amount(name) + more.amount(name) > self.0.amount(name)
        })?;
        let [more, used, most] = [more, used, &self.0].map(|it| quantity::format(it.amount(name)));
        Some(format!(
            "exceeded the remote's cap on this home, requested: {name}={more}, used: {name}={used}, limited: {name}={most}"
        ))
    }

    pub(super) fn grows(&self, old: &Resources, new: &Resources) -> bool {
        self.0.names().any(|name| new.amount(name) > old.amount(name))
    }
}

/// An API server takes quantities that are too large to read here, and those must not count as nothing.
fn amount(quantity: &Value) -> u128 {
    quantity.as_str().map_or(0, |text| quantity::parse(text).unwrap_or(u128::MAX / 4000 * 1000))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sized(name: &str, requests: Value, limits: Value) -> Value {
        json!({"name": name, "resources": {"requests": requests, "limits": limits}})
    }

    #[test]
    fn a_name_that_would_cap_nothing_is_refused() {
        assert!("cpu=0.5,limits.memory=1Gi,a.io/gpu=0,storage=1e+12,pods=9".parse::<Cap>().is_ok());
        for wrong in ["", "cpu", "gpu=1", "requests.cpu=1", "requests.a.io/gpu=1", "count/pods=1", "pods=-1"]
        {
            assert!(wrong.parse::<Cap>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_pod_takes_the_most_that_it_may_hold_until_it_has_ended() {
        let cap: Cap = "cpu=9,limits.cpu=9,a.io/gpu=9".parse().unwrap();
        let mut pod = json!({"spec": {
            "initContainers": [sized("init", json!({"a.io/gpu": "2"}), json!({"cpu": "1"}))],
            "containers": [sized("main", json!({"cpu": "1", "memory": "1Gi"}), json!({"cpu": "3"}))],
            "overhead": {"cpu": "100m"},
        }});
        let charge = |pod: &Value| cap.charge(Kind::Pod, pod).json();
        assert_eq!(
            charge(&pod),
            json!({"cpu": "1100m", "limits.cpu": "3100m", "a.io/gpu": "2", "pods": "1"})
        );
        pod["status"] = json!({"containerStatuses": [sized("main", json!({"cpu": "2"}), Value::Null)]});
        assert_eq!(charge(&pod)["cpu"], "2100m");
        pod["spec"]["resources"] = json!({"requests": {"cpu": "5"}, "limits": {"cpu": "0"}});
        assert_eq!([&charge(&pod)["cpu"], &charge(&pod)["limits.cpu"]], ["5100m", "3100m"]);
        pod["status"]["phase"] = "Failed".into();
        assert_eq!(charge(&pod), json!({}));
    }

    #[test]
    fn an_amount_too_large_to_read_is_over_the_cap() {
        let (cap, none): (Cap, _) = ("storage=1Ei".parse().unwrap(), Resources::default());
        let claim = json!({"spec": {"resources": {"requests": {"storage": "1e99"}}}});
        let charge = cap.charge(Kind::Claim, &claim);
        assert!(cap.objection([&none, &charge, &charge, &none]).is_some());
    }

    #[test]
    fn a_capped_limit_must_be_set_by_each_container_or_by_the_pod() {
        let cap: Cap = "cpu=1,limits.memory=1Gi".parse().unwrap();
        let open = |own: &str, init: Value| {
            let limited = |memory: Value| sized("", Value::Null, json!({"memory": memory}));
            let spec = json!({"resources": {"limits": {"memory": own}}, "initContainers": [limited(init)], "containers": [limited("1".into())]});
            cap.left_open(&json!({"spec": spec}))
        };
        assert_eq!([open("0", "1".into()), open("1", Value::Null)], [None; 2]);
        assert_eq!([open("0", "0".into()), open("0", Value::Null)], [Some("limits.memory"); 2]);
    }
}
