//! How the pod network comes to a peering that has pods, and how it leaves. What it carries is tested elsewhere.

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_core::model::Token;
use holdfast_core::naming::installed::POD_SECURITY;
use holdfast_core::network::Ipv4Net;
use holdfast_core::ops::peering::range;
use holdfast_lab::{Method, Route, User, eventually};
use serde_json::{Value, json};

use crate::kit::*;

pub const GATEWAYS_SECRET: &str = "/api/v1/namespaces/holdfast-system/secrets/holdfast-virtual-gateway";

/// A free address in the remote's Service range.
pub async fn dns_address(desk: &Desk) -> Result<String> {
    let first = desk.pair.remote.api().require(&path_in("default", "services/kubernetes")).await?;
    Ok(format!("{}53", first["spec"]["clusterIP"].text()))
}

/// Has the twin look a name up from now on. Like any resolver, it asks twice.
pub async fn keep_resolving(desk: &Desk, twin: &Value) -> Result<()> {
    let ask = "nslookup -type=a -timeout=2 web.shop.svc.cluster.local. 2>&1";
    let each =
        format!("if said=$({ask} || {ask}); then echo ok; else date +%T; echo $said; fi >>/tmp/lookups");
    sh_in(&desk.pair.remote, twin, &format!("(while sleep 0.3; do {each}; done) >/dev/null 2>&1 &"))
        .await
        .map(drop)
}

/// Waits for one more answer, and shows that none has been missing.
pub async fn has_resolved(desk: &Desk, twin: &Value) -> Result<()> {
    let script = "touch /tmp/lookups; mv /tmp/lookups /tmp/so-far; until [ -s /tmp/lookups ]; do sleep 0.1; done; cat /tmp/so-far /tmp/lookups";
    let lookups = sh_in(&desk.pair.remote, twin, script).await?;
    let failed: Vec<&str> = lookups.lines().filter(|line| *line != "ok").collect();
    ensure!(failed.is_empty(), "a twin was left with no name server: {failed:#?}");
    Ok(())
}

async fn remote_deployments(desk: &Desk) -> Result<Vec<String>> {
    let all =
        desk.pair.remote.api().list("/apis/apps/v1/deployments?labelSelector=holdfast.dev%2Fpeering").await?;
    Ok(all.iter().map(|one| name(one).into()).collect())
}

/// To a peering that has had only a forwarder, on a home that already uses the default range.
pub async fn arrives(desk: &Desk, shop: &Space<'_>) -> Result<()> {
    let (home, on) = (&desk.pair.home, "peer virtual --remote-kubeconfig $REMOTE --set network.enabled=true");
    assert!(shop.list("pods").await?.iter().all(|pod| pod["status"]["podIP"].is_null()));
    let ranges: Vec<Ipv4Net> = range::candidates(NODE).collect();
    let user = merged(service("user"), json!({"spec": {"externalIPs": [ranges[0].hosts().next()]}}));
    home.api().create(&path_in("default", "services"), &user).await?;
    desk.refuses(&format!("{on} --pod-range {}", ranges[0]), "of Service default/user").await?;
    let level = |level: Value| json!({"metadata": {"labels": {POD_SECURITY: level}}});
    home.api().patch(&namespace_path(SYSTEM), &level("baseline".into())).await?;
    desk.refuses(on, "--set network.enabled=false").await?;
    home.api().patch(&namespace_path(SYSTEM), &level(Value::Null)).await?;

    desk.run(on).await?;
    home.api().delete(&path_in("default", "services/user")).await?;
    assert_eq!(
        home.api().require(&namespace_path(SYSTEM)).await?["metadata"]["labels"][POD_SECURITY],
        "privileged"
    );
    assert_eq!(remote_deployments(desk).await?, ["keeper", "relay"]);
    let has_address = |pod: &Value| {
        pod["status"]["podIP"].text().parse().is_ok_and(|ip: std::net::Ipv4Addr| ranges[1].contains(&ip))
    };
    shop.until("pods", |all| all["items"].items().iter().all(has_address)).await?;
    ensure!(traces(desk).await?.contains(&ranges[1].to_string()), "home's node has no route for the range");
    Ok(())
}

/// The default range is free by now, and the Node must not move to it.
pub async fn has_kept_its_range(desk: &Desk) -> Result<()> {
    assert_eq!(range::of(&desk.pair.home.api().require(NODE_PATH).await?), range::candidates(NODE).nth(1));
    Ok(())
}

/// The lines of the routes, rules and devices of home's node that are a gateway's.
async fn traces(desk: &Desk) -> Result<String> {
    let mut command = desk.pair.home.real_nodes()[0].command("sh")?;
    command.args(["-ec", "ip route show table all; ip rule; ip link; nft list tables"]);
    let all = Said::by(command).await?.ok()?;
    let ours = all
        .lines()
        .filter(|line| ["198.18.", "198.19.", "holdfast", " hf"].iter().any(|word| line.contains(word)));
    Ok(ours.collect::<Vec<_>>().join("\n"))
}

pub async fn has_left_home(desk: &Desk) -> Result<()> {
    eventually(PATIENCE, "the gateway to leave nothing", || async {
        let (left, gateways) =
            (traces(desk).await?, desk.pair.home.api().list(&parts(SYSTEM, "gateway")).await?);
        ensure!(left.is_empty() && gateways.is_empty(), "{} pods, and {left}", gateways.len());
        Ok(())
    })
    .await
}

pub async fn has_left_only_a_name_server(desk: &Desk, twin: &Value) -> Result<()> {
    let remote = &desk.pair.remote;
    has_left_home(desk).await?;
    until_all_ready(remote, "/api/v1/pods?labelSelector=holdfast.dev%2Fresolver", 2).await?;
    let deployments = remote_deployments(desk).await?;
    assert!(deployments[0] == "dns" && !deployments.contains(&"relay".into()), "{deployments:?}");
    for (kind, label) in [("endpointslices", marks::RELAY), ("services", marks::STAND_IN)] {
        assert_eq!(remote.kubectl(&["get", kind, "-A", "-l", label, "-o", "name"]).await?, "");
    }
    has_resolved(desk, twin).await
}

/// Has the relays make a stand-in, and holds a connection through it that a gateway would drain for an hour.
pub async fn hold_a_connection(desk: &Desk, twin: &Value) -> Result<()> {
    let script =
        "(sleep 3600 | nc holdfast-virtual.holdfast-system.svc.cluster.local. 443) >/dev/null 2>&1 &";
    sh_in(&desk.pair.remote, twin, script).await?;
    until_any(&desk.pair.remote, "/api/v1/services?labelSelector=holdfast.dev%2Fstand-in", |_| true)
        .await
        .map(drop)
}

/// Runs `peer --rotate`.
pub async fn rotate(desk: &Desk) -> Result<()> {
    let Pair { home, remote, .. } = &desk.pair;
    let first = home.api().require(GATEWAYS_SECRET).await?;
    let own = Token::stored(&first).unwrap().account.namespace;
    let relays = async || remote.api().require(&path_in(&own, "secrets/relay")).await;
    let before = [first, relays().await?];
    desk.peer("--rotate").await?;
    let after = [home.api().require(GATEWAYS_SECRET).await?, relays().await?];
    for (side, other) in [(0, 1), (1, 0)] {
        assert!(held(&after[side], "key") != held(&before[side], "key"));
        assert_eq!(held(&after[side], "trusted"), held(&after[other], "certificate"));
    }
    let status = async |secret: &Value| {
        let api = remote.api_for(&User::token(&held(secret, "token")), Route::Direct)?;
        anyhow::Ok(api.raw(Method::GET, &pods(&own), None).await?.code)
    };
    let is_replaced =
        async || anyhow::Ok((status(&before[0]).await?, status(&after[0]).await?) == (401, 200));
    until_true("the gateways' first token to be void", is_replaced).await
}

/// With a stranger that bears a twin's labels in mind, no rule may admit more than it did.
pub async fn policy_is_handed_over(desk: &Desk, place: &str) -> Result<()> {
    let spec = desk.pair.remote.api().require(&path_in(place, "networkpolicies/web")).await?["spec"].take();
    let [rule] = spec["ingress"].items() else { panic!("the relays are still let in: {spec}") };
    assert_eq!(
        rule["from"][0]["namespaceSelector"]["matchExpressions"][0]["values"],
        json!([place]),
        "{spec}"
    );
    let ports = spec["egress"].items().iter().map(|rule| rule["ports"][0]["port"].clone());
    assert_eq!(ports.collect::<Value>(), json!([53, 5353]), "{spec}");
    Ok(())
}

pub fn policy() -> Value {
    let ingress = json!([{"from": [{"namespaceSelector": {}}]}]);
    let egress = json!([{"ports": [{"port": 53, "protocol": "UDP"}]}]);
    let spec = json!({"podSelector": {"matchLabels": {"app": "web"}}, "ingress": ingress, "egress": egress});
    object("web", spec)
}
