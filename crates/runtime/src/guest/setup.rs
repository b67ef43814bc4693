//! The settings of the machine's containerd and kubelet. `scripts/machine.sh` starts each once it has them.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use holdfast_core::guest::MANIFESTS;
use holdfast_core::guest::protocol::Wiring;
use holdfast_core::guest::volumes::ROOT;
use holdfast_fence::host::system_program;
use holdfast_fence::runtime::{containerd_config, kubelet_config};
use serde_json::json;

use super::pause;
use crate::aws::ecr;
use crate::machines::pinned::Pair;
use crate::system::{replace, resolver};

pub const KUBELET: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 10250);

pub fn prepare(dir: &Path, pair: &Pair, dedicated: bool) -> Result<()> {
    fs::create_dir_all(Path::new(ROOT).join(MANIFESTS))?;
    fs::set_permissions(ROOT, fs::Permissions::from_mode(0o700))?;
    fs::create_dir_all(dir.join("cni"))?;
    if dir.join("containerd.toml").exists() {
        return Ok(());
    }
    // The kubelet serves with the guest's own key, and admits only its holder.
    replace(&dir.join("guest.crt"), pair.certificate()?.pem().as_bytes())?;
    replace(&dir.join("guest.key"), pair.own.serialize_pem().as_bytes())?;
    pause::write_image(&dir.join("pause.tar"))?;
    if dedicated {
        fs::create_dir_all(dir.join("providers"))?;
        let _ = symlink(std::env::current_exe()?, dir.join("providers/holdfast"));
        replace(&dir.join("providers.json"), ecr::provider_config().to_string().as_bytes())?;
    }
    let runtime = Some("nvidia-container-runtime").filter(|name| dedicated && system_program(name).is_ok());
    let config = containerd_config(dir, pause::IMAGE, runtime.unwrap_or(""))?;
    Ok(replace(&dir.join("containerd.toml"), config.as_bytes())?)
}

/// Gives the pod its address. It is cheap, and safe to repeat.
pub fn connect(dir: &Path, wiring: &Wiring) -> Result<()> {
    // A cloud's tools put every address of an instance on its interface or among its local routes, and may do so again at any time.
    if UdpSocket::bind((wiring.address, 0)).is_ok() {
        for words in [&["address", "flush", "to"][..], &["route", "flush", "table", "local", "to"]] {
            Command::new(system_program("ip")?).args(words).arg(wiring.address.to_string()).output()?;
        }
    }
    if dir.join("kubelet.json").exists() {
        return Ok(());
    }
    let addresses = json!([{"address": format!("{}/16", wiring.address), "gateway": wiring.gateway}]);
    let ipam = json!({"type": "static", "addresses": addresses, "routes": [{"dst": "0.0.0.0/0"}]});
    let network = json!({"cniVersion": "0.4.0", "name": "pod", "plugins": [{"type": "ptp", "ipam": ipam}]});
    replace(&dir.join("cni/10-pod.conflist"), network.to_string().as_bytes())?;
    // Without it, the kubelet asks DNS for its own name before each of its steps.
    replace(&dir.join("address"), wiring.gateway.to_string().as_bytes())?;
    let own = json!({
        "address": KUBELET.ip(),
        "healthzPort": 0,
        "tlsCertFile": dir.join("guest.crt"),
        "tlsPrivateKeyFile": dir.join("guest.key"),
        "authentication": {"x509": {"clientCAFile": dir.join("guest.crt")}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "staticPodPath": Path::new(ROOT).join(MANIFESTS),
        "clusterDomain": wiring.domain,
        "resolvConf": resolver().unwrap_or(""),
        "makeIPTablesUtilChains": false,
    });
    replace(&dir.join("kubelet.json"), kubelet_config(dir, own).to_string().as_bytes())
        .context("cannot set the kubelet up")
}
