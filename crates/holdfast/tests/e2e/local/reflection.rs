//! Services, policies, budgets, Ingresses and listed kinds on the remote.

use anyhow::Result;
use holdfast_core::api::{Json, Resource, Side, marks};
use holdfast_core::ops::rbac::{PolicyRule, to_reflect};
use holdfast_lab::{Cluster, Method};
use serde_json::{Value, json};

use crate::kit::*;

async fn define_kinds(cluster: &Cluster, side: Side) -> Result<()> {
    for (group, kind) in [("example.com", "Widget"), ("gateway.networking.k8s.io", "HTTPRoute")] {
        define_in(cluster, group, kind).await?;
        let [group, version, resource, kind] =
            [group, "v1", &(kind.to_lowercase() + "s"), kind].map(String::from);
        let rule = to_reflect(Resource { group, version, resource, kind }.into_kind(), side);
        grant(cluster, &[rule, PolicyRule { subresource: "status", verbs: &["patch"], ..rule }]).await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn what_surrounds_a_pod_follows_it() -> Result<()> {
    let pair = Pair::start().await?;
    tokio::try_join!(define_kinds(&pair.home, Side::Home), define_kinds(&pair.remote, Side::Remote))?;
    let [home_pods, remote_pods] = pair.routes();
    let flags = [
        &home_pods,
        &remote_pods,
        "--allow-exposure",
        "--reflect=widgets.example.com,httproutes.gateway.networking.k8s.io",
        "--home-api-server=10.9.9.9:6443",
    ];
    let agent = serve(&pair, &flags).await?;
    tokio::try_join!(
        services(Space::new(&pair, "services").await?),
        exposure(Space::new(&pair, "exposure").await?),
        annotations(Space::new(&pair, "annotations").await?),
        same_address(Space::new(&pair, "address").await?),
        policies(Space::new(&pair, "policies").await?),
        budgets(Space::new(&pair, "budgets").await?),
        widgets(Space::new(&pair, "widgets").await?),
        routes(Space::new(&pair, "routes").await?),
    )?;
    // Under `single`, all pods share it.
    bridge(Space::new(&pair, "bridge").await?).await?;

    until_idle(&pair).await?;
    agent.kill();
    let (life, agent) = (Requests::from_now(&pair), start_agent(&pair, &flags)?);
    life.until_watching().await?;
    tokio::time::sleep(2 * A_WHILE).await;
    let [_, mut writes] = life.by_side()?;
    writes.retain(|entry| entry.is_write() && entry.resource != "selfsubjectaccessreviews");
    assert!(writes.is_empty(), "a restart wrote {writes:?}");

    agent.kill();
    let without: Vec<_> = flags.into_iter().filter(|flag| !flag.starts_with("--reflect")).collect();
    let _agent = start_agent(&pair, &without)?;
    let only_own = |list: &Value| list["items"].items().iter().map(name).eq(["own"]);
    until(&pair.remote, "/apis/example.com/v1/widgets", only_own).await?;
    until(&pair.home, NODE_PATH, |node| annotation(node, "holdfast.dev/reflected").is_null()).await.map(drop)
}

fn addresses(slices: &Value) -> Vec<&str> {
    let endpoints = slices["items"].items().iter().flat_map(|slice| slice["endpoints"].items());
    let mut addresses: Vec<&str> = endpoints.map(|endpoint| endpoint["addresses"][0].text()).collect();
    addresses.sort_unstable();
    addresses
}

async fn services(space: Space<'_>) -> Result<()> {
    let remote = &space.pair.remote;
    space.create("services", &service("web")).await?;
    let near = labelled(pod_with("near", json!({"nodeSelector": null, "tolerations": null})), "web");
    let near = space.pair.run(&space.name, &near).await?;
    let (_, twin) = space.run(&labelled(pod("far"), "web")).await?;
    let of = |service: &str| format!("endpointslices?labelSelector=kubernetes.io%2Fservice-name%3D{service}");
    let (path, slices) = (beside(&twin, "services/web"), beside(&twin, &of(&copy_name(&twin, "web"))));
    let copy = remote.api().require(&path).await?;
    let mut names = vec!["web.services.svc.cluster.local", "web.services.svc", "web.services"];
    names.extend(is_single().then_some("web"));
    let has_aliases = layout() != "same";
    assert_eq!(
        twin["spec"]["hostAliases"][1],
        json!(has_aliases.then(|| json!({"ip": copy["spec"]["clusterIP"], "hostnames": names})))
    );
    let bridge = until_there(remote, &beside(&twin, "endpointslices/holdfast-home-api")).await?;
    assert_eq!(
        (&bridge["endpoints"][0]["addresses"][0], &bridge["ports"][0]["port"]),
        (&json!("10.9.9.9"), &json!(6443))
    );

    // A pod of the remote's own with the same labels is not one of them.
    let own = labelled(pod_with("own", json!({"nodeSelector": null})), "web");
    remote.api().create(&beside(&twin, "pods"), &own).await?;
    until(remote, &beside(&twin, "pods/own"), is_ready).await?;
    let both = [near["status"]["podIP"].text(), twin["status"]["podIP"].text()];
    until(remote, &slices, |slices| addresses(slices) == both).await?;
    space.until(&of("web"), |slices| addresses(slices) == both).await?;
    space.delete("pods/near").await?;
    until(remote, &slices, |slices| addresses(slices) == both[1..]).await?;

    let port = |port: u16| json!({"spec": {"ports": [{"name": "http", "port": port}]}});
    space.patch("services/web", port(81)).await?;
    until(remote, &path, |copy| copy["spec"]["ports"][0]["port"] == 81).await?;
    remote.api().patch(&path, &port(99)).await?;
    let mended = until(remote, &path, |copy| copy["spec"]["ports"][0]["port"] == 81).await?;
    assert_eq!((uid(&mended), &mended["spec"]["clusterIP"]), (uid(&copy), &copy["spec"]["clusterIP"]));

    space.delete("services/web").await?;
    space.create("services", &merged(service("web"), json!({"spec": {"clusterIP": "None"}}))).await?;
    until(remote, &path, |copy| copy["spec"]["clusterIP"] == "None").await?;
    if has_aliases {
        space.told(&space.get("pods/far").await?, "StaleAlias", "web.services").await?;
    }
    let misspelt = space.annotate("services/web", marks::REFLECT, "no").await?;
    space.told(&misspelt, "InvalidAnnotation", marks::REFLECT).await?;
    space.annotate("services/web", marks::REFLECT, "false").await?;
    until_gone(remote, &path).await?;

    let own =
        remote.api().create(&beside(&twin, "services"), &named_as_copy(&twin, service("taken"))).await?;
    let taken = space.create("services", &service("taken")).await?;
    space.told(&taken, "NotReflected", "the remote has its own Service").await?;
    space.run(&pod("unhindered")).await?;
    space.delete("services/taken").await?;
    assert_eq!(remote.api().require(&beside(&twin, "services/taken")).await?, own);

    Ok(())
}

/// Without the way home, a pod's token would go to the remote's API server.
async fn bridge(space: Space<'_>) -> Result<()> {
    let (remote, (_, twin)) = (&space.pair.remote, space.run(&pod("first")).await?);
    let bridge = beside(&twin, "services/holdfast-home-api");
    remote.api().patch(&bridge, &json!({"metadata": {"labels": null}})).await?;
    let namespace = namespace_path(if is_single() { "default" } else { &space.name });
    let namespace = space.pair.home.api().require(&namespace).await?;
    let query = format!(
        "/api/v1/events?fieldSelector=reason%3DNotReflected,involvedObject.uid%3D{}",
        uid(&namespace)
    );
    until_any(&space.pair.home, &query, |_| true).await?;
    space.refused(&pod("stranded"), "AwaitingDependency", "leads to home's API server").await?;
    remote.api().delete(&bridge).await?;
    space.until("pods/stranded", is_ready).await.map(drop)
}

async fn exposure(space: Space<'_>) -> Result<()> {
    let remote = &space.pair.remote;
    let public =
        merged(service("web"), json!({"spec": {"type": "LoadBalancer", "externalIPs": ["192.0.2.1"]}}));
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let ingress = json!({"metadata": {"name": "web"}, "spec": {"defaultBackend": backend, "tls": [{"secretName": "site"}]}});
    space.hold("secrets", "site", "certificate").await?;
    space.create("ingresses", &ingress).await?;
    let original = space.create("services", &public).await?;
    let (_, twin) = space.run(&pod_with("web", json!({"automountServiceAccountToken": false}))).await?;
    let copy = remote.api().require(&beside(&twin, "services/web")).await?;
    assert_eq!((copy["spec"]["type"].text(), &copy["spec"]["externalIPs"]), ("ClusterIP", &Value::Null));
    space.told(&original, "ReflectedInPart", marks::EXPOSE).await?;
    assert_eq!(remote.api().get(&beside(&twin, "ingresses/web")).await?, None);

    let expose = async |on: &str| {
        space.annotate("services/web", marks::EXPOSE, on).await?;
        space.annotate("ingresses/web", marks::EXPOSE, on).await
    };
    expose("true").await?;
    until(remote, &beside(&twin, "services/web"), |copy| copy["spec"]["type"] == "LoadBalancer").await?;
    let backend = merged(backend, json!({"service": {"name": *copy_name(&twin, "web")}}));
    until(remote, &beside(&twin, "ingresses/web"), |copy| copy["spec"]["defaultBackend"] == backend).await?;
    until_copies(space.pair, &twin, &["site"]).await?;
    space.patch("secrets/site", holding("secrets", "site", "renewed")).await?;
    until(remote, &beside(&twin, "secrets/site"), |copy| held(copy, "key") == "renewed").await?;
    let balancer = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}});
    remote.api().patch(&beside(&twin, "services/web/status"), &balancer).await?;
    space.told(&original, "Exposed", "192.0.2.7").await?;

    space.annotate("secrets/site", marks::REFLECT, "false").await?;
    until_copies(space.pair, &twin, &[]).await?;
    space.annotate("secrets/site", marks::REFLECT, "true").await?;
    until_copies(space.pair, &twin, &["site"]).await?;

    expose("false").await?;
    until(remote, &beside(&twin, "services/web"), |copy| copy["spec"]["type"] == "ClusterIP").await?;
    until_gone(remote, &beside(&twin, "ingresses/web")).await?;
    until_copies(space.pair, &twin, &[]).await
}

/// The remote's controllers take orders from annotations, so only what is exposed brings any along.
async fn annotations(space: Space<'_>) -> Result<()> {
    const ORDER: &str = "example.com/publish";
    const ROUTING: &str = "service.kubernetes.io/topology-mode";
    const RECORD: &str = "external-dns.alpha.kubernetes.io/hostname";
    let ordering = |object| annotated(object, ORDER, "shop.example.com");
    space.create("services", &annotated(ordering(service("web")), ROUTING, "Auto")).await?;
    space.create("networkpolicies", &ordering(json!({"metadata": {"name": "web"}, "spec": {}}))).await?;
    let (_, twin) = space.run(&annotated(pod("web"), RECORD, "shop.example.com")).await?;
    let (remote, path) = (&space.pair.remote, beside(&twin, "services/web"));
    let has = |copy: &Value, key: &str| !copy["metadata"]["annotations"][key].is_null();
    let copy = remote.api().require(&path).await?;
    let policy = remote.api().require(&beside(&twin, "networkpolicies/web")).await?;
    assert_eq!(
        [has(&copy, ROUTING), has(&copy, ORDER), has(&policy, ORDER), has(&twin, RECORD)],
        [true, false, false, false]
    );
    for exposed in [true, false] {
        space.annotate("services/web", marks::EXPOSE, &exposed.to_string()).await?;
        until(remote, &path, |copy| has(copy, ORDER) == exposed).await?;
    }
    Ok(())
}

/// A twin's host aliases cannot change, so a Service that is made again must answer where they lead.
async fn same_address(space: Space<'_>) -> Result<()> {
    if layout() == "same" {
        return Ok(());
    }
    space.create("services", &service("web")).await?;
    let (remote, (_, twin)) = (&space.pair.remote, space.run(&pod("web")).await?);
    let path = beside(&twin, "services/web");
    space.delete("services/web").await?;
    until_gone(remote, &path).await?;
    space.create("services", &service("web")).await?;
    assert_eq!(until_there(remote, &path).await?["spec"]["clusterIP"], twin["spec"]["hostAliases"][1]["ip"]);
    Ok(())
}

async fn policies(space: Space<'_>) -> Result<()> {
    let (home, remote) = (space.pair.home.api(), &space.pair.remote);
    let from =
        json!([{"namespaceSelector": {"matchLabels": {"team": "a"}}}, {"ipBlock": {"cidr": "10.0.0.0/8"}}]);
    let policy =
        |name| json!({"metadata": {"name": name}, "spec": {"podSelector": {}, "ingress": [{"from": from}]}});
    space.create("networkpolicies", &policy("fence")).await?;
    let (_, twin) = space.run(&pod("web")).await?;
    let path = beside(&twin, "networkpolicies/fence");
    let copy = remote.api().require(&path).await?;
    assert_eq!(copy["spec"]["podSelector"]["matchLabels"][marks::NODE], NODE);
    let (selector, place) = match twin["metadata"]["labels"][marks::SCOPE].as_str() {
        Some(scope) => ("podSelector", scope),
        None => ("namespaceSelector", namespace_of(&twin)),
    };
    let chosen =
        |copy: &Value| copy["spec"]["ingress"][0]["from"][0][selector]["matchExpressions"][0].clone();
    assert_eq!(
        (&chosen(&copy)["operator"], &copy["spec"]["ingress"][0]["from"][1]),
        (&json!("DoesNotExist"), &from[1])
    );
    home.patch(&namespace_path(&space.name), &json!({"metadata": {"labels": {"team": "a"}}})).await?;
    // Under `same`, twins may be left in the suffixed namespace too.
    let places = until(remote, &path, |copy| chosen(copy)["values"][0] == place).await?;
    assert!(chosen(&places)["values"].items().iter().all(|one| one.text().starts_with("policies")));

    let fenced = remote.api().require(&path).await?["spec"].take();
    remote.api().patch(&path, &json!({"spec": {"egress": [{}]}})).await?;
    until(remote, &path, |copy| copy["spec"] == fenced).await?;

    // This label must not reach the remote under its own name, and must still select.
    let labels = json!({"kapp.k14s.io/app": "1"});
    let by_label = json!({"metadata": {"name": "kapp"}, "spec": {"podSelector": {"matchLabels": labels}}});
    space.create("networkpolicies", &by_label).await?;
    let (_, tracked) = space.run(&merged(pod("tracked"), json!({"metadata": {"labels": labels}}))).await?;
    let selector =
        until_there(remote, &beside(&twin, "networkpolicies/kapp")).await?["spec"]["podSelector"].take();
    let selects = |twin: &Value| {
        selector["matchLabels"].entries().all(|(key, value)| twin["metadata"]["labels"][key] == *value)
    };
    assert!(selects(&tracked) && !selects(&twin) && !tracked.to_string().contains("kapp"), "{selector}");

    // No twin starts without its policies.
    remote.api().create(&beside(&twin, "networkpolicies"), &named_as_copy(&twin, policy("taken"))).await?;
    space.told(&space.create("networkpolicies", &policy("taken")).await?, "NotReflected", "its own").await?;
    space.refused(&pod("exposed"), "AwaitingDependency", "is not in force").await?;
    space.delete("networkpolicies/taken").await?;
    space.until("pods/exposed", is_ready).await.map(drop)
}

async fn budgets(space: Space<'_>) -> Result<()> {
    let remote = &space.pair.remote;
    space.create("poddisruptionbudgets", &budget("web", json!({"maxUnavailable": "25%"}))).await?;
    let slow = annotated(json!({}), holdfast_lab::STOP_AFTER, "8000");
    space.create("deployments", &templated(replicated("web", 4), slow)).await?;
    let pods = space.ready_pods(4).await?;
    let twins = [space.pair.twin_of(&pods[0]).await?, space.pair.twin_of(&pods[1]).await?];
    assert_eq!(twins[0]["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"], "true");
    let allows_one = |copy: &Value| {
        copy["spec"]["minAvailable"] == 3
            && copy["status"]["desiredHealthy"] == 3
            && copy["status"]["disruptionsAllowed"] == 1
    };
    until(remote, &beside(&twins[0], "poddisruptionbudgets/web"), allows_one).await?;

    // A ReplicaSet of none would delete every pod that it could adopt.
    let greedy = format!("/apis/apps/v1/namespaces/{}/replicasets", namespace_of(&twins[0]));
    remote.api().create(&greedy, &replicated("web", 0)).await?;
    untouched(remote, &twins, A_WHILE).await?;
    for (twin, expected) in twins.iter().zip([201, 429]) {
        let path = format!("{}/eviction", path_of(twin));
        assert_eq!(remote.api().raw(Method::POST, &path, Some(&eviction(twin))).await?.code, expected);
    }
    space.pair.until_pod(&pods[0], is_back).await.map(drop)
}

async fn widgets(space: Space<'_>) -> Result<()> {
    let widget = |name| json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": {"a": 1, "b": 2}});
    space.create("widgets", &annotated(widget("private"), marks::REFLECT, "false")).await?;
    space.create("widgets", &widget("shared")).await?;
    let (remote, (_, twin)) = (&space.pair.remote, space.run(&pod("web")).await?);
    let path = beside(&twin, "widgets/shared");
    until(remote, &path, |copy| copy["spec"] == json!({"a": 1, "b": 2})).await?;
    space.patch("widgets/shared", json!({"spec": {"a": null}})).await?;
    until(remote, &path, |copy| copy["spec"] == json!({"b": 2})).await?;
    let report =
        async |status| remote.api().patch(&format!("{path}/status"), &json!({"status": status})).await;
    report(json!({"phase": "Turning", "note": "new"})).await?;
    space
        .until("widgets/shared", |widget| widget["status"] == json!({"phase": "Turning", "note": "new"}))
        .await?;
    report(json!({"note": null})).await?;
    let widget_at_home =
        space.until("widgets/shared", |widget| widget["status"] == json!({"phase": "Turning"})).await?;
    // What home's own controller says stands.
    space.patch("widgets/shared/status", json!({"status": {"phase": "Local"}})).await?;
    report(json!({"phase": "Still"})).await?;
    space.told(&widget_at_home, "StatusNotReflected", "conflict").await?;
    assert_eq!(space.get("widgets/shared").await?["status"]["phase"], "Local");
    space.delete("widgets/shared").await?;
    until(remote, &beside(&twin, "widgets"), |list| list["items"].items().is_empty()).await?;

    // These are for when the kind is dropped from the list.
    space.create("widgets", &widget("shared")).await?;
    remote.api().create(&beside(&twin, "widgets"), &widget("own")).await?;
    until_there(remote, &path).await.map(drop)
}

async fn routes(space: Space<'_>) -> Result<()> {
    let spec =
        json!({"parentRefs": [{"name": "edge"}], "rules": [{"backendRefs": [{"name": "web", "port": 80}]}]});
    let route = |name| {
        merged(
            json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute"}),
            object(name, spec.clone()),
        )
    };
    space.create("httproutes", &route("private")).await?;
    space.create("httproutes", &annotated(route("public"), marks::EXPOSE, "true")).await?;
    let (remote, (_, twin)) = (&space.pair.remote, space.run(&pod("web")).await?);
    let copy = until_there(remote, &beside(&twin, "httproutes/public")).await?;
    assert_eq!(copy["spec"]["rules"][0]["backendRefs"][0]["name"], *copy_name(&twin, "web"));
    assert_eq!(remote.api().get(&beside(&twin, "httproutes/private")).await?, None);
    space.annotate("httproutes/public", marks::EXPOSE, "false").await?;
    until_gone(remote, &beside(&twin, "httproutes/public")).await
}
