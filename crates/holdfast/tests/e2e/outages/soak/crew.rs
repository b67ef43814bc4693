//! Two agents and a keeper, and the faults of processes.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use fastrand::Rng;
use holdfast_lab::Process;

use super::faults::Links;
use super::{Soak, pause};
use crate::kit::*;
use crate::outages::rig::Rig;

const FLAGS: [&str; 4] = ["--partition-grace", "5s", "--orphan-quarantine", "10s"];

enum Role {
    Agent { home: PathBuf, remote: PathBuf, port: u16 },
    Keeper(PathBuf),
}

impl Role {
    fn spawn(&self, rig: &Rig) -> Result<Process> {
        match self {
            Self::Agent { home, remote, port } => rig.agent_with(home, remote, *port, &FLAGS),
            Self::Keeper(kubeconfig) => rig.keeper(kubeconfig),
        }
    }
}

/// Every program logs this once its start-up checks have passed.
const STARTED: &str = "the link to the";

/// The first agent is on the rig's links, the second on those that see requests. Then the keeper.
pub struct Crew(Vec<(Role, Process)>);

impl Crew {
    pub async fn start(rig: &Rig, links: &Links) -> Result<Self> {
        let agent = |home: &PathBuf, remote: &PathBuf, port| Role::Agent {
            home: home.clone(),
            remote: remote.clone(),
            port,
        };
        let roles = [
            agent(&rig.to_home.kubeconfig, &rig.to_remote.kubeconfig, rig.port),
            agent(&links.home.kubeconfig, &links.remote.kubeconfig, rig.lab.free_port()?),
            Role::Keeper(rig.keeper_kubeconfig(&links.keeper).await?),
        ];
        let members = roles.into_iter().map(|role| role.spawn(rig).map(|process| (role, process)));
        Ok(Self(members.collect::<Result<_>>()?))
    }

    pub async fn suffer(&mut self, soak: &Soak<'_>, mut rng: Rng) -> Result<()> {
        while soak.goes_on() {
            let leader = usize::from(soak.rig.leader().await.is_ok_and(|port| port != soak.rig.port));
            let (who, victims) = match rng.u32(..8) {
                0..4 => ("the leader", vec![leader]),
                4 => ("the standby", vec![1 - leader]),
                5 => ("both agents", vec![0, 1]),
                _ => ("the keeper", vec![2]),
            };
            let signal = ["SIGKILL", "SIGKILL", "SIGSTOP", "SIGTERM"][rng.usize(..4)];
            self.restart_exited(soak)?;
            soak.fault(&format!("{signal} to {who}"));
            for process in victims.iter().map(|&victim| &self.0[victim].1) {
                match signal {
                    "SIGSTOP" => process.freeze().await?,
                    "SIGTERM" => drop(process.terminate(PATIENCE).await?),
                    _ => process.kill(),
                }
            }
            let longest = [2, 12, 30][rng.usize(..3)];
            pause(&mut rng, 0..longest).await;
            for victim in victims {
                let (role, process) = &mut self.0[victim];
                if signal == "SIGSTOP" { process.thaw()? } else { *process = role.spawn(soak.rig)? }
            }
            for _ in 0..rng.u32(1..10) {
                pause(&mut rng, 1..3).await;
                self.restart_exited(soak)?;
            }
        }
        Ok(())
    }

    /// Stands in for a Deployment. A program may refuse to start during a fault, but never quit later.
    fn restart_exited(&mut self, soak: &Soak) -> Result<()> {
        for (role, process) in &mut self.0 {
            if let Some(status) = process.exit_status() {
                ensure!(!process.log().contains(STARTED), "it quit with {status}:\n{}", process.log_tail(40));
                soak.count("a program refused to start");
                *process = role.spawn(soak.rig)?;
            }
        }
        Ok(())
    }

    pub fn log_tails(&self) -> String {
        let tail = |(_, process): &(Role, Process)| {
            format!("--- {}\n{}\n", process.log_path().display(), process.log_tail(30))
        };
        self.0.iter().map(tail).collect()
    }

    /// Brings everyone back, once the faults have stopped.
    pub async fn muster(&mut self, soak: &Soak<'_>) -> Result<()> {
        for member in 0..self.0.len() {
            if until_logged(&self.0[member].1, STARTED).await.is_err() {
                self.restart_exited(soak)?;
                until_logged(&self.0[member].1, STARTED).await?;
            }
        }
        self.restart_exited(soak)
    }
}
