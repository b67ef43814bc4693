//! Restoring a tenant's etcd. The command sends the snapshot between the two plans here.

use serde_json::{Value, json};

use super::life::Tenant;
use crate::api::{Json, Kind, Request, Side, Timestamp, marks, merge_diff};
use crate::naming::installed::COMPONENT;
use crate::naming::tenants::{CLONING, DATA, FETCHER, LINEAGE, RECEIVED, RESTORED, RESTORER, RESTORING};
use crate::ops::checkup::health::trouble;
use crate::ops::plan::{Go, Seen, merge, require, wait, write};
use crate::spec::{containers, has_run};

/// What a step takes from the container of the control plane that has its program.
const LIKE: [&str; 5] =
    ["image", "imagePullPolicy", "securityContext", "resources", "terminationMessagePolicy"];

/// Takes the file, has etcd's own tool rebuild the data beside the live one, and only then swaps the two.
fn restoring_pod(tenant: &Tenant, set: &Value, now: Timestamp) -> Value {
    let mut spec = set["spec"]["template"]["spec"].clone();
    let containers = spec.remove("initContainers");
    let step = |name: &str, like: &str, field: &str, words: &[&str]| {
        let mut step =
            json!({"name": name, field: words, "volumeMounts": [{"name": "data", "mountPath": DATA}]});
        for field in LIKE {
            step.set(field, containers.item("name", like)[field].clone());
        }
        step
    };
    let (received, restored) = (format!("{DATA}/{RECEIVED}"), format!("--data-dir={DATA}/{RESTORED}"));
    let receive =
        step("receive", "certify", "args", &["tenant", "inside", "receive", &format!("--now={}", now.0)]);
    let rebuild =
        step("rebuild", "etcd", "command", &["etcdutl", "snapshot", "restore", &received, &restored]);
    spec.set("initContainers", vec![receive, rebuild]);
    spec.set("containers", vec![step("swap", "certify", "args", &["tenant", "inside", "swap"])]);
    spec.set("volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": format!("data-{}", tenant.key("-0").name)}}]));
    spec.set("restartPolicy", "Never");
    json!({"metadata": {"labels": {marks::TENANT: tenant.name, COMPONENT: RESTORER}}, "spec": spec})
}

impl Tenant {
    /// Ends once a restoring pod waits for the snapshot. That of an earlier run must be gone first.
    pub fn prepare_restore(&self, seen: &Seen, now: Timestamp, is_clone: bool) -> Go {
        self.await_stop(seen)?;
        // The other members must not go on from their own data, nor drop it before the first has the snapshot's.
        let secret = self.secret(seen)?;
        let (held, mut marks) =
            (&secret["metadata"]["annotations"], secret["metadata"]["annotations"].clone());
        marks.set(RESTORING, (!held[LINEAGE].is_null()).then_some("true"));
        marks.set(CLONING, is_clone.then_some("true"));
        let patch = merge_diff(held, &marks).filter(|_| !secret.is_null());
        write(
            "",
            patch.map(|patch| {
                merge(Side::Remote, Kind::Secret, secret, json!({"metadata": {"annotations": patch}}))
            }),
        )?;
        let pod = restoring_pod(self, self.control_plane(seen)?, now);
        let (key, found) = (self.key("-restore"), self.get(seen, Kind::Pod, "-restore")?);
        let create = Request::create(Side::Remote, Kind::Pod, &key, pod.clone());
        write("starting the restoring pod", found.is_null().then_some(create))?;
        // The snapshot holds every Secret. The arguments hold the time at which this run began.
        let signs = |pod: &Value| {
            let labels = &pod["metadata"]["labels"];
            let receiver = pod["spec"]["initContainers"].item("name", "receive");
            json!([labels[marks::TENANT], labels[COMPONENT], labels[marks::NODE], receiver["args"]])
        };
        require(signs(found) == signs(&pod), || {
            format!("pod {key} is not this command's; let the other restore end, or delete that pod")
        })?;
        self.reach(seen, "-restore", "the restoring pod", |status| {
            has_run(&status["initContainerStatuses"][0]["state"])
        })
    }

    pub fn finish_restore(&self, seen: &Seen) -> Go {
        self.reach(seen, "-restore", "etcd's data to be rebuilt", |status| status["phase"] == "Succeeded")
    }

    /// Ends once a pod offers this file of a claim, or else the names of its files.
    pub fn prepare_fetch(&self, seen: &Seen, claim: &str, file: &str) -> Go {
        let key = self.key("").sibling(claim);
        require(!seen.get(Side::Remote, Kind::Claim, &key)?.is_null(), || {
            format!("the host has no claim {key}")
        })?;
        let mut spec = self.control_plane(seen)?["spec"]["template"]["spec"].clone();
        let mount = json!({"name": "data", "mountPath": DATA, "readOnly": true});
        let mut offer =
            spec.remove("initContainers").item("name", "certify").only(|field| LIKE.contains(&field));
        offer.set("name", "offer");
        // A kubelet would expand what looks like a variable.
        offer.set("args", json!(["tenant", "inside", "offer", "--", file.replace('$', "$$")]));
        offer.set("volumeMounts", vec![mount]);
        spec.set("containers", vec![offer]);
        spec.set(
            "volumes",
            json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim, "readOnly": true}}]),
        );
        spec.set("restartPolicy", "Never");
        spec.remove("affinity");
        let pod =
            json!({"metadata": {"labels": {marks::TENANT: self.name, COMPONENT: FETCHER}}, "spec": spec});
        let create = Request::create(Side::Remote, Kind::Pod, &self.key("-fetch"), pod);
        write("reading the claim", self.get(seen, Kind::Pod, "-fetch")?.is_null().then_some(create))?;
        self.reach(seen, "-fetch", "the pod that reads the claim", |status| status["phase"] == "Running")
    }

    fn reach(&self, seen: &Seen, ending: &str, what: &str, has_come: fn(&Value) -> bool) -> Go {
        let pod = self.get(seen, Kind::Pod, ending)?;
        let status = &pod["status"];
        require(!pod.is_null() && status["phase"] != "Failed", || {
            let ends = containers(status)
                .filter_map(|it| it["state"]["terminated"]["message"].text().lines().last());
            ends.last().unwrap_or("its pod has failed, or is gone").into()
        })?;
        let why = trouble(pod).map_or(String::new(), |why| format!(": {why}"));
        wait((!has_come(status)).then(|| format!("{what}{why}")))
    }
}
