use anyhow::{Result, ensure};
use holdfast_core::json::Json;
use holdfast_lab::eventually;

use super::dial_home;
use super::rig::*;
use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn dock_scratch() -> Result<()> {
    let rig = Rig::start().await?;
    let ended = Box::pin(run(&rig)).await;
    if let Err(error) = &ended {
        println!("FAILED {error:#}");
        rig.print_logs().await;
        while std::path::Path::new("/tmp/dock-hold").exists() {
            println!(
                "HOLDING {} {}",
                rig.pair.home.kubeconfig().display(),
                rig.pair.remote.kubeconfig().display()
            );
            tokio::time::sleep(std::time::Duration::from_secs(10)).await;
        }
    }
    ended
}

async fn run(rig: &Rig) -> Result<()> {
    let Pair { home, remote, .. } = &rig.pair;
    let (t, began) = (&rig.terminal, std::time::Instant::now());
    let common = format!("--image {OWN_IMAGE} --set podSecurity=restricted --timeout 150s");
    dial_home::turn_round(rig).await?;
    let port = std::net::SocketAddr::from((remote.real_nodes()[0].ip(), 10250));
    ensure!(home.real_nodes()[0].enter(|| Ok(
        std::net::TcpStream::connect_timeout(&port, std::time::Duration::from_secs(1)).is_err()
    ))?);
    rig.peer_with(&format!("{common} --dial-home NodePort")).await?;
    println!("STAGE peered {:?}", began.elapsed());
    Box::pin(dial_home::serves_as_well(rig)).await?;
    println!("STAGE served {:?}", began.elapsed());
    rig.print_logs().await;
    t.run(&format!("unpeer {NODE} --drain --force --yes --timeout 150s --remote-kubeconfig $REMOTE")).await?;
    eventually(PATIENCE, "all to go", || async {
        for cluster in [home, remote] {
            let left = cluster
                .kubectl(&[
                    "get",
                    "ns,pods,svc,secrets,deploy,pdb",
                    "-A",
                    "-l",
                    "holdfast.dev/peering",
                    "-o",
                    "name",
                ])
                .await?;
            ensure!(left.trim().is_empty(), "{left}");
        }
        Ok(())
    })
    .await?;
    println!("STAGE unpeered {:?}", began.elapsed());

    let id = home.api().require(&namespace_path("kube-system")).await?["metadata"]["uid"].text().to_owned();
    let theirs =
        format!("peer {NODE} --half remote --kubeconfig $REMOTE --home-id {id} {common} --credential c.yaml");
    let ours = format!("peer {NODE} --half home {common} --credential c.yaml -n elsewhere");
    t.attempt(&format!("{theirs} --dial-home NodePort")).await?.refuses("needs the address")?;
    t.run(&format!("{theirs} --dial-home {}:30443", home.real_nodes()[1].ip())).await?;
    t.attempt(&ours).await?.refuses("pass --dial-home")?;
    t.run(&format!("{ours} --dial-home NodePort --set dialHome.nodePort=30443")).await?;
    println!("STAGE two owners {:?}", began.elapsed());
    let keys = async || -> Result<Vec<String>> {
        let secret = remote.api().list("/api/v1/secrets?fieldSelector=metadata.name%3Ddialler").await?;
        Ok(secret[0]["data"].entries().map(|(_, key)| key.text().to_owned()).collect())
    };
    let relink = async || {
        let docks = until_all_ready(home, &parts("dock"), 2).await?;
        for dock in &docks {
            home.kubectl(&["delete", "pod", "-n", "elsewhere", name(dock), "--grace-period=1"]).await?;
        }
        until_all_ready(home, &parts("dock"), 2).await
    };
    let before = keys().await?;
    t.run(&format!("{theirs} --rotate")).await?;
    ensure!(keys().await?.len() == 2);
    relink().await?;
    t.run(&ours).await?;
    t.run(&theirs).await?;
    let after = keys().await?;
    ensure!(after.len() == 1 && after != before);
    relink().await?;
    println!("STAGE rotated {:?}", began.elapsed());
    t.run(&format!("unpeer {NODE} --keep --yes --timeout 150s --remote-kubeconfig $REMOTE")).await?;
    rig.peer_with("--timeout 150s --set network.drainSeconds=20").await?;
    println!("STAGE kept and rolled {:?}", began.elapsed());
    t.run(&format!("unpeer {NODE} --abandon --yes --timeout 150s")).await?;
    Ok(())
}
