//! `holdfast explain --to`.

use anyhow::{Result, ensure};
use holdfast_core::api::{Key, Kind, Meta, Query};
use holdfast_core::network::inquiry::{End, Finding, Target};
use holdfast_runtime::Connection;
use serde_json::Value;

use crate::clusters::{get, list};
use crate::output;

pub async fn explain(home: &Connection, caller: &Value, target: &Target) -> Result<Finding> {
    let namespace = target.namespace.as_deref().map_or(Meta::read(caller).key.namespace, Into::into);
    let key = Key::new(namespace, &*target.pod);
    let pod = get(home, Kind::Pod, &key).await?;
    ensure!(
        !pod.is_null(),
        "there is no pod {key}; give --to a pod, as in NAMESPACE/POD:PORT, and not a Service"
    );
    let (from, to) = tokio::try_join!(end(home, caller), end(home, &pod))?;
    Ok(target.inquire(&[from, to]))
}

async fn end(home: &Connection, pod: &Value) -> Result<End> {
    let name = Meta::read(pod).key.namespace;
    let policies = list(home, Kind::NetworkPolicy, &name, Query::default()).await?;
    Ok(End { pod: pod.clone(), namespace: get(home, Kind::Namespace, &Key::global(name)).await?, policies })
}

pub fn print(found: &Finding) {
    let verdict = if found.allowed { "allowed" } else { "denied" };
    output::fields(&[
        ("From:", &found.from),
        ("To:", &found.to),
        ("Verdict:", verdict),
        ("Why:", &found.why),
    ]);
}
