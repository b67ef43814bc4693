//! The remote owner's cap, against the agent's own token and for offloaded pods.

use anyhow::{Result, ensure};
use holdfast_core::model::Token;
use holdfast_lab::{Api, DeleteOptions, Route, User, eventually};
use serde_json::{Value, json};

use crate::kit::*;

/// For `remote.limits`. No other pod of the test requests any CPU.
pub const LIMITS: &str = "{cpu: 50m, storage: 10Gi, nvidia.com/gpu: 1}";

fn requesting(name: &str, resources: Value) -> Value {
    let spec = plain(name, 1)["spec"]["template"]["spec"].take();
    object(name, merged(spec, json!({"containers": [{"resources": resources}]})))
}

fn cpu(name: &str, amount: &str) -> Value {
    requesting(name, json!({"requests": {"cpu": amount}}))
}

/// Whether the cap lets it be created. A limiter that is too slow to answer is asked again.
async fn admits(api: &Api, path: &str, object: &Value) -> Result<bool> {
    eventually(PATIENCE, "the limiter's verdict", || async {
        match api.create(path, object).await.map_err(|error| format!("{error:#}")) {
            Err(why) if why.contains("exceeded the remote's cap") => Ok(false),
            Err(why) if !why.contains("already exists") => Err(anyhow::anyhow!(why)),
            _ => Ok(true),
        }
    })
    .await
}

pub async fn holds(desk: &Desk) -> Result<()> {
    let Pair { home, remote, .. } = &desk.pair;
    let start = async |namespace: &'static str, flags: &'static str| {
        let space = Space::new(&desk.pair, namespace).await?;
        desk.run(&format!("offload namespace {namespace}{flags}")).await?;
        let (_, twin) = space.run(&cpu("within", "20m")).await?;
        anyhow::Ok((space, twin))
    };
    // With an order there is a placeholder too, which must give its room back.
    let ((east, twin), (west, other)) =
        tokio::try_join!(start("east", " --order virtual"), start("west", ""))?;
    let places = [namespace_of(&twin), namespace_of(&other)];
    let token =
        held(&home.api().require(&path_in(SYSTEM, &format!("secrets/{RELEASE}-remote"))).await?, "token");
    let (api, own) = (
        remote.api_for(&User::token(&token), Route::Direct)?,
        Token::read(&token).unwrap().account.namespace,
    );

    // Each would fit alone, and they all come at once.
    let gpu = |name| requesting(name, json!({"limits": {"nvidia.com/gpu": 1}}));
    let disk =
        |name| merged(claim(name, "none"), json!({"spec": {"resources": {"requests": {"storage": "6Gi"}}}}));
    for (resource, rivals) in
        [("pods", ["a", "b", "c"].map(gpu)), ("persistentvolumeclaims", ["a", "b", "c"].map(disk))]
    {
        let paths = places.map(|place| path_in(place, resource));
        let tries: Vec<_> = paths.iter().flat_map(|path| rivals.iter().map(move |it| (path, it))).collect();
        let verdicts =
            futures::future::try_join_all(tries.iter().map(|(path, it)| admits(&api, path, it))).await?;
        let won: Vec<_> = tries.iter().zip(verdicts).filter(|(_, won)| *won).map(|(it, _)| it).collect();
        ensure!(won.len() == 1, "{} {resource} were admitted where the cap has room for one", won.len());
        api.delete(&format!("{}/{}", won[0].0, name(won[0].1))).await?;
    }
    ensure!(
        !admits(&api, &pods(places[0]), &cpu("beyond", "20m")).await?,
        "a pod was admitted beyond the cap"
    );

    let (path, none) = (path_of(&twin), Value::Null);
    let grown = json!({"spec": {"containers": merged(twin["spec"]["containers"].clone(), json!([{"resources": {"requests": {"cpu": "40m"}}}]))}});
    let hook = format!("{ADMISSION}/validatingwebhookconfigurations/{own}-limiter");
    let unmarked = json!({"metadata": {"labels": {"holdfast.dev/node": null}}});
    for (path, patch, words) in [
        (format!("{path}/resize"), &grown, "exceeded the remote's cap"),
        (format!("{path}/status"), &json!({"status": {"phase": "Failed"}}), "what a kubelet reports"),
        (path.clone(), &none, "force the deletion"),
        (namespace_path(places[0]), &unmarked, "only mark"),
        (hook, &none, "forbidden"),
        (path_in(&own, "deployments/limiter"), &none, "forbidden"),
        (path_in(&own, "configmaps/limiter"), &json!({"data": null}), "forbidden"),
    ] {
        eventually(PATIENCE, &format!("{path} to be refused"), || async {
            let outcome = if patch.is_null() {
                api.delete_with(&path, &DeleteOptions::grace(0)).await.map(drop)
            } else {
                api.patch(&path, patch).await.map(drop)
            };
            let why = outcome.err().map(|error| format!("{error:#}"));
            let why = why.unwrap_or_else(|| panic!("{path} was allowed"));
            ensure!(why.contains(words), "{why}");
            Ok(())
        })
        .await?;
    }

    // Room that one namespace gives up goes to the other.
    west.create("pods", &cpu("next", "20m")).await?;
    west.until("pods/next", |pod| message(pod).contains("exceeded the remote's cap")).await?;
    east.delete("pods/within").await?;
    west.until("pods/next", is_ready).await?;
    tokio::try_join!(west.delete("pods/within"), west.delete("pods/next"))?;
    for space in [east, west] {
        until_true("the pods to go", async || Ok(space.list("pods").await?.is_empty())).await?;
    }
    // The claim that won is gone, so `unpeer` leaves no namespace for its sake.
    for place in places {
        let claims = path_in(place, "persistentvolumeclaims");
        until_true("the claims to go", async || Ok(remote.api().list(&claims).await?.is_empty())).await?;
    }
    Ok(())
}
