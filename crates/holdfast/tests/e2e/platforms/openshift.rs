//! OpenShift's ranges of IDs, and as much of its security context constraints as bears on them.

use anyhow::Result;
use holdfast_core::api::Json;
use holdfast_lab::Cluster;
use serde_json::{Value, json};

use crate::kit::*;

const RANGE: &str = "openshift.io/sa.scc.uid-range";

fn first_id(cluster: u64) -> u64 {
    1_000_000_000 + cluster * 100_000
}

/// Whether the pod's service account may use a constraint.
fn may_use(constraint: &str) -> String {
    format!(
        "authorizer.serviceAccount(request.namespace, object.spec.serviceAccountName).group('security.openshift.io')\
         .resource('securitycontextconstraints').namespace(request.namespace).name('{constraint}').check('use').allowed()"
    )
}

/// Gives each new namespace a range, and each pod there the first ID of it. Any other ID is refused.
pub async fn pose(cluster: &Cluster, number: u64) -> Result<()> {
    define_in(cluster, "security.openshift.io", "SecurityContextConstraint").await?;
    let (first, privileged) = (first_id(number), may_use("privileged"));
    let range = format!(
        "(has(object.metadata.annotations) ? [] : [JSONPatch{{op: 'add', path: '/metadata/annotations', value: {{}}}}]) + \
         [JSONPatch{{op: 'add', path: '/metadata/annotations/' + jsonpatch.escapeKey('{RANGE}'), value: '{first}/10000'}}, \
         JSONPatch{{op: 'add', path: '/metadata/annotations/openshift.io~1sa.scc.mcs', value: 's0:c{number},c0'}}]"
    );
    add_mutation(cluster, "ranges", ("namespaces", "CREATE"), "true", &range).await?;
    let is_bound = format!("request.namespace != 'kube-system' && !{privileged}");
    let assign = format!(
        "['runAsUser', 'fsGroup'].filter(field, !(field in dyn(object.spec.securityContext))).map(field, \
         JSONPatch{{op: 'add', path: '/spec/securityContext/' + field, value: {first}}}) + \
         (has(object.spec.securityContext.seLinuxOptions) ? [] : \
         [JSONPatch{{op: 'add', path: '/spec/securityContext/seLinuxOptions', value: {{'level': 's0:c{number},c0'}}}}])"
    );
    add_mutation(cluster, "ids", ("pods", "CREATE"), &is_bound, &assign).await?;

    let contexts = "(object.spec.containers.map(it, dyn(it.?securityContext.orValue({}))) + [dyn(object.spec.securityContext)])";
    let checks = [
        format!(
            "{contexts}.all(it, ['runAsUser', 'fsGroup'].all(field, !(field in it) || it[field] == {first}))"
        ),
        format!("{contexts}.all(it, it.?capabilities.?add.orValue([]).all(it, it == 'NET_BIND_SERVICE'))"),
        format!("object.spec.securityContext.?seLinuxOptions.?level.orValue('') == 's0:c{number},c0'"),
        format!("!object.spec.?hostNetwork.orValue(false) || {}", may_use("hostnetwork-v2")),
    ];
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]}, "matchConditions": [{"name": "bound", "expression": is_bound}],
        "validations": checks.map(|check| json!({"expression": check, "message": "no security context constraint admits it"})),
    });
    let binding = json!({"policyName": "constraints", "validationActions": ["Deny"]});
    for (kind, spec) in [("policies", policy), ("policybindings", binding)] {
        cluster
            .api()
            .create(&format!("{ADMISSION}/validatingadmission{kind}"), &object("constraints", spec))
            .await?;
    }
    let fixed = pod_with("fixed", json!({"securityContext": {"runAsUser": 65532}}));
    until_refuses(cluster, "default", &fixed, "no security context constraint").await?;
    let trial = json!({"metadata": {"name": "trial"}});
    until_true("ranges to be given", async || {
        Ok(annotation(&cluster.api().create("/api/v1/namespaces?dryRun=All", &trial).await?, RANGE)
            .is_string())
    })
    .await
}

/// What makes a pod run until it is stopped.
pub fn idle() -> Value {
    json!({"spec": plain("", 1)["spec"]["template"]["spec"]})
}

pub async fn assigns_its_own_ids(space: &Space<'_>) -> Result<Value> {
    let (pod, twin) = space.run(&merged(pod("web"), idle())).await?;
    assert_eq!(pod["spec"]["securityContext"]["runAsUser"], first_id(1));
    assert_eq!(space.sh("web", "id -u").await?, first_id(2).to_string());
    assert!(twin["metadata"]["annotations"].entries().all(|(key, _)| !key.contains("openshift")));
    Ok(pod)
}
