//! What a single connection is like.

use std::io::ErrorKind;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use holdfast_lab::eventually;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::probe::Port::{Tcp, Udp};
use super::probe::*;
use super::rig::Rig;
use crate::kit::all;

pub async fn reach_any_port(rig: &Rig, four: &Four) -> Result<()> {
    let twin = &four.twins[0];
    for home in &four.home {
        home.way_to(twin).await?;
    }
    // No pod or Service declares these.
    for port in [Tcp(1), Tcp(7443), Tcp(65535), Udp(53), Udp(65535)] {
        twin.listen(port)?;
        for (home, node) in four.home.iter().zip(rig.pair.home.real_nodes()) {
            let to = (twin.ip, port.parts().1).into();
            let from_node = match port {
                Tcp(_) => Call::open(node.enter(tcp)?, to).await.map(|call| call.greeting),
                Udp(_) => ask(node.enter(|| udp(0))?, to).await,
            };
            let from_pod = greet(&home.inside, twin.ip, port).await;
            for (from, greeting) in [(node.name(), from_node), (&home.name, from_pod)] {
                let greeting = greeting.with_context(|| format!("{port:?} from {from}"))?;
                ensure!(greeting.server == twin.name, "{from} got {greeting:?}");
            }
        }
    }
    for home in &four.home {
        for name in [home.service_name(), home.member_name()] {
            let ip = twin.find(&name, home).await?;
            for port in PORTS {
                let greeting =
                    greet(&twin.inside, ip, port).await.with_context(|| format!("{port:?} of {name}"))?;
                ensure!(greeting.caller == twin.ip, "{port:?} of {name} saw {} as {greeting:?}", twin.ip);
            }
        }
    }
    Ok(())
}

pub async fn end_as_they_would_directly(four: &Four) -> Result<()> {
    let [out, _, back, _] = four.crossings();
    let endings = |(from, to)| end(from, to).map(move |ended| ended.context(format!("from {}", from.name)));
    all([endings(out).boxed_local(), endings(back).boxed_local(), refuse(out.0, out.1).boxed_local()]).await
}

async fn refuse(from: &Probe, to: &Probe) -> Result<()> {
    for ip in [from.way_to(to).await?, to.ip] {
        let socket = from.inside.enter(tcp)?;
        let outcome = timeout(PROMPTLY, socket.connect((ip, CLOSED).into())).await?;
        let refused = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused);
        ensure!(refused, "a closed port of {ip} gave {outcome:?}");
    }
    Ok(())
}

async fn end(from: &Probe, to: &Probe) -> Result<()> {
    let (ip, mut rest) = (from.way_to(to).await?, String::new());
    let mut call = from.call(ip, 80).await?;
    call.echo(3_000_000).await?;
    call.stream.write_all(b"last\n").await?;
    call.stream.shutdown().await?;
    timeout(PROMPTLY, call.stream.read_to_string(&mut rest)).await?.context("after a half-close")?;
    ensure!(rest == "last\nbye\n", "after a half-close came {rest:?}");

    let mut call = from.call(ip, 80).await?;
    call.stream.write_all(b"reset\n").await?;
    let outcome = timeout(PROMPTLY, call.stream.read_line(&mut rest)).await?;
    let reset = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::ConnectionReset);
    ensure!(reset, "the server's reset arrived as {outcome:?}");

    let mut call = from.call(ip, 80).await?;
    call.echo(7).await?;
    call.stream.get_ref().set_zero_linger()?;
    drop(call);
    eventually(PROMPTLY, "the caller's reset to arrive", || async {
        ensure!(to.resets.lock().unwrap().iter().any(|last| last.trim().len() == 7));
        Ok(())
    })
    .await?;

    let closed = from.call(ip, CLOSED).await.err().context("a closed port answered")?;
    let kind = closed.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    ensure!(
        matches!(kind, Some(ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset)),
        "a closed port: {closed:#}"
    );
    Ok(())
}
