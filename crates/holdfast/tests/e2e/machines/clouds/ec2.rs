//! moto as EC2, behind a proxy.
//!
//! The proxy adds what AWS documents and moto lacks: client tokens, a second private address, volumes that one
//! instance has until it ends, notices, empty pages, throttling, a lack of capacity, and instances that do not show at once.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use holdfast_core::api::Shape;
use holdfast_core::model::fleet::State::Gone;
use holdfast_core::model::fleet::{Launch, Machine};
use holdfast_lab::{Process, eventually};
use holdfast_runtime::machines::Driver;
use holdfast_runtime::machines::local::Local;
use tokio::sync::Mutex;

use super::super::yard::Yard;
use super::{Answer, Weather, serve};
use crate::kit::PATIENCE;

const MOTO: &str = "127.0.0.1:5000";
pub const ENDPOINT: &str = "http://127.0.0.1:5001";
pub const PORT: u16 = 5001;

pub type Form = BTreeMap<String, String>;

#[derive(Default)]
pub struct State {
    /// Every launch that was asked for, repeats and refused ones included.
    pub launches: Vec<Form>,
    pub weather: Weather,
    /// The instance that is about to be retired.
    pub retiring: Option<String>,
    /// By token, the reply and the machine.
    made: BTreeMap<String, (String, Machine)>,
    /// By token, the reply.
    volumes: BTreeMap<String, String>,
    /// By volume, the instance.
    attached: BTreeMap<String, String>,
    terminated: BTreeSet<String>,
    interrupted: bool,
    listing: String,
}

pub struct Cloud {
    pub state: Arc<Mutex<State>>,
    pub subnet: String,
    pub image: String,
    pub group: String,
    /// An IAM user's, whose signatures moto checks.
    pub key: [String; 2],
    _moto: Process,
}

pub fn moto() -> Result<PathBuf> {
    let own = Some(Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("moto/bin/moto_server"))
        .filter(|path| path.exists());
    own.or(holdfast_fence::host::system_program("moto_server").ok())
        .context("moto_server is not installed; `.ci/run` installs it")
}

fn between<'a>(xml: &'a str, tag: &str) -> &'a str {
    xml.split_once(&format!("<{tag}>")).and_then(|(_, rest)| rest.split('<').next()).unwrap_or("")
}

/// `head` holds the request's line and headers.
fn forward(head: &str, body: &str) -> Result<(u16, String)> {
    let (mut socket, mut reply) = (TcpStream::connect(MOTO)?, String::new());
    write!(socket, "{head}Connection: close\r\n\r\n{body}")?;
    socket.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").context("moto did not answer")?;
    Ok((head[9..12].parse()?, body.into()))
}

/// A call of the test's own, which moto takes while it checks no signatures.
fn post(path: &str, service: &str, body: &str) -> Result<String> {
    let credential = format!(
        "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/{service}/aws4_request, SignedHeaders=host, Signature=0"
    );
    let kind = if path == "/" { "application/x-www-form-urlencoded" } else { "text/plain" };
    let head = format!(
        "POST {path} HTTP/1.1\r\nHost: {MOTO}\r\nAuthorization: {credential}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n",
        body.len()
    );
    let (status, reply) = forward(&head, body)?;
    ensure!(status == 200, "{body}: {reply}");
    Ok(reply)
}

/// Likewise, once it does check them.
fn intervene(body: &str) -> Result<()> {
    post("/moto-api/reset-auth", "ec2", "inf")?;
    let outcome = post("/", "ec2", body);
    post("/moto-api/reset-auth", "ec2", "0").and(outcome).map(drop)
}

fn error(status: u16, code: &str) -> Answer {
    let error = format!("<Error><Code>{code}</Code><Message>planted</Message></Error>");
    Some((status, format!("<Response><Errors>{error}</Errors></Response>")))
}

impl Cloud {
    pub async fn start(yard: &Yard) -> Result<Self> {
        let _moto =
            yard.lab.spawn("moto", yard.home.command(moto()?)?.args(["-H", "127.0.0.1", "-p", "5000"]))?;
        let call = |service: &str, body: &str| yard.home.enter(|| post("/", service, body));
        let create_vpc = || async { call("ec2", "Action=CreateVpc&CidrBlock=172.30.0.0/16") };
        let vpc = eventually(PATIENCE, "moto", create_vpc).await?;
        let in_vpc = |action: &str| call("ec2", &format!("Action={action}&VpcId={}", between(&vpc, "vpcId")));
        let subnet = in_vpc("CreateSubnet&CidrBlock=172.30.0.0/24")?;
        let group = in_vpc("CreateSecurityGroup&GroupName=db&GroupDescription=db")?;
        let image = call("ec2", "Action=DescribeImages&Filter.1.Name=architecture&Filter.1.Value.1=x86_64")?;
        // moto knows neither EC2's resources nor its condition keys, so only the policy's actions are put to the test.
        let mut policy: serde_json::Value =
            serde_json::from_str(include_str!("../../../../../../deploy/ec2-policy.json"))?;
        for statement in policy["Statement"].as_array_mut().context("the policy has no statement")? {
            *statement =
                serde_json::json!({"Effect": "Allow", "Action": statement["Action"], "Resource": "*"});
        }
        let policy: String = form_urlencoded::byte_serialize(policy.to_string().as_bytes()).collect();
        call("iam", "Action=CreateUser&UserName=agent")?;
        call("iam", &format!("Action=PutUserPolicy&UserName=agent&PolicyName=p&PolicyDocument={policy}"))?;
        let key = call("iam", "Action=CreateAccessKey&UserName=agent")?;

        yard.home.enter(|| post("/moto-api/reset-auth", "ec2", "0"))?;
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        serve(yard, PORT, async move |local, head, body| {
            // moto takes seconds to list the types, which must hold nothing else up.
            if ["DescribeInstanceTypes", "DescribeSubnets"].iter().any(|action| body.contains(action)) {
                return forward(head, body).map(Some);
            }
            answer(&mut *shared.lock().await, local, head, body).await
        })?;
        let [subnet, image] = [between(&subnet, "subnetId"), between(&image, "imageId")].map(String::from);
        Ok(Self {
            state,
            subnet,
            image,
            group: between(&group, "groupId").into(),
            key: ["AccessKeyId", "SecretAccessKey"].map(|tag| between(&key, tag).into()),
            _moto,
        })
    }

    /// Takes an instance's spot capacity back. From then on, every ended instance gives that as its reason.
    pub async fn interrupt(&self, yard: &Yard, id: &str) -> Result<()> {
        let mut state = self.state.lock().await;
        state.interrupted = true;
        state.terminated.insert(id.into());
        yard.home.enter(|| intervene(&format!("Action=TerminateInstances&InstanceId.1={id}")))
    }
}

/// moto still judges whether the caller may ask.
fn notices(state: &State, action: &str, (status, refusal): (u16, String)) -> (u16, String) {
    let event = "<item><code>instance-retirement</code><description>degraded</description><notBefore>2020-01-01T00:00:00.000Z</notBefore></item>";
    let item = state
        .retiring
        .iter()
        .map(|id| format!("<item><instanceId>{id}</instanceId><eventsSet>{event}</eventsSet></item>"));
    let set = format!("<instanceStatusSet>{}</instanceStatusSet>", String::from_iter(item));
    if status == 403 {
        (status, refusal)
    } else {
        (200, format!("<{action}Response>{set}</{action}Response>"))
    }
}

async fn answer(state: &mut State, local: &Local, head: &str, body: &str) -> Result<Answer> {
    let form: Form = form_urlencoded::parse(body.as_bytes()).into_owned().collect();
    let action = &*form["Action"];
    let lags = action == "DescribeInstances" && state.weather.lags();
    let (status, reply) = match action {
        _ if state.weather.throttles() => return Ok(error(503, "RequestLimitExceeded")),
        "DescribeSpotInstanceRequests" | "DescribeInstanceStatus" => {
            notices(state, action, forward(head, body)?)
        }
        "CreateVolume" => match state.volumes.get(&form["ClientToken"]) {
            Some(reply) => (200, reply.clone()),
            None => {
                let (status, reply) = forward(head, body)?;
                state.volumes.insert(form["ClientToken"].clone(), reply.clone());
                (status, reply)
            }
        },
        "AttachVolume" | "DeleteVolume" if state.attached.contains_key(&form["VolumeId"]) => {
            return Ok(error(400, "VolumeInUse"));
        }
        "AttachVolume" => {
            state.attached.insert(form["VolumeId"].clone(), form["InstanceId"].clone());
            forward(head, body)?
        }
        // moto refuses a repeat.
        "TerminateInstances" if !state.terminated.insert(form["InstanceId.1"].clone()) => {
            (200, "<TerminateInstancesResponse/>".into())
        }
        "TerminateInstances" => {
            for (volume, instance) in
                state.attached.extract_if(.., |_, instance| *instance == form["InstanceId.1"])
            {
                intervene(&format!("Action=DetachVolume&VolumeId={volume}&InstanceId={instance}"))?;
            }
            forward(head, body)?
        }
        "DescribeInstances" if form.contains_key("NextToken") => (200, state.listing.clone()),
        "DescribeInstances" if form.contains_key("MaxResults") => {
            if !lags {
                state.listing = forward(head, body)?.1;
            }
            for (reply, machine) in state.made.values_mut() {
                let described = state.listing.split(between(reply, "instanceId")).nth(1).unwrap_or("");
                if between(described, "name") == "terminated"
                    && std::mem::replace(&mut machine.state, Gone) != Gone
                {
                    local.terminate(&machine.id).await?;
                }
            }
            local.list(&Form::new()).await?;
            (200, "<DescribeInstancesResponse><reservationSet/><nextToken>more</nextToken></DescribeInstancesResponse>".into())
        }
        "DescribeInstances" if lags => return Ok(error(400, "InvalidInstanceID.NotFound")),
        "RunInstances" => {
            let token = form["ClientToken"].clone();
            let first = state.launches.iter().find(|earlier| earlier["ClientToken"] == token);
            ensure!(first.is_none_or(|first| *first == form), "a repeat of a launch has other parameters");
            state.launches.push(form.clone());
            if form.values().any(|value| state.weather.short_of.contains(&&**value)) {
                return Ok(error(500, "InsufficientInstanceCapacity"));
            }
            if !state.made.contains_key(&token) {
                let (status, reply) = forward(head, body)?;
                ensure!(status == 200, "{reply}");
                let launch = Launch { token: token.clone(), shape: Shape::default(), tags: Form::new() };
                let machine = local
                    .launch(&launch, &String::from_utf8(BASE64_STANDARD.decode(&form["UserData"])?)?)
                    .await?;
                state.made.insert(token.clone(), (reply, machine));
                state.weather.note_launch();
            }

            (200, state.made[&token].0.clone())
        }
        _ => forward(head, body)?,
    };
    let is_lost = !action.starts_with("Describe") && state.weather.loses(body.into());
    Ok((!is_lost).then(|| (status, with_addresses(state, reply))))
}

fn with_addresses(state: &State, mut reply: String) -> String {
    // moto gives an ended instance's address to the next.
    for (made, machine) in state.made.values().filter(|(_, machine)| machine.state != Gone) {
        let (theirs, [own, pod]) =
            (format!(">{}<", between(made, "privateIpAddress")), machine.addresses.unwrap());
        let second =
            format!("<privateIpAddressesSet><item><privateIpAddress>{pod}</privateIpAddress></item>");
        let mut parts = reply.split("<privateIpAddressesSet>");
        let first = parts.next().unwrap_or("").to_owned();
        let is_its = |part: &str| format!(">{}<", between(part, "privateIpAddress")) == theirs;
        reply = parts.fold(first, |all, part| {
            all + if is_its(part) { &second } else { "<privateIpAddressesSet>" } + part
        });
        reply = reply.replace(&theirs, &format!(">{own}<"));
    }
    if state.interrupted {
        reply.replace("Client.UserInitiatedShutdown", "Server.SpotInstanceTermination")
    } else {
        reply
    }
}
