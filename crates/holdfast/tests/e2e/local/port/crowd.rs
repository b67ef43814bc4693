//! Strangers who hold connections open keep nobody else from a port.

use std::net::TcpStream;

use anyhow::{Result, ensure};
use holdfast_core::api::Kind;
use holdfast_core::ops::rbac::{POLICY_RULES, PolicyRule};
use serde_json::json;

use crate::kit::*;

/// More than a port has room for.
const CROWD: usize = 450;

pub struct Ports {
    metrics: u16,
    webhook: u16,
}

async fn code(url: &str) -> Result<String> {
    curl(&["-o", "/dev/null", "-w", "%{http_code}", "-d", "{}", url]).await
}

impl Ports {
    /// Also gives the agent's flags for them.
    pub async fn prepare(pair: &Pair) -> Result<(Self, Vec<String>)> {
        let ports = Self { metrics: pair.lab.free_port()?, webhook: pair.lab.free_port()? };
        let mut flags = add_webhook(&pair.home, NODE, ports.webhook, json!({})).await?.to_vec();
        flags.push(format!("--metrics-listen=127.0.0.1:{}", ports.metrics));
        let right =
            PolicyRule { kind: Kind::Webhook, subresource: "", namespace: "", verbs: &["get", "patch"] };
        grant(&pair.home, &[&[right], POLICY_RULES].concat()).await?;
        define_policies(&pair.home).await?;
        Ok((ports, flags))
    }

    pub async fn check(&self, pair: &Pair) -> Result<()> {
        // The agent itself answers for the logs of a pod that it has refused.
        let idle = pod_with("idle", json!({"hostPID": true}));
        Space::new(pair, "crowd").await?.refused(&idle, "NotOffloaded", "hostPID").await?;
        // The API server would keep the connection of an earlier call, so it makes none.
        let webhook = format!("https://127.0.0.1:{}/", self.webhook);
        until_true("the webhook", async || Ok(code(&webhook).await? == "200")).await?;
        let mut shut_out = Vec::new();
        for (scheme, port) in [("https", pair.port), ("https", self.webhook), ("http", self.metrics)] {
            let call = || async {
                if port == pair.port {
                    let said = format!("{:?}", pair.home.kubectl(&["logs", "-n", "crowd", "idle"]).await);
                    ensure!(said.contains("has no twin"), "the API server got {said}");
                } else {
                    let code = code(&format!("{scheme}://127.0.0.1:{port}/healthz")).await?;
                    ensure!(code == "200", "port {port} answers {code}");
                }
                Ok(())
            };
            let crowd = (0..CROWD).map(|_| TcpStream::connect(("127.0.0.1", port)));
            let _crowd = crowd.collect::<Result<Vec<_>, _>>()?;
            shut_out.extend(call().await.err());
        }
        ensure!(shut_out.is_empty(), "{shut_out:#?}");
        Ok(())
    }
}
