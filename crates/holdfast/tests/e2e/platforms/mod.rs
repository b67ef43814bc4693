//! One peering on clusters that pose as the managed platforms. Each stand-in does what its source or manual says.

mod agents;
mod azure;
mod one_namespace;
mod openshift;
mod usage;

use anyhow::Result;
use holdfast_lab::{ClusterSpec, DEFAULT_VERSION, can_run, real_nodes_possible};
use serde_json::json;

use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn the_node_passes_for_a_real_one_among_what_platforms_add() -> Result<()> {
    if !can_run(real_nodes_possible()) {
        return Ok(());
    }
    let cluster = |name| {
        ClusterSpec::new(name)
            .version(DEFAULT_VERSION)
            .real_nodes(1)
            .dns()
            .mutating_policies()
            .metrics_server()
    };
    let home =
        cluster("home").k3s_tunnel().apiserver_flag(format!("--version=v{DEFAULT_VERSION}+k3s1-eks-0a1b2c3"));
    let desk = Desk::with(usage::eager(home), cluster("remote")).await?;
    let Pair { home, remote, .. } = &desk.pair;
    tokio::try_join!(openshift::pose(home, 1), openshift::pose(remote, 2))?;
    tokio::try_join!(azure::inject(home), azure::inject(remote))?;
    let few = "agent.replicas=1,network.relay.replicas=1";
    desk.peer(&format!("--image {OWN_IMAGE} --set {few},namespaces={{shop,load,narrow}}")).await?;

    let shop = Space::new(&desk.pair, "shop").await?;
    all([
        Box::pin(usage::drives_an_autoscaler(Space::new(&desk.pair, "load").await?)),
        Box::pin(async {
            let web = openshift::assigns_its_own_ids(&shop).await?;
            azure::injects_once(&shop).await?;
            agents::of_eks_keep_off(home).await?;
            agents::of_k3s_are_not_needed(&shop, &web).await?;
            azure::does_not_hold_up_an_upgrade(&desk).await?;
            reads_few_secrets(&desk, &shop).await
        }),
    ])
    .await?;
    one_namespace::is_enough(desk.with_helm_3().await?).await
}

async fn reads_few_secrets(desk: &Desk, shop: &Space<'_>) -> Result<()> {
    let home = &desk.pair.home;
    let agent = home.service_account(SYSTEM, RELEASE).await?;
    let agent = home.api_for(&agent, holdfast_lab::Route::Direct)?;
    for path in ["/api/v1/secrets".into(), path_in("default", "secrets"), shop.path("secrets")] {
        assert!(fails_with(agent.list(&path).await, "forbidden"), "{path}");
    }
    shop.furnish().await?;
    let (pod, _) = shop.run(&merged(mounting_pod("reader"), openshift::idle())).await?;
    assert_eq!(shop.sh(name(&pod), "cat /creds/key").await?, "open sesame");

    let granted = shop.list("rolebindings").await?.remove(0);
    let again = json!({"metadata": {"name": name(&granted)}, "roleRef": granted["roleRef"], "subjects": granted["subjects"]});
    let for_another = merged(again.clone(), json!({"subjects": [{"name": "default"}]}));
    for (namespace, binding, words) in [
        ("default", &again, "namespaces that may offload"),
        ("kube-system", &again, "namespaces that may offload"),
        ("load", &for_another, "only to itself"),
    ] {
        let outcome = agent.create(&path_in(namespace, "rolebindings"), binding).await;
        assert!(fails_with(outcome, words), "{namespace}");
    }
    Ok(())
}
