//! A node in network namespaces of its own: a host, a pod behind a masquerading bridge, and a machine outside.

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::time::Duration;

use holdfast_net::capture::{Arrival, Arrivals, Attempt, Capture, Flow, Settings};
use nix::sched::{CloneFlags, setns, unshare};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::task::JoinHandle;

pub const RANGE: &str = "100.70.0.0/16";
pub const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const POD: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 2);
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Netns(File);

impl Netns {
    fn new() -> std::io::Result<Self> {
        let make = || {
            unshare(CloneFlags::CLONE_NEWNET)?;
            File::open("/proc/thread-self/ns/net").map(Self)
        };
        std::thread::spawn(make).join().unwrap()
    }

    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    fn enter<T: Send>(&self, action: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
            action()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    pub fn sh(&self, script: &str) -> String {
        let script = format!("PATH=$PATH:/usr/sbin:/sbin\n{script}");
        let output = self.enter(|| Command::new("sh").args(["-ec", &script]).output().unwrap());
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn connect(&self, to: &str) -> JoinHandle<std::io::Result<TcpStream>> {
        tokio::spawn(self.enter(TcpSocket::new_v4).unwrap().connect(at(to)))
    }

    pub fn listen(&self, on: &str) -> TcpListener {
        let socket = self.enter(TcpSocket::new_v4).unwrap();
        socket.bind(at(on)).unwrap();
        socket.listen(16).unwrap()
    }

    pub fn udp(&self, on: &str) -> UdpSocket {
        let socket = self.enter(|| std::net::UdpSocket::bind(at(on))).unwrap();
        socket.set_nonblocking(true).unwrap();
        UdpSocket::from_std(socket).unwrap()
    }

    /// A socket that takes replies only from `to`.
    pub async fn udp_to(&self, to: &str) -> UdpSocket {
        let socket = self.udp("0.0.0.0:0");
        socket.connect(at(to)).await.unwrap();
        socket
    }
}

pub struct Node {
    pub host: Netns,
    pub pod: Netns,
    pub outside: Netns,
}

impl Node {
    /// `None` where namespaces cannot be made, which in CI is a failure.
    pub fn new() -> Option<Self> {
        let host = match Netns::new() {
            Ok(host) => host,
            Err(why) => {
                assert!(
                    !std::env::var("CI").is_ok_and(|ci| ci == "true"),
                    "this must run in CI, as root: {why}"
                );
                // Unlike eprintln!, a direct write is not captured.
                let _ = writeln!(
                    std::io::stderr(),
                    "\n*** SKIPPED a test of the capture, which needs root: {why} ***"
                );
                return None;
            }
        };
        let (pod, outside) = (Netns::new().unwrap(), Netns::new().unwrap());
        // The Service 10.96.0.10 and the node port 30080 are as kube-proxy makes them.
        host.sh(&format!(
            "echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter
            ip -batch - <<END
            link set lo up
            link add cni0 up mtu 1400 type bridge
            link add pod up mtu 1400 master cni0 type veth peer eth0 mtu 1400 netns {}
            link add eth0 up type veth peer eth0 netns {}
            address add 10.244.0.1/24 dev cni0
            address add {HOST}/24 dev eth0
            route add default via 192.0.2.2\nEND
            nft -f - <<END
            table ip cluster {{
                chain services {{
                    type nat hook prerouting priority dstnat
                    ip daddr 10.96.0.10 dnat to 100.70.0.10
                    ip daddr {HOST} tcp dport 30080 meta mark set 0x4000 dnat to 100.70.0.10:80
                }}
                chain leaving {{
                    type nat hook postrouting priority srcnat
                    meta mark 0x4000 masquerade
                    ip saddr 10.244.0.0/24 ip daddr != 10.244.0.0/24 masquerade
                    ip saddr != 10.244.0.0/24 ip daddr 10.244.0.0/24 masquerade
                }}
            }}\nEND",
            pod.path(),
            outside.path()
        ));
        pod.sh(&format!(
            "ip link set eth0 up; ip address add {POD}/24 dev eth0; ip route add default via 10.244.0.1"
        ));
        outside.sh("ip link set eth0 up; ip address add 192.0.2.2/24 dev eth0");
        Some(Self { host, pod, outside })
    }

    pub async fn gateway(&self) -> (Capture, Arrivals) {
        let capture = Capture::open(settings(&self.host.path())).await.unwrap();
        let arrivals = capture.listen().await.unwrap();
        (capture, arrivals)
    }

    /// All that a gateway could leave behind.
    pub fn state(&self) -> String {
        self.host.sh(
            "ip -brief link | sed 's,[@ ].*,,'; ip -4 route | sed 's/ linkdown//'; ip rule; nft list tables",
        )
    }

    /// The caller's end and the gateway's of a new connection from the pod.
    pub async fn connection(&self, arrivals: &mut Arrivals) -> (TcpStream, TcpStream) {
        let caller = self.pod.connect("100.70.0.9:80");
        let attempt = attempt(arrivals).await;
        assert_eq!(attempt.from().ip(), POD);
        let accepted = attempt.accept().await.unwrap();
        (caller.await.unwrap().unwrap(), accepted)
    }
}

pub fn settings(host: &str) -> Settings {
    Settings {
        node: "far".into(),
        range: RANGE.parse().unwrap(),
        host_namespace: host.into(),
        host_address: Some(HOST),
    }
}

pub fn at(address: &str) -> SocketAddr {
    address.parse().unwrap()
}

#[track_caller]
pub fn soon<T>(future: impl Future<Output = T>) -> impl Future<Output = T> {
    let at = std::panic::Location::caller();
    async move { tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("{at} took too long")) }
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
}

pub async fn attempt(arrivals: &mut Arrivals) -> Attempt {
    let Arrival::Tcp(attempt) = soon(arrivals.next()).await.unwrap() else { panic!("a flow arrived") };
    attempt
}

pub async fn flow(arrivals: &mut Arrivals) -> Flow {
    let Arrival::Udp(flow) = soon(arrivals.next()).await.unwrap() else { panic!("a connection arrived") };
    flow
}
