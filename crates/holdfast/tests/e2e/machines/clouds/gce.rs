//! Compute Engine, written from its reference: operations that end later and may fail then, request IDs, fingerprints,
//! empty pages, rate limits and late listings.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use holdfast_core::api::{Json, Shape};
use holdfast_core::model::fleet::Launch;
use holdfast_runtime::machines::Driver;
use holdfast_runtime::machines::local::Local;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::super::yard::Yard;
use super::{Answer, Weather, serve};

pub const PORT: u16 = 5002;
pub const PROJECT: &str = "shop";
pub const ZONES: [&str; 2] = ["north1-a", "north1-b"];
pub const IMAGE: &str = "projects/debian-cloud/global/images/family/debian-12";

#[derive(Default)]
pub struct State {
    pub weather: Weather,
    /// By name. `machine` holds the local machine's ID.
    pub instances: BTreeMap<String, Value>,
    disks: BTreeMap<String, Value>,
    listed: Vec<Value>,
    /// By request ID, or else by a number.
    operations: BTreeMap<String, Value>,
}

pub struct Cloud {
    pub state: Arc<Mutex<State>>,
    pub endpoint: String,
    /// A service account's, whose tokens come from the stand-in.
    pub key: PathBuf,
}

/// A status, and the reason as a reply spells it.
type Refusal = (u16, &'static str);
const NOT_FOUND: Refusal = (404, "notFound");

impl Cloud {
    pub fn start(yard: &Yard) -> Result<Self> {
        let (endpoint, key) = (format!("http://{}:{PORT}", yard.home.ip()), yard.lab.dir().join("key.json"));
        let made = Command::new("openssl")
            .args(["genpkey", "-algorithm", "RSA"])
            .output()
            .context("openssl is not installed")?;
        let account = json!({
            "project_id": PROJECT, "client_email": "agent@shop.test", "token_uri": format!("{endpoint}/token"),
            "private_key": String::from_utf8(made.stdout)?,
        });
        std::fs::write(&key, account.to_string())?;
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        serve(yard, PORT, async move |local, head, body| {
            shared.lock().await.answer(local, head, body).await
        })?;
        Ok(Self { state, endpoint, key })
    }
}

/// The first page is empty, and each other has one item.
fn page(items: &[Value], token: &str) -> Value {
    let shown: usize = token.parse().unwrap_or(0);
    let next = (shown < items.len()).then(|| (shown + 1).to_string());
    json!({"kind": "compute#list", "items": Vec::from_iter(items.get(shown.wrapping_sub(1))), "nextPageToken": next})
}

impl State {
    async fn answer(&mut self, local: &Local, head: &str, body: &str) -> Result<Answer> {
        let [method, target, ..] = head.split(' ').collect::<Vec<_>>()[..] else { bail!("no request") };
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let query: Value = form_urlencoded::parse(query.as_bytes()).collect();
        let in_zone = path.strip_prefix(&format!("/compute/v1/projects/{PROJECT}/zones/")).unwrap_or("");
        let (zone, rest) = in_zone.split_once('/').unwrap_or((in_zone, ""));
        let rest: Vec<&str> = rest.split('/').collect();
        let outcome = match method {
            _ if path == "/token" => Ok(json!({"access_token": "granted", "expires_in": 3600})),
            _ if !head.contains("authorization: Bearer granted") => Err((401, "authError")),
            _ if self.weather.throttles() => Err((403, "rateLimitExceeded")),
            "GET" if path.ends_with(IMAGE) => Ok(json!({"kind": "compute#image", "architecture": "X86_64"})),
            _ if !ZONES.contains(&zone) => Err(NOT_FOUND),
            "GET" => {
                local.list(&BTreeMap::new()).await?;
                self.read(zone, &rest, &query)
            }
            _ => {
                let id = query["requestId"].as_str().map_or(self.operations.len().to_string(), Into::into);
                let begun = match self.operations.contains_key(&id) {
                    true => Ok(()),
                    false => self
                        .change(local, (zone, &rest), serde_json::from_str(body).unwrap_or_default())
                        .await?
                        .map(|mut ending| {
                            ending.set("kind", "compute#operation");
                            ending.set("status", "DONE");
                            self.operations.insert(id.clone(), ending);
                        }),
                };
                if self.weather.loses(format!("{method} {target}")) {
                    return Ok(None);
                }
                begun.map(|()| json!({"kind": "compute#operation", "name": id, "status": "RUNNING"}))
            }
        };
        Ok(Some(match outcome {
            Ok(reply) => (200, reply.to_string()),
            Err((code, reason)) => (
                code,
                json!({"error": {"code": code, "message": "planted", "errors": [{"reason": reason}]}})
                    .to_string(),
            ),
        }))
    }

    fn read(&mut self, zone: &str, path: &[&str], query: &Value) -> Result<Value, Refusal> {
        let (token, here) = (query["pageToken"].text(), |found: Option<&Value>| {
            found.filter(|it| it["zone"] == zone).cloned().ok_or(NOT_FOUND)
        });
        match path {
            [""] => Ok(json!({"kind": "compute#zone"})),
            ["machineTypes"] => {
                let kind = |(name, memory)| json!({"name": name, "guestCpus": 2, "memoryMb": memory});
                Ok(page(&[("e2-small", 2048), ("e2-medium", 4096)].map(kind), token))
            }
            ["instances"] => {
                if token.is_empty() && !self.weather.lags() {
                    self.listed = self.instances.values().cloned().collect();
                }
                let (label, value) = query["filter"]
                    .text()
                    .trim_start_matches("labels.")
                    .split_once('=')
                    .ok_or((400, "invalid"))?;
                let chosen =
                    self.listed.iter().filter(|it| it["zone"] == zone && it["labels"][label] == value);
                Ok(page(&Vec::from_iter(chosen.cloned()), token))
            }
            ["instances", name] => here(self.instances.get(*name)),
            ["disks", name] => here(self.disks.get(*name)),
            ["operations", id] => self.operations.get(*id).cloned().ok_or(NOT_FOUND),
            _ => Err(NOT_FOUND),
        }
    }

    /// Gives what the operation has once it is done.
    async fn change(
        &mut self,
        local: &Local,
        (zone, path): (&str, &[&str]),
        mut body: Value,
    ) -> Result<Result<Value, Refusal>> {
        let fails = |status: u16, code: &str| {
            Ok(Ok(json!({"httpErrorStatusCode": status, "error": {"errors": [{"code": code}]}})))
        };
        let name = body["name"].text().to_owned();
        match path {
            ["instances" | "disks"]
                if self.instances.contains_key(&name) || self.disks.contains_key(&name) =>
            {
                return Ok(Err((409, "alreadyExists")));
            }
            ["instances"]
                if self.weather.short_of.iter().any(|it| body["machineType"].text().contains(it)) =>
            {
                return fails(503, "ZONE_RESOURCE_POOL_EXHAUSTED");
            }
            ["instances"] => {
                let launch = Launch { token: name.clone(), shape: Shape::default(), tags: BTreeMap::new() };
                let machine = local
                    .launch(&launch, body["metadata"]["items"].item("key", "startup-script")["value"].text())
                    .await?;
                let [own, pod] = machine.addresses.context("no address")?;
                body.slot("metadata").set("fingerprint", "0");
                let card = json!({"networkIP": own, "aliasIpRanges": [{"ipCidrRange": format!("{pod}/32")}]});
                let more = json!({"kind": "compute#instance", "zone": zone, "status": "RUNNING", "machine": machine.id});
                body.set("networkInterfaces", json!([card]));
                self.instances.insert(name, crate::kit::merged(body, more));
                self.weather.note_launch();
            }
            ["disks"] => {
                let more = json!({"kind": "compute#disk", "zone": zone, "status": "READY", "id": self.operations.len().to_string()});
                self.disks.insert(name, crate::kit::merged(body, more));
            }
            ["disks", id] => match self.disks.values().find(|disk| disk["id"] == *id) {
                None => return Ok(Err(NOT_FOUND)),
                Some(disk) if !disk["users"].is_null() => {
                    return Ok(Err((400, "resourceInUseByAnotherResource")));
                }
                Some(_) => self.disks.retain(|_, disk| disk["id"] != *id),
            },
            ["instances", name, verb @ ..] => {
                let Some(instance) = self.instances.get_mut(*name) else { return Ok(Err(NOT_FOUND)) };
                match verb {
                    ["setMetadata"] if body["fingerprint"] != instance["metadata"]["fingerprint"] => {
                        return Ok(Err((412, "conditionNotMet")));
                    }
                    ["setMetadata"] => {
                        body.set("fingerprint", self.operations.len().to_string());
                        instance.set("metadata", body);
                    }
                    ["attachDisk"] => {
                        match self.disks.get_mut(body["source"].text().rsplit('/').next().unwrap_or("")) {
                            None => return Ok(Err(NOT_FOUND)),
                            Some(disk) if !disk["users"].is_null() => {
                                return fails(400, "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE");
                            }
                            Some(disk) => disk.set("users", json!([name])),
                        }
                    }
                    _ => {
                        local.terminate(instance["machine"].text()).await?;
                        self.instances.remove(*name);
                        self.disks
                            .values_mut()
                            .filter(|disk| disk["users"][0] == *name)
                            .for_each(|disk| drop(disk.remove("users")));
                    }
                }
            }
            _ => return Ok(Err(NOT_FOUND)),
        }
        Ok(Ok(json!({})))
    }
}
