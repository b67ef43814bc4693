//! A machine's end of the links, inside its guest.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use holdfast_core::guest::protocol::Wiring;
use holdfast_core::network::{Diversion, OUTPOST_PORT, Outpost};
use holdfast_net::capture::Callers;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::end::{End, Progress};
use super::far_end::Credentials;
use super::tap::Tap;
use super::{captured, far_end, tap};
use crate::machines::link_keys::GuestKeys;
use crate::{drive, server};

/// What a guest needs to join the network. It comes with its pod's manifest.
#[derive(Serialize, Deserialize)]
pub struct Invitation {
    pub keys: GuestKeys,
    pub awaited: Vec<Ipv4Addr>,
}

struct Shell {
    end: End<Outpost>,
}

impl far_end::Shell for Shell {
    type Core = Outpost;

    fn end(&self) -> &End<Outpost> {
        &self.end
    }
}

/// Returns once the pod's calls are captured. What it returns carries them, and ends only in an error.
pub async fn open(
    invitation: Invitation,
    wiring: &Wiring,
) -> Result<impl Future<Output = anyhow::Error> + use<>> {
    let (pod, address) = (wiring.address, wiring.gateway);
    let listener = server::listen((address, OUTPOST_PORT).into(), "machine")?;
    let callers = Callers::Routed { pod, port: OUTPOST_PORT, address };
    let mut tap = Tap::open("machine", "/proc/self/ns/net".into(), callers).await?;
    let mut core = Outpost::new(invitation.awaited);
    let first = core.diversion(Default::default());
    tap.translate(first.translations.clone())?;

    let (end, core, questions) = End::new(core, |core| Progress { ready: true, edition: core.edition() });
    let (shell, mut tasks) = (Arc::new(Shell { end }), JoinSet::new());
    let (_, identity) = watch::channel(Some(Arc::new(invitation.keys.identity()?)));
    tasks.spawn(async move { drop(drive(core, &[], questions, std::future::pending()).await) });
    far_end::start(&mut tasks, &shell, listener, Credentials { name: "machine".into(), identity });
    let ((latest, news), asking) = (watch::channel(Arc::new(first)), shell.clone());
    tasks.spawn(async move { tap::follow(&asking.end, Outpost::diversion, &latest).await });
    Ok(async move {
        let applied = |taken: Arc<Diversion>| shell.end.ask(move |core, _| core.diverted(&taken));
        let carry = tap.run(
            news,
            |it| it.translations.clone(),
            applied,
            |arrival| {
                let ((protocol, _, to), salt, shell) =
                    (captured::ends(&arrival), fastrand::u64(..), shell.clone());
                let judge = move |core: &mut Outpost, now| core.outbound(now, protocol, to, salt);
                tokio::spawn(async move { shell.end.take(arrival, judge).await });
            },
        );
        tokio::select! { Err(error) = carry => error, Err(error) = super::supervise(&mut tasks) => error }
    })
}
