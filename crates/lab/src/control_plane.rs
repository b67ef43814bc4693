//! The four processes that make a cluster.

use std::collections::HashMap;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_fence::tools::{Tools, output};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::api::Api;
use crate::audit::Audit;
use crate::kubeconfig::User;
use crate::lan::Host;
use crate::netns::Endpoint;
use crate::pki::{Authority, new_key};
use crate::ports::loopback;
use crate::process::Process;
use crate::proxy::Proxy;
use crate::site::Site;
use crate::spec::ClusterSpec;
use crate::task::lock;
use crate::{audit, netns};

/// Generous, because many labs may share a small machine. A process that exits fails at once.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(120);

/// A part of the control plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Component {
    /// etcd.
    Etcd,
    /// kube-apiserver.
    ApiServer,
    /// kube-controller-manager.
    Controllers,
    /// kube-scheduler.
    Scheduler,
}

impl Component {
    /// In starting order.
    pub(crate) const ALL: [Self; 4] = [Self::Etcd, Self::ApiServer, Self::Controllers, Self::Scheduler];

    fn program(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::Controllers => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }
}

pub(crate) struct ControlPlane {
    pub site: Arc<Site>,
    pub spec: ClusterSpec,
    pub number: u8,
    pub dir: PathBuf,
    pub tools: Tools,
    pub ca: Authority,
    /// Its place on the lab's network, if it has one.
    pub host: Option<Host>,
    /// Where the API server listens.
    pub inside: Endpoint,
    /// Where the host reaches it.
    pub outside: SocketAddr,
    /// The lab's own client, which the audit log leaves out.
    pub api: Api,
    pub audit: Audit,
    etcd: Endpoint,
    etcd_peer: SocketAddr,
    running: Mutex<HashMap<Component, Arc<Process>>>,
}

impl ControlPlane {
    /// Lays out ports and files. Starts no process.
    pub fn prepare(
        site: Arc<Site>,
        spec: ClusterSpec,
        number: u8,
        tools: Tools,
        host: Option<Host>,
    ) -> Result<Self> {
        let netns = host.as_ref().map(|host| host.netns.clone());
        let outside = loopback(site.port()?);
        let addr = host.as_ref().map_or(outside, |host| (host.ip, 6443).into());
        let inside = Endpoint { netns: netns.clone(), addr };
        if host.is_some() {
            site.keep(Proxy::start(Endpoint { netns: None, addr: outside }, inside.clone())?)?;
        }
        let ca = Authority::new(&spec.name)?;
        let plane = Self {
            dir: site.dir.join("clusters").join(&spec.name),
            api: User::system("system:lab").api(&ca, outside)?,
            audit: Audit { path: site.logs.join(format!("{}-audit.log", spec.name)) },
            etcd: Endpoint { netns, addr: loopback(site.port()?) },
            etcd_peer: loopback(site.port()?),
            running: Mutex::default(),
            site,
            spec,
            number,
            tools,
            ca,
            host,
            inside,
            outside,
        };
        plane.write_files()?;
        Ok(plane)
    }

    fn write_files(&self) -> Result<()> {
        let server = self.ca.server(&[
            "127.0.0.1",
            &self.inside.addr.ip().to_string(),
            &format!("10.{}.0.1", 200 + self.number),
            "localhost",
            "kubernetes",
            "kubernetes.default",
            "kubernetes.default.svc",
            "kubernetes.default.svc.cluster.local",
        ])?;
        let to_kubelet =
            self.ca.client("kube-apiserver-kubelet-client", &["system:masters".into()], false)?;
        let tokens = new_key()?;
        fs::create_dir_all(&self.dir)?;
        for (name, content) in [
            ("ca.crt", self.ca.cert.pem()),
            ("ca.key", self.ca.key.serialize_pem()),
            ("server.crt", server.cert_pem()),
            ("server.key", server.key_pem()),
            ("kubelet-client.crt", to_kubelet.cert_pem()),
            ("kubelet-client.key", to_kubelet.key_pem()),
            ("tokens.pub", tokens.public_key_pem()),
            ("tokens.key", tokens.serialize_pem()),
            ("audit-policy.json", audit::policy().to_string()),
        ] {
            fs::write(self.dir.join(name), content)?;
        }
        for program in [Component::Controllers.program(), Component::Scheduler.program()] {
            let path = self.dir.join(format!("{program}.kubeconfig"));
            self.write_kubeconfig(&path, &User::system(&format!("system:{program}")), self.inside.addr)?;
        }
        Ok(())
    }

    pub fn write_kubeconfig(&self, path: &Path, user: &User, server: SocketAddr) -> Result<()> {
        user.write_kubeconfig(path, &self.spec.name, &self.ca, server)
    }

    pub fn etcd_dir(&self) -> PathBuf {
        self.dir.join("etcd")
    }

    pub fn process(&self, component: Component) -> Option<Arc<Process>> {
        lock(&self.running).get(&component).filter(|process| process.exit_status().is_none()).cloned()
    }

    pub fn stop(&self, component: Component) {
        if let Some(process) = lock(&self.running).remove(&component) {
            process.kill();
        }
    }

    pub async fn start(&self, component: Component) -> Result<()> {
        if self.process(component).is_some() {
            return Ok(());
        }
        let program = self.tools.path(component.program()).await?;
        let mut command = netns::command(self.inside.netns.as_ref(), &program)?;
        // Proxy settings and ETCD_* variables would change what these programs do.
        command.env_clear().envs(std::env::var_os("GOGC").map(|percent| ("GOGC", percent)));
        command.current_dir(&self.dir).args(match component {
            Component::Etcd => self.etcd_flags(&program).await?,
            Component::ApiServer => self.apiserver_flags(),
            Component::Controllers => self.controller_flags(),
            Component::Scheduler => client_flags(component),
        });
        let process =
            self.site.spawn(&format!("{}-{}", self.spec.name, component.program()), &mut command)?;
        process.ready(START_TIMEOUT, || self.probe(component, &process)).await?;
        lock(&self.running).insert(component, Arc::new(process));
        Ok(())
    }

    /// It forwards nothing, so no name outside the cluster resolves.
    pub async fn start_dns(&self) -> Result<()> {
        let ip = self.inside.addr.ip();
        let zone = "kubernetes cluster.local in-addr.arpa {\npods insecure\nkubeconfig inside.kubeconfig";
        fs::write(
            self.dir.join("Corefile"),
            format!(".:53 {{\nbind {ip}\nerrors\n{zone} {}\nttl 1\n}}\n}}\n", self.spec.name),
        )?;
        let mut command = netns::command(self.inside.netns.as_ref(), self.tools.path("coredns").await?)?;
        let process = self
            .site
            .spawn(&format!("{}-coredns", self.spec.name), command.env_clear().current_dir(&self.dir))?;
        let server = Endpoint { netns: self.inside.netns.clone(), addr: (ip, 53).into() };
        process.ready(START_TIMEOUT, || server.connect()).await?;
        self.site.keep(process)
    }

    async fn probe(&self, component: Component, process: &Process) -> Result<()> {
        let api = self.api.with_timeout(Duration::from_secs(5));
        match component {
            Component::Etcd => {
                let mut stream = self.etcd.connect().await?;
                stream.write_all(b"GET /health HTTP/1.0\r\n\r\n").await?;
                let mut reply = String::new();
                stream.read_to_string(&mut reply).await?;
                ensure!(reply.contains(r#""health":"true""#), "etcd says {reply}");
            }
            Component::ApiServer => drop(api.require("/readyz").await?),
            Component::Controllers
                if !self.spec.controller_flags.iter().any(|flag| flag.starts_with("--controllers")) =>
            {
                // No pod is admitted before this account exists.
                api.require("/api/v1/namespaces/default/serviceaccounts/default").await?;
            }
            // These serve no port, so surviving their flags is all that there is to see.
            Component::Controllers | Component::Scheduler => {
                process.log().contains("] ").then_some(()).context("it has logged nothing")?;
            }
        }
        Ok(())
    }

    async fn etcd_flags(&self, program: &Path) -> Result<Vec<String>> {
        let (client, peer) = (self.etcd.addr, self.etcd_peer);
        let mut flags = vec![
            format!("--data-dir={}", self.etcd_dir().display()),
            format!("--listen-client-urls=http://{client}"),
            format!("--advertise-client-urls=http://{client}"),
            format!("--listen-peer-urls=http://{peer}"),
            format!("--initial-advertise-peer-urls=http://{peer}"),
            format!("--initial-cluster=default=http://{peer}"),
        ];
        // A lone member needs no heartbeats, but it waits out an election whenever it starts.
        flags.extend(words("--logger=zap --log-level=warn --heartbeat-interval=80 --election-timeout=400"));
        // Some versions that have this flag leave it out of their help, so try it.
        let mut probe = netns::command(None, program)?;
        probe.args(["--unsafe-no-fsync", "--version"]);
        if output(probe, START_TIMEOUT).await.is_ok() {
            flags.push("--unsafe-no-fsync".into());
        }
        Ok(flags)
    }

    fn apiserver_flags(&self) -> Vec<String> {
        let addr = self.inside.addr;
        let mut flags = vec![
            format!("--etcd-servers=http://{}", self.etcd.addr),
            format!("--bind-address={}", addr.ip()),
            format!("--advertise-address={}", addr.ip()),
            format!("--secure-port={}", addr.port()),
            format!("--service-cluster-ip-range=10.{}.0.0/16", 200 + self.number),
            format!("--service-account-issuer=https://{}.lab.test", self.spec.name),
            format!("--audit-log-path={}", self.audit.path.display()),
        ];
        flags.extend(words(
            "--tls-cert-file=server.crt --tls-private-key-file=server.key --client-ca-file=ca.crt --cert-dir=.
             --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction --allow-privileged
             --service-account-key-file=tokens.pub --service-account-signing-key-file=tokens.key
             --kubelet-client-certificate=kubelet-client.crt --kubelet-client-key=kubelet-client.key
             --kubelet-preferred-address-types=InternalIP,Hostname
             --audit-policy-file=audit-policy.json --audit-log-maxsize=1000000",
        ));
        if self.host.is_none() {
            // Endpoints may not hold a loopback address.
            flags.push("--endpoint-reconciler-type=none".into());
        } else {
            // No kube-proxy runs beside the API server, so it must call a webhook's pods directly.
            flags.push("--enable-aggregator-routing".into());
        }
        flags.extend(self.spec.apiserver_flags.iter().cloned());
        flags
    }

    fn controller_flags(&self) -> Vec<String> {
        let mut flags = client_flags(Component::Controllers);
        flags.extend(words(
            "--service-account-private-key-file=tokens.key --root-ca-file=ca.crt
             --cluster-signing-cert-file=ca.crt --cluster-signing-key-file=ca.key --flex-volume-plugin-dir=flex",
        ));
        flags.extend(self.spec.controller_flags.iter().cloned());
        flags
    }
}

fn client_flags(component: Component) -> Vec<String> {
    let mut flags = words("--leader-elect=false --secure-port=0 --kube-api-qps=1000 --kube-api-burst=2000");
    flags.push(format!("--kubeconfig={}.kubeconfig", component.program()));
    flags
}

fn words(flags: &str) -> Vec<String> {
    flags.split_whitespace().map(str::to_owned).collect()
}
