//! An outage of the agent, however long, costs no pod.

use std::time::Duration;

use anyhow::Result;
use holdfast_core::api::Json;
use holdfast_lab::{Action, ClusterSpec, Rule};
use serde_json::{Value, json};

use crate::kit::*;

const NODE_GRACE: Duration = Duration::from_secs(12);
const EVICTION_DELAY: Duration = Duration::from_secs(3);
const LIST_DELAY: Duration = Duration::from_secs(6);

#[tokio::test(flavor = "multi_thread")]
async fn dangling_sweep() -> Result<()> {
    let home = ClusterSpec::new("home").sim_nodes(2).impatient(NODE_GRACE, EVICTION_DELAY);
    let pair = Pair::with(home, ClusterSpec::new("remote").sim_nodes(1)).await?;
    let agent = serve(&pair, &[]).await?;
    let shop = Space::new(&pair, "shop").await?;
    shop.create("deployments", &replicated("web", 3)).await?;
    shop.create("pods", &once("once")).await?;
    let pods = shop.ready_pods(4).await?;
    let twins = pair.remote.api().list("/api/v1/pods").await?;

    // A pod on an ordinary node that dies at the same time shows that Kubernetes does evict.
    let (control, ordinary) = (Space::new(&pair, "control").await?, &pair.home.sim_nodes()[1]);
    let exposed = pod_with("exposed", json!({"nodeName": ordinary.name(), "nodeSelector": null}));
    pair.run("control", &exposed).await?;
    agent.kill();
    ordinary.kill();
    let evicts =
        |taint: &Value| taint["key"] == "node.kubernetes.io/unreachable" && taint["effect"] == "NoExecute";
    until(&pair.home, NODE_PATH, |node| node["spec"]["taints"].items().iter().any(evicts)).await?;
    control.until("pods/exposed", is_terminating).await?;
    for pod in &pods {
        until(&pair.home, &path_of(pod), |pod| !is_ready(pod)).await?;
    }
    untouched(&pair.home, &pods, 2 * EVICTION_DELAY).await?;

    // For longer than the quarantine, the new agent sees every twin and no home pod.
    let proxy = pair.home.http_proxy(&agent_user())?;
    let delayed = proxy.add(Rule::new(Action::Delay(LIST_DELAY)).lists("pods").times(1));
    let (home, remote) = (pair.home.kubeconfig_for(&agent_user(), &proxy)?, agent_kubeconfig(&pair.remote)?);
    let _agent = pair.agent_with(&home, &remote, pair.port, &["--orphan-quarantine", "1s"])?;
    until(&pair.home, NODE_PATH, is_ready).await?;
    shop.ready_pods(4).await?;
    assert_eq!(delayed.hits(), 1);
    tokio::try_join!(untouched(&pair.home, &pods, A_WHILE), untouched(&pair.remote, &twins, A_WHILE))?;
    assert_eq!([shop.runs().len(), pair.remote.ledger().running().len()], [4, 4]);
    Ok(())
}
