//! Traefik at home serves an offloaded app that uses PostgreSQL at home and Redis on the remote.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::eventually;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;

use super::probe::*;
use super::rig::*;
use crate::kit::*;

const KILLS: usize = 10;

/// It is Ready as soon as it listens, so its very first use of the database must work.
const APP: &str = r#"mkdir /tmp/cgi-bin; cat >/tmp/cgi-bin/hit <<'END'
#!/bin/sh
printf 'Content-Type: text/plain\r\n\r\n'
row=$(psql -h postgres.base -U nobody -d postgres -qtAc "insert into hits values (1) returning 'stored'" 2>&1)
echo "$VERSION $row $(redis-cli -h redis incr hits 2>&1)"
END
chmod +x /tmp/cgi-bin/hit; exec httpd -f -p 8080 -h /tmp"#;

const DATABASE: &str = "initdb --no-sync --no-locale -A trust /tmp/data && echo 'host all all all trust' >>/tmp/data/pg_hba.conf &&
    echo 'create table hits (one int)' | postgres --single -D /tmp/data postgres &&
    exec postgres -D /tmp/data -h 0.0.0.0 -k /tmp -c fsync=off -c jit=off";

pub async fn loses_no_request(rig: &Rig, four: &Four) -> Result<()> {
    let (base, shop) = tokio::try_join!(Space::new(&rig.pair, "base"), rig.offloaded("shop", "remote"))?;
    let (front, ..) = tokio::try_join!(traefik(rig, &base), postgres(&base), redis(&shop))?;
    let old = app(&shop).await?;
    ensure!(old.iter().all(|pod| node_of(pod) == NODE), "the shop is not offloaded");
    let request = async || {
        let socket = rig.pair.home.real_nodes()[1].enter(tcp)?;
        tokio::time::timeout(PROMPTLY * 2, hit(socket, front)).await?
    };
    let mut calls = four.calls(1).await?;
    eventually(PATIENCE, "the first page", request).await?;

    let mut pages = vec![];
    let browse = async {
        loop {
            let page = request().await;
            pages.push(page.map_err(|error| format!("at {}: {error:#}", jiff::Timestamp::now())));
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! {
        done = roll_under_kills(rig, &shop, &old) => done?,
        cut = chat(&mut calls) => cut?,
        () = browse => {}
    }
    let (count, last) = (pages.len(), request().await?);
    let failures: Vec<_> = pages.iter().filter_map(|page| page.as_ref().err()).collect();
    let first = &failures[..failures.len().min(5)];
    ensure!(failures.is_empty(), "{} of {count} requests failed: {first:#?}", failures.len());
    println!("{count} requests were served");
    ensure!(last.0 == "two" && last.1 > count, "after {count} requests, the page says {last:?}");
    ensure!(pages.swap_remove(0).is_ok_and(|first| first.0 == "one"));
    shop.delete("deployments/app").await?;
    base.delete("pods/traefik").await
}

/// The app's version, and the count in Redis.
async fn hit(socket: TcpSocket, front: SocketAddr) -> Result<(String, usize)> {
    let (mut stream, mut page) = (socket.connect(front).await?, String::new());
    stream.write_all(b"GET /cgi-bin/hit HTTP/1.0\r\nHost: shop.test\r\n\r\n").await?;
    stream.read_to_string(&mut page).await?;
    let parts = page.split_once("\r\n\r\n").and_then(|(_, body)| body.trim().split_once(" stored "));
    parts.and_then(|(version, count)| Some((version.into(), count.parse().ok()?))).context(page)
}

async fn postgres(base: &Space<'_>) -> Result<Value> {
    base.create("services", &app_service("postgres", 5432)).await?;
    let spec = merged(listening(5432, running(DATABASE)), json!({"containers": [{"image": POSTGRES}]}));
    base.pair.run(&base.name, &app_pod("postgres", on(FIRST, spec))).await
}

async fn redis(shop: &Space<'_>) -> Result<Value> {
    shop.create("services", &app_service("redis", 6379)).await?;
    let spec = listening(6379, running("exec redis-server --save '' --protected-mode no"));
    shop.pair.run(&shop.name, &app_pod("redis", spec)).await
}

/// The program is mounted from the machine, since it is too large to import quickly.
async fn traefik(rig: &Rig, base: &Space<'_>) -> Result<SocketAddr> {
    let home = &rig.pair.home;
    let binding = "clusterrolebinding traefik --clusterrole=cluster-admin --serviceaccount=base:default";
    kubectl_line(home, &format!("create {binding}")).await?;
    let script = "exec /traefik --entrypoints.web.address=:8000 --providers.kubernetesingress \
        --providers.providersthrottleduration=100ms --global.checknewversion=false --global.sendanonymoususage=false";
    let mount = json!({
        "volumes": [{"name": "program", "hostPath": {"path": home.tools().path("traefik").await?}}],
        "containers": [{"volumeMounts": [{"name": "program", "mountPath": "/traefik", "readOnly": true}]}],
    });
    let spec = on(SECOND, merged(listening(8000, running(script)), mount));
    let pod = rig.pair.run(&base.name, &app_pod("traefik", spec)).await?;
    Ok(SocketAddr::new(pod["status"]["podIP"].text().parse()?, 8000))
}

fn version(version: &str) -> Value {
    // The pause is what any app needs, so that its ingress controller hears of its end in time.
    let spec = json!({"terminationGracePeriodSeconds": 16, "containers": [{
        "env": [{"name": "VERSION", "value": version}], "lifecycle": {"preStop": {"sleep": {"seconds": 15}}},
    }]});
    workload("app", 2, merged(listening(8080, running(APP)), spec))
}

async fn app(shop: &Space<'_>) -> Result<Vec<Value>> {
    shop.create("deployments", &version("one")).await?;
    shop.create("services", &merged(service("app"), json!({"spec": {"ports": [{"targetPort": 8080}]}})))
        .await?;
    let path = json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": "app", "port": {"number": 80}}}});
    let rules = json!([{"host": "shop.test", "http": {"paths": [path]}}]);
    shop.create("ingresses", &object("app", json!({"rules": rules}))).await?;
    shop.ready_pods(3).await
}

/// An agent that is killed as soon as it leads may get nothing done, so the roll's time counts from the last kill.
async fn roll_under_kills(rig: &Rig, shop: &Space<'_>, old: &[Value]) -> Result<()> {
    shop.patch("deployments/app", version("two")).await?;
    kill_agents(rig).await?;
    for pod in old.iter().filter(|pod| name(pod) != "redis") {
        until_gone(&shop.pair.home, &path_of(pod)).await?;
    }
    shop.ready_pods(3).await.map(drop)
}

/// Each kill hits the agent that holds the Lease.
async fn kill_agents(rig: &Rig) -> Result<()> {
    let home = &rig.pair.home;
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{NODE}");
    let mut killed = String::new();
    for _ in 0..KILLS {
        let leader;
        (leader, killed) = eventually(PATIENCE, "another agent to lead", || async {
            let lease = home.api().require(&lease).await?;
            let (holder, agents) =
                (lease["spec"]["holderIdentity"].text(), home.api().list(&all_parts("agent")).await?);
            let leads =
                |pod: &Value| holder != killed && holder.split('/').next() == pod["status"]["podIP"].as_str();
            Ok((agents.into_iter().find(leads).context(lease.to_string())?, holder.into()))
        })
        .await?;
        kill(home, &leader).await?;
    }
    until_all_ready(home, &all_parts("agent"), 2).await.map(drop)
}
