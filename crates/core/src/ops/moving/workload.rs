//! What the copy pods take from the workload's pod: its user and no more privilege, and its needs of a node.

use serde_json::{Value, json};

use crate::api::{Json, Resources, marks};
use crate::spec::{CONTAINER_LISTS, REQUIRED};

const INHERITED: [&str; 4] = ["imagePullSecrets", "securityContext", "serviceAccountName", "hostUsers"];
const FOR_FILES: [&str; 4] = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID"];

/// The security context of the mightiest container that mounts a claim.
fn user(pod: &Value, run_as: Option<(u32, Option<u32>)>) -> Value {
    let spec = &pod["spec"];
    // A StatefulSet's template lacks the volumes of its claims.
    let is_claim = |mount: &Value| {
        let volume = spec["volumes"].item("name", mount["name"].text());
        volume.is_null() || !volume["persistentVolumeClaim"].is_null()
    };
    let all = CONTAINER_LISTS.into_iter().flat_map(|list| spec[list].items());
    let effective = |container: &Value| {
        let statuses = ["containerStatuses", "initContainerStatuses"]
            .map(|list| pod["status"][list].item("name", container["name"].text()));
        let shown = |field: &str| statuses.iter().find_map(|status| status["user"]["linux"].get(field));
        let mut context = container["securityContext"].only(|field| {
            field.starts_with("runAs")
                || ["capabilities", "seLinuxOptions", "seccompProfile"].contains(&field)
        });
        for (field, reported) in [("runAsUser", "uid"), ("runAsGroup", "gid"), ("runAsNonRoot", "")] {
            context.set(
                field,
                context.get(field).or(spec["securityContext"].get(field)).or(shown(reported)).cloned(),
            );
        }
        if context["runAsUser"].is_null() && context["runAsNonRoot"] != true {
            context.set("runAsUser", 0);
        }
        context
    };
    let contexts =
        all.filter(|container| container["volumeMounts"].items().iter().any(is_claim)).map(effective);
    let mut context =
        contexts.min_by_key(|context| context["runAsUser"] != 0).unwrap_or_else(|| effective(&Value::Null));
    if let Some((user, group)) = run_as {
        context.set("runAsUser", user);
        context.set("runAsGroup", group);
        context.set("runAsNonRoot", user != 0);
    }
    if let Some(capabilities) = context.get_mut("capabilities") {
        capabilities.retain("add", |name| FOR_FILES.contains(&name.text()));
    }
    if run_as.is_some_and(|(user, _)| user == 0) {
        context.remove("capabilities");
    }
    context.set("allowPrivilegeEscalation", false);
    context.set("readOnlyRootFilesystem", true);
    context
}

/// Whoever can write a ConfigMap can write a record, and the pods are made in an admin's name.
pub fn vetted(like: &Value) -> Value {
    let mut vetted = like.only(|field| {
        INHERITED.contains(&field) || ["affinity", "nodeSelector", "tolerations", "volumes"].contains(&field)
    });
    vetted.retain("volumes", |volume| !volume["name"].text().starts_with("holdfast-"));
    let container = json!({"securityContext": user(&json!({"spec": {"containers": [{"volumeMounts": [{}], "securityContext": like["containers"][0]["securityContext"]}]}}), None), "resources": like["containers"][0]["resources"]});
    vetted.set("containers", json!([container]));
    vetted
}

/// `pod` is one of the workload's, or else holds its template. A pod has been steered and a `template` has not.
pub fn like(pod: &Value, template: Option<&Value>, run_as: Option<(u32, Option<u32>)>) -> Value {
    let spec = &pod["spec"];
    let mut like = spec.only(|field| INHERITED.contains(&field));
    like.slot("securityContext").remove("sysctls");
    let wishes = template.unwrap_or(spec);
    for field in ["nodeSelector", "tolerations"] {
        like.set(field, wishes[field].clone());
    }
    let mut terms = wishes["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"].clone();
    if template.is_none() {
        like.slot("nodeSelector").remove(marks::NODE);
        like.retain("tolerations", |it| it["key"] != marks::NODE);
        let own = terms.as_array_mut().into_iter().flatten();
        own.for_each(|term| term.retain("matchExpressions", |rule| rule["key"] != marks::NODE));
    }
    // A term that was all steering allows any node.
    let is_free =
        |term: &Value| term["matchExpressions"].items().is_empty() && term["matchFields"].items().is_empty();
    if !terms.items().is_empty() && !terms.items().iter().any(is_free) {
        like.set("affinity", json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}));
    }
    // They are never mounted. A place that could not give them to the workload refuses the copy.
    let is_bound_to_place = |volume: &&Value| !volume["hostPath"].is_null() || !volume["ephemeral"].is_null();
    like.append("volumes", spec["volumes"].items().iter().filter(is_bound_to_place).cloned());
    let has_cpu_limit =
        spec["containers"].items().iter().all(|it| !it["resources"]["limits"]["cpu"].is_null())
            && !spec["containers"].is_null();
    let resources = json!({"requests": Resources::requested_by(spec).only(|name| name != "pods").json(), "limits": {"cpu": has_cpu_limit.then_some("1")}});
    like.set("containers", json!([{"securityContext": user(pod, run_as), "resources": resources}]));
    like
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_copy_runs_as_the_mightiest_user_that_has_the_data_and_with_no_more_privilege() {
        let container = |name, volume, context| json!({"name": name, "volumeMounts": [{"name": volume}], "securityContext": context});
        let pod = |volume| {
            let mighty =
                json!({"runAsUser": 0, "privileged": true, "capabilities": {"add": ["CHOWN", "SYS_ADMIN"]}});
            json!({"spec": {
                "securityContext": {"runAsUser": 999},
                "volumes": [{"name": "data", "persistentVolumeClaim": {}}, {"name": "other", "emptyDir": {}}],
                "initContainers": [container("init", volume, mighty)], "containers": [container("main", "data", Value::Null)],
            }})
        };
        assert_eq!(user(&pod("other"), None)["runAsUser"], 999);
        let root = user(&pod("data"), None);
        assert_eq!(
            [&root["runAsUser"], &root["privileged"], &root["capabilities"]["add"]],
            [&json!(0), &Value::Null, &json!(["CHOWN"])]
        );
        assert_eq!(user(&pod("data"), Some((5, Some(6))))["runAsGroup"], 6);
    }
}
