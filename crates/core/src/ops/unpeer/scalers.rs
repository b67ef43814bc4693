//! What would scale a home workload up again after a handover.

use serde_json::Value;

use super::scene::Scene;
use super::workloads::Workload;
use crate::api::{Json, Kind, Meta, annotation, controller, marks};
use crate::ops::plan::Go;

/// Marks of tools whose state cannot be read here, by their keys' beginnings.
const TOOLS: [(&str, &str); 5] = [
    ("argocd.argoproj.io/instance", "Argo CD"),
    ("argocd.argoproj.io/tracking-id", "Argo CD"),
    ("configmanagement.gke.io/managed", "Config Sync"),
    ("kapp.k14s.io/app", "kapp"),
    ("objectset.rio.cattle.io/", "Fleet"),
];
const FLUX: [(&str, Kind, &str); 2] = [
    ("kustomize.toolkit.fluxcd.io", Kind::FluxKustomization, "reconcile"),
    ("helm.toolkit.fluxcd.io", Kind::FluxRelease, "driftDetection"),
];

/// What would do it, and how to pause that.
pub fn of(scene: &Scene, workload: &Workload) -> Go<Option<String>> {
    let (object, key, kind) = (workload.object, &workload.meta.key, workload.kind.name());
    for scaler in scene.at_home(Kind::Autoscaler, &key.namespace)? {
        let (spec, target) = (&scaler["spec"], &scaler["spec"]["scaleTargetRef"]);
        if target["kind"] == kind
            && target["name"] == *key.name
            && spec["behavior"]["scaleUp"]["selectPolicy"] != "Disabled"
        {
            let name = Meta::read(scaler).key;
            return Ok(Some(format!(
                "the autoscaler {name}; delete it, or set its spec.behavior.scaleUp.selectPolicy to Disabled"
            )));
        }
    }
    let on_word = format!(
        "pause it, then run `kubectl annotate -n {} {} {} {}=true`",
        key.namespace,
        kind.to_lowercase(),
        key.name,
        marks::PAUSED
    );
    let is_paused = annotation(object, marks::PAUSED).eq_ignore_ascii_case("true");
    let labels = &object["metadata"]["labels"];
    for (group, source, switch) in FLUX {
        let [namespace, name] = ["namespace", "name"].map(|part| labels[format!("{group}/{part}")].text());
        let switch = format!("{group}/{switch}");
        if name.is_empty() || labels[&switch] == "disabled" || annotation(object, &switch) == "disabled" {
            continue;
        }
        let is_it =
            |one: &&Value| one["metadata"]["name"] == name && one["metadata"]["namespace"] == namespace;
        match scene.at_home(source, "")?.iter().find(is_it) {
            Some(found) if found["spec"]["suspend"] != true => {
                return Ok(Some(format!("Flux's {} {namespace}/{name}; suspend it", source.name())));
            }
            None if !is_paused => return Ok(Some(format!("Flux; {on_word}"))),
            _ => {}
        }
    }
    let is_it =
        |one: &Value| one["kind"] == kind && one["name"] == *key.name && one["namespace"] == *key.namespace;
    let applications = scene.at_home(Kind::ArgoApplication, "")?.iter();
    let applications: Vec<&Value> =
        applications.filter(|one| one["status"]["resources"].items().iter().any(is_it)).collect();
    for application in &applications {
        let automated = &application["spec"]["syncPolicy"]["automated"];
        if !automated.is_null()
            && automated["enabled"] != false
            && annotation(application, "argocd.argoproj.io/skip-reconcile") != "true"
        {
            let key = Meta::read(application).key;
            return Ok(Some(format!("Argo CD's Application {key}; turn its automated sync off")));
        }
    }
    let keys = || ["labels", "annotations"].into_iter().flat_map(|map| object["metadata"][map].entries());
    let mut tools = TOOLS.iter().filter(|(_, tool)| *tool != "Argo CD" || applications.is_empty());
    let tool = tools.find(|(prefix, _)| keys().any(|(key, _)| key.starts_with(prefix)));
    // A CronJob leaves its Jobs as they are.
    let owner = controller(object).map(|owner| owner["kind"].text()).filter(|kind| *kind != "CronJob");
    let owner = owner.map(|kind| format!("the controller of its {kind}"));
    let other = tool.map(|(_, tool)| (*tool).to_owned()).or(owner);
    Ok(other.filter(|_| !is_paused).map(|other| format!("{other}; {on_word}")))
}
