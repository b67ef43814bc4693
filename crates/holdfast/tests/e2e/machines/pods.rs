//! What a pod on a machine sees, and what its user and its operator do.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_lab::{IMAGE, eventually};
use serde_json::{Value, json};

use super::network;
use super::yard::*;
use crate::kit::*;

fn rich_pod() -> Value {
    let key = |name: &str| json!({"name": name, "key": "key"});
    let field = |path: &str| json!({"fieldPath": path});
    let mounts = ["creds", "mixed", "scratch", "absent"]
        .map(|name| json!({"name": name, "mountPath": format!("/{name}")}));
    let spec = json!({
        "imagePullSecrets": [{"name": "registry"}],
        "volumes": [
            {"name": "creds", "secret": {"secretName": "creds", "items": [{"key": "key", "path": "deep/pass", "mode": 0o400}]}},
            {"name": "mixed", "projected": {"defaultMode": 0o440, "sources": [
                {"configMap": {"name": "settings"}},
                {"downwardAPI": {"items": [{"path": "labels", "fieldRef": field("metadata.labels")}]}},
                {"serviceAccountToken": {"path": "vault", "audience": "vault"}},
            ]}},
            {"name": "scratch", "emptyDir": {}},
            {"name": "absent", "secret": {"secretName": "later", "optional": true}},
        ],
        "initContainers": [{"name": "init", "image": IMAGE, "command": ["touch", "/scratch/ready"], "volumeMounts": mounts}],
        "containers": [{
            "volumeMounts": ([&mounts[..], &[json!({"name": "mixed", "mountPath": "/single", "subPath": "key"})]].concat()),
            "envFrom": [{"configMapRef": {"name": "settings"}, "prefix": "FROM_"}],
            "env": [
                {"name": "SECRET", "valueFrom": {"secretKeyRef": key("creds")}},
                {"name": "NAME", "valueFrom": {"fieldRef": field("metadata.name")}},
                {"name": "IP", "valueFrom": {"fieldRef": field("status.podIP")}},
            ],
            "readinessProbe": {"httpGet": {"path": "/passwd", "port": 80}, "periodSeconds": 1},
        }],
    });
    brisk(labelled(pod_with("web", spec), "web"))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_has_its_files_its_streams_and_homes_services() -> Result<()> {
    let Some(yard) = Yard::start(|spec| spec.real_nodes(1).dns()).await? else { return Ok(()) };
    let (home, api) = (&yard.home, yard.home.api());
    network::name_the_dns(&yard).await?;
    let _agent = yard.agent(&["--machine-nat"])?;
    yard.create("configmaps", &holding("configmaps", "settings", "verbose")).await?;
    let auths = json!({"auths": {"localhost:5000": {"auth": "dTpw"}}}).to_string();
    let pull = json!({"metadata": {"name": "registry"}, "type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": auths}});
    yard.create("secrets", &pull).await?;
    yard.create("pods", &rich_pod()).await?;
    yard.until("pods/web", |pod| message(pod).contains(r#"Secret "creds" does not exist"#)).await?;
    assert!(all_in(&yard.state).is_empty(), "a machine was launched for a pod that cannot start");
    yard.create("secrets", &holding("secrets", "creds", "pa$(NAME)")).await?;
    let web = yard.until("pods/web", is_ready).await?;
    let (machine, ip) = (yard.machine_of(&web), web["status"]["podIP"].text());

    assert_eq!(
        yard.sh("web", "echo $SECRET $NAME $FROM_key $IP $(hostname)").await?,
        format!("pa$(NAME) web verbose {ip} web\n")
    );
    assert_eq!(
        yard.sh("web", "cat /creds/deep/pass /single /mixed/labels").await?,
        r#"pa$(NAME)verboseapp="web""#
    );
    assert_eq!(
        yard.sh("web", "stat -Lc %a /creds/deep/pass /mixed/key; ls /scratch /absent | xargs").await?,
        "400\n440\n/absent: /scratch: ready\n"
    );
    assert!(yard.sh("web", "touch /creds/x").await.is_err());
    let user = &review(home, &yard.sh("web", "cat /mixed/vault").await?, &["vault"]).await?["user"];
    assert_eq!(user["extra"]["authentication.kubernetes.io/pod-uid"][0], uid(&web));
    let guest = machine.processes("holdfast guest")[0];

    assert!(!std::fs::read_to_string(machine.0.join("user-data.sh"))?.contains("pa$"));

    yard.create("secrets", &holding("secrets", "later", "here")).await?;
    api.patch(&path_in("default", "configmaps/settings"), &json!({"data": {"key": "quiet"}})).await?;
    yard.until_prints("web", "cat /absent/key /mixed/key /single", "herequietverbose").await?;

    assert_eq!(home.kubectl(&["logs", "web", "-c", "main"]).await?, "started\n");
    let (port, mut forward) = (yard.lab.free_port()?, home.kubectl_command().await?);
    let _forward = yard.lab.spawn("forward", forward.args(["port-forward", "web", &format!("{port}:80")]))?;
    let url = format!("http://127.0.0.1:{port}/passwd");
    until_true("the forwarded port", async || Ok(curl(&[&url]).await?.contains("root:x"))).await?;
    let series = r#"container_memory_working_set_bytes{container="main",namespace="default",pod="web"}"#;
    until(home, &format!("{NODE_PATH}/proxy/metrics/resource"), |page| page.text().contains(series)).await?;

    // A pod at home and one on a machine call each other through their Services, by name.
    let local = json!({"metadata": {"name": "db", "labels": {"app": "db"}}, "spec": {"nodeName": home.real_nodes()[0].name(), "containers": [{"name": "main", "image": IMAGE}]}});
    yard.start_pod(&brisk(local)).await?;
    for (caller, callee) in [("web", "db"), ("db", "web")] {
        yard.create("services", &service(callee)).await?;
        yard.until_prints(caller, &format!("timeout 3 wget -qO- http://{callee}/hostname"), callee).await?;
    }

    network::gateways_bring_a_pod_home(&yard, "web").await?;

    // containerd takes plain HTTP from a registry on its own loopback. Only the right password gets as far as a 404.
    let (registry, mut serve) = (yard.lab.dir().join("registry.conf"), Command::new("nsenter"));
    std::fs::write(&registry, "/:u:p\n")?;
    serve.arg(format!("--net=/proc/{guest}/ns/net")).args(["busybox", "httpd", "-f"]);
    serve.args(["-p", "127.0.0.1:5000", "-h", "/proc/sys/net", "-c"]);
    let _registry = yard.lab.spawn("registry", serve.arg(registry))?;
    home.kubectl(&["set", "image", "pod/web", "main=localhost:5000/private:1"]).await?;
    let failure = |pod: &Value| container(pod)["state"]["waiting"]["message"].text().to_owned();
    let was_answered = |why: String| why.contains("failed to resolve") && !why.contains("connection refused");
    let pulled = failure(&yard.until("pods/web", |pod| was_answered(failure(pod))).await?);
    assert!(pulled.ends_with("not found"), "{pulled}");

    let talker = json!({"containers": [{"stdin": true, "stdinOnce": true, "command": ["sh", "-c", "read line; echo got $line"]}]});
    yard.start_pod(&pod_with("talker", talker)).await?;
    let kubectl = home.kubectl_command().await?;
    let mut attach = Command::new("sh");
    attach
        .args(["-c", r#"echo hello | "$@" attach -i talker"#, "-"])
        .arg(kubectl.get_program())
        .args(kubectl.get_args());
    attach.envs(kubectl.get_envs().filter_map(|(name, value)| Some((name, value?))));
    assert!(Said::by(attach).await?.ok()?.contains("got hello"));

    let nfs = json!({"volumes": [{"name": "v", "nfs": {"server": "s", "path": "/"}}]});
    let admin = json!({"containers": [{"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}]});
    for (name, spec, words) in [
        ("claims", nfs, "a machine has no nfs"),
        ("breaks", admin, "would open this host"),
        ("names", json!({"containers": [{"env": [{"name": "a:b"}]}]}), "the variable"),
    ] {
        yard.create("pods", &pod_with(name, spec)).await?;
        let refused = yard.until(&format!("pods/{name}"), |pod| message(pod).contains(words)).await?;
        assert_eq!((phase(&refused), all_in(&yard.state).len()), ("Pending", 2));
    }
    a_policy_is_never_passed_over_in_silence(&yard).await?;
    a_pod_over_its_disk_limit_is_evicted(&yard).await
}

async fn a_pod_over_its_disk_limit_is_evicted(yard: &Yard) -> Result<()> {
    let main = json!({
        "command": ["sh", "-c", "yes | head -n 50000; sleep 9999"],
        "resources": {"limits": {"ephemeral-storage": "1Mi"}},
    });
    yard.create("pods", &pod_with("hoarder", json!({"restartPolicy": "Never", "containers": [main]})))
        .await?;
    let status = &yard.until("pods/hoarder", |pod| phase(pod) == "Failed").await?["status"];
    assert!(status["reason"] == "Evicted" && status["message"].text().contains("1Mi"), "{status}");
    Ok(())
}

async fn a_policy_is_never_passed_over_in_silence(yard: &Yard) -> Result<()> {
    let spec = json!({"podSelector": {"matchLabels": {"app": "web"}}});
    let policy = yard.create("networkpolicies", &object("deny", spec)).await?;
    let web =
        yard.until("pods/web", |pod| condition(pod, marks::POLICY_ENFORCED)["status"] == "False").await?;
    yard.create("pods", &labelled(pod("guarded"), "web")).await?;
    let refused = |pod: &Value| message(pod).contains(r#"NetworkPolicy "deny""#);
    assert_eq!(phase(&yard.until("pods/guarded", refused).await?), "Pending");
    for object in [&web, &policy] {
        let query = format!("events?fieldSelector=reason%3DNotEnforced,involvedObject.uid%3D{}", uid(object));
        until_any(&yard.home, &path_in("default", &query), |_| true).await?;
    }
    assert_eq!(all_in(&yard.state).len(), 2);
    Ok(())
}

/// The agent opens a connection for each call, so it must always find room.
async fn strangers_do_not_shut_the_agent_out(yard: &Yard, pod: &Value) -> Result<()> {
    let guest = std::fs::read_to_string(yard.machine_of(pod).0.join("disk/address"))?;
    let connect = |_| std::net::TcpStream::connect((&*guest, holdfast_core::guest::protocol::PORT));
    let _crowd = yard.home.enter(|| Ok((0..450).map(connect).collect::<Result<Vec<_>, _>>()?))?;
    yard.home.kubectl(&["logs", name(pod)]).await.map(drop)
}

/// Whether a machine's kubelet has been up for a moment.
fn has_booted(machine: &Folder) -> bool {
    std::fs::read_to_string(machine.0.join("disk/kubelet.log"))
        .is_ok_and(|log| log.contains("Starting kubelet main sync loop"))
}

async fn until_warm(yard: &Yard, all: usize, warm: usize) -> Result<Vec<Folder>> {
    yard.until_fleet(all, warm).await?;
    eventually(PATIENCE, "the machines to boot", || async {
        let machines = all_in(&yard.state);
        ensure!(machines.len() == all && machines.iter().all(has_booted));
        Ok(machines)
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_warm_machine_serves_one_pod_and_a_drain_leaves_none() -> Result<()> {
    let Some(yard) = Yard::start(|spec| spec).await? else { return Ok(()) };
    const FLAGS: [&str; 2] = ["--warm-pool=1", "--max-machines=2"];
    let mut agent = yard.agent(&FLAGS)?;
    let warm = until_warm(&yard, 1, 1).await?;

    // Two pods want the one machine, while the agent keeps dying.
    for name in ["a", "b"] {
        yard.create("pods", &brisk(pod(name))).await?;
    }
    for life in 1..=8 {
        agent.kill();
        agent = yard.agent(&FLAGS)?;
        tokio::time::sleep(life * Duration::from_millis(70)).await;
    }
    let (a, b) = (yard.until("pods/a", is_ready).await?, yard.until("pods/b", is_ready).await?);
    let used = [yard.machine_of(&a), yard.machine_of(&b)];
    assert!(used[0] != used[1] && used.contains(&warm[0]));
    yard.until_fleet(2, 0).await?;
    assert!(yard.holdfast("status").await?.ok()?.contains("virtual: 2, of which 0 warm"));
    assert!(yard.holdfast("explain a").await?.ok()?.contains(&machine_id(&a)));
    yard.holdfast("doctor").await?.ok()?;
    strangers_do_not_shut_the_agent_out(&yard, &b).await?;

    yard.home.api().patch(&path_of(&a), &json!({"metadata": {"finalizers": ["lab.test/keep"]}})).await?;
    yard.home.api().delete(&path_of(&a)).await?;
    let ended = yard.until("pods/a", |pod| phase(pod) != "Running").await?;
    assert_eq!(
        (phase(&ended), &container(&ended)["state"]["terminated"]["exitCode"]),
        ("Succeeded", &json!(0))
    );
    yard.home.api().patch(&path_of(&a), &json!({"metadata": {"finalizers": null}})).await?;
    assert!(!until_warm(&yard, 2, 1).await?.contains(&used[0]), "a used machine is warm again");

    let mut elsewhere = yard.run()?;
    elsewhere.arg("--machines=local").arg("--kubelet").arg(&yard.kubelet).arg("--state-dir=other");
    Said::by(elsewhere).await?.refuses("pass its own --state-dir")?;
    yard.holdfast("unpeer virtual --handover --yes").await?.refuses("is machines")?;
    yard.holdfast("unpeer virtual --drain --force --yes").await?.ok()?;
    assert_eq!((all_in(&yard.state), yard.home.api().get(NODE_PATH).await?), (vec![], None));
    assert_eq!(agent.wait(PATIENCE).await?.code(), Some(0));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a measurement, not a test"]
async fn how_soon_a_pod_runs() -> Result<()> {
    for warm in [1, 0] {
        let Some(yard) = Yard::start(|spec| spec).await? else { return Ok(()) };
        let (_agent, mut times) = (yard.agent(&[&format!("--warm-pool={warm}")])?, Vec::new());
        for _ in 0..7 {
            until_warm(&yard, warm, warm).await?;
            tokio::time::sleep(Duration::from_millis(fastrand::u64(3000..4000))).await;
            let created = Instant::now();
            yard.create("pods", &brisk(pod("web"))).await?;
            yard.until("pods/web", |pod| phase(pod) == "Running").await?;
            times.push(created.elapsed());
            yard.delete("pods/web").await?;
        }
        times.sort();
        println!(
            "with {warm} warm: {:.2?} in the median, from {:.2?} to {:.2?}",
            times[3], times[0], times[6]
        );
    }
    Ok(())
}
