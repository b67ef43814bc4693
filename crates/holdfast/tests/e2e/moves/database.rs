//! PostgreSQL in a StatefulSet, and a client that remembers what it was told is stored.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::{eventually, postgres_home};
use serde_json::json;

use super::classless;
use crate::kit::*;

pub const POSTGRES: &str = "lab.test/postgres:1";
const SCRIPT: &str = "[ -e /data/pg ] || { initdb --no-sync --no-locale -A trust /data/pg &&
    echo 'host all all all trust' >>/data/pg/pg_hba.conf && echo 'create table rows (id int)' | postgres --single -D /data/pg postgres; }
    postgres -D /data/pg -h 0.0.0.0 -k /tmp -c fsync=off -c jit=off & trap 'kill -INT $!; wait' TERM; wait";

pub struct Database<'a> {
    pub space: Space<'a>,
    address: String,
    acknowledged: Mutex<BTreeSet<u64>>,
}

impl<'a> Database<'a> {
    pub async fn start(space: Space<'a>) -> Result<Self> {
        let main = json!({
            "image": POSTGRES, "command": ["sh", "-c", SCRIPT], "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            "readinessProbe": {"tcpSocket": {"port": 5432}, "periodSeconds": 1},
        });
        let user = json!({"runAsUser": 65534, "runAsGroup": 65534, "runAsNonRoot": true});
        let set = templated(plain("db", 1), json!({"spec": {"containers": [main], "securityContext": user}}));
        space
            .create(
                "statefulsets",
                &merged(set, json!({"spec": {"volumeClaimTemplates": [classless("data", "1Gi")]}})),
            )
            .await?;
        let service = space
            .create("services", &merged(service("db"), json!({"spec": {"ports": [{"port": 5432}]}})))
            .await?;
        let address = service["spec"]["clusterIP"].text().into();
        let database = Self { space, address, acknowledged: Mutex::default() };
        database.is_on("home-node-1").await.map(|()| database)
    }

    /// The numbers that it prints before it ends or is cut off.
    async fn psql(&self, script: &str) -> Result<(bool, Vec<u64>)> {
        let mut psql = self.space.pair.home.real_nodes()[0].command("timeout")?;
        psql.arg("10").arg(postgres_home()?.join("bin/psql")).env("PGCONNECT_TIMEOUT", "2");
        psql.args(["-h", &self.address, "-U", "nobody", "-d", "postgres", "-qtAX", "-v", "ON_ERROR_STOP=1"]);
        let said = Said::hearing(psql, Some(script)).await?;
        Ok((said.code == 0, said.out.lines().filter_map(|line| line.parse().ok()).collect()))
    }

    pub async fn under_load(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let load = async {
            for batch in 0u64.. {
                let insert = |row| {
                    format!(
                        "insert into rows values ({}) returning id; select pg_sleep(0.02);\n",
                        batch * 50 + row
                    )
                };
                let (is_whole, stored) = self.psql(&(0..50).map(insert).collect::<String>()).await?;
                self.acknowledged.lock().unwrap().extend(stored);
                tokio::time::sleep(Duration::from_millis(if is_whole { 0 } else { 500 })).await;
            }
            Ok(())
        };
        tokio::select! { done = work => done, failed = load => failed }
    }

    /// Also shows that it has every row that it has acknowledged.
    pub async fn is_on(&self, node: &str) -> Result<()> {
        let is_there = self
            .space
            .until("pods/db-0", |pod| is_ready(pod) && !is_terminating(pod) && node_of(pod) == node)
            .await;
        self.space.pair.explained(is_there).await?;
        let before = self.acknowledged.lock().unwrap().clone();
        let stored = eventually(PATIENCE, "the rows", || async {
            let (is_whole, stored) = self.psql("select id from rows").await?;
            ensure!(is_whole, "it does not answer");
            Ok(BTreeSet::from_iter(stored))
        });
        let stored = stored.await?;
        ensure!(
            before.is_subset(&stored),
            "{} acknowledged rows are lost",
            before.difference(&stored).count()
        );
        println!("on {node}, all {} acknowledged rows are there", before.len());
        let has_grown =
            async || Ok(before.is_empty() || self.acknowledged.lock().unwrap().len() > before.len());
        until_true("more rows", has_grown).await
    }
}
