//! moto as EC2, behind a proxy that joins each instance to a local machine which runs its user data.
//!
//! The proxy also adds what AWS documents and moto lacks: idempotent launches, a second private address, empty
//! pages, throttling, a lack of capacity, and instances that do not show at once.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use holdfast_core::api::Shape;
use holdfast_core::model::fleet::State::Gone;
use holdfast_core::model::fleet::{Launch, Machine};
use holdfast_lab::{Process, eventually};
use holdfast_runtime::machines::Driver;
use holdfast_runtime::machines::local::{Local, Options};

use super::yard::Yard;
use crate::kit::PATIENCE;

const MOTO: &str = "127.0.0.1:5000";
pub const ENDPOINT: &str = "http://127.0.0.1:5001";
/// As a machine reaches the proxy.
pub const PROGRAMS: &str = "http://10.9.0.1:5001/programs-{arch}.tar";
const LAG: Duration = Duration::from_secs(2);

pub type Form = BTreeMap<String, String>;

#[derive(Default)]
pub struct State {
    /// Every launch that was asked for, repeats and refused ones included.
    pub launches: Vec<Form>,
    pub lose_next_reply: bool,
    /// Launches with this value are refused.
    pub short_of: Vec<&'static str>,
    /// By token, the reply and the machine.
    made: BTreeMap<String, (String, Machine)>,
    launched_at: Option<Instant>,
    interrupted: bool,
    listing: String,
    calls: u32,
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

fn error(status: u16, code: &str) -> Option<(u16, String)> {
    let error = format!("<Error><Code>{code}</Code><Message>planted</Message></Error>");
    Some((status, format!("<Response><Errors>{error}</Errors></Response>")))
}

impl Cloud {
    pub async fn start(yard: &Yard, programs: PathBuf) -> Result<Self> {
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
            serde_json::from_str(include_str!("../../../../../deploy/ec2-policy.json"))?;
        for statement in policy["Statement"].as_array_mut().context("the policy has no statement")? {
            *statement =
                serde_json::json!({"Effect": "Allow", "Action": statement["Action"], "Resource": "*"});
        }
        let policy: String = form_urlencoded::byte_serialize(policy.to_string().as_bytes()).collect();
        call("iam", "Action=CreateUser&UserName=agent")?;
        call("iam", &format!("Action=PutUserPolicy&UserName=agent&PolicyName=p&PolicyDocument={policy}"))?;
        let key = call("iam", "Action=CreateAccessKey&UserName=agent")?;

        let (state, dir) = (Arc::<Mutex<State>>::default(), yard.state.clone());
        let shared = state.clone();
        yard.home.enter(move || {
            post("/moto-api/reset-auth", "ec2", "0")?;
            let listener = TcpListener::bind("0.0.0.0:5001")?;
            let local =
                Local::open(Options { dir, range: Some("10.9.0.0/24".parse()?), ..Options::default() })?;
            // A thread starts in the network namespace of the one that made it.
            Ok(std::thread::spawn(move || {
                std::thread::scope(|scope| {
                    for socket in listener.incoming().flatten() {
                        scope.spawn(|| {
                            converse(socket, &shared, &local, &programs)
                                .map_err(|error| eprintln!("the cloud: {error:#}"))
                        });
                    }
                });
            }))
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
    pub fn interrupt(&self, yard: &Yard, id: &str) -> Result<()> {
        self.state.lock().unwrap().interrupted = true;
        yard.home.enter(|| {
            post("/moto-api/reset-auth", "ec2", "inf")?;
            post("/", "ec2", &format!("Action=TerminateInstances&InstanceId.1={id}"))?;
            post("/moto-api/reset-auth", "ec2", "0").map(drop)
        })
    }

    pub fn instances(&self) -> usize {
        self.state.lock().unwrap().made.len()
    }
}

fn converse(mut socket: TcpStream, state: &Mutex<State>, local: &Local, programs: &Path) -> Result<()> {
    let mut reader = BufReader::new(socket.try_clone()?);
    let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: String = lines.map(|line| line + "\r\n").collect();
    if head.starts_with(&format!("GET /programs-{}.tar", holdfast_fence::host::go_arch())) {
        let mut file = std::fs::File::open(programs)?;
        write!(socket, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", file.metadata()?.len())?;
        return Ok(std::io::copy(&mut file, &mut socket).map(drop)?);
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).context("no length")?;
    let mut body = String::new();
    reader.take(length.parse()?).read_to_string(&mut body)?;
    // moto takes seconds to list the types, which must hold nothing else up.
    let answer = if ["DescribeInstanceTypes", "DescribeSubnets"].iter().any(|action| body.contains(action)) {
        Some(forward(&head, &body)?)
    } else {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        runtime.block_on(answer(&mut state.lock().unwrap(), local, &head, &body))?
    };
    let Some((status, reply)) = answer else { return Ok(()) };
    let length = reply.len();
    Ok(write!(socket, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{reply}")?)
}

/// Nothing if the reply is lost.
async fn answer(state: &mut State, local: &Local, head: &str, body: &str) -> Result<Option<(u16, String)>> {
    let form: Form = form_urlencoded::parse(body.as_bytes()).into_owned().collect();
    let lags = state.launched_at.is_some_and(|at| at.elapsed() < LAG);
    state.calls += 1;
    let (status, reply) = match &*form["Action"] {
        _ if state.calls.is_multiple_of(11) => return Ok(error(503, "RequestLimitExceeded")),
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
            if form.values().any(|value| state.short_of.contains(&&**value)) {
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
                state.launched_at = Some(Instant::now());
            }
            if std::mem::take(&mut state.lose_next_reply) {
                return Ok(None);
            }
            (200, state.made[&token].0.clone())
        }
        _ => forward(head, body)?,
    };
    Ok(Some((status, with_addresses(state, reply))))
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
