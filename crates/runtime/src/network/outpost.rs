//! A machine's end of the links, inside its guest.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use holdfast_core::guest::protocol::Wiring;
use holdfast_core::network::{Diversion, OUTPOST_PORT, Outpost};
use holdfast_net::capture::Callers;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::end::End;
use super::far_end::Credentials;
use super::tap::Tap;
use super::{captured, far_end, tap};
use crate::machines::link_keys::GuestKeys;
use crate::server;

/// What a guest needs to join the network. It comes with its pod's manifest.
#[derive(Serialize, Deserialize)]
pub struct Invitation {
    pub keys: GuestKeys,
    pub awaited: Vec<Ipv4Addr>,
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

    let (end, mut tasks) = End::start(core, |_| true, Outpost::edition, None);
    let (_, identity) = watch::channel(Some(Arc::new(invitation.keys.identity()?)));
    let own = Credentials { name: "machine".into(), identity };
    far_end::start(&mut tasks, &end, listener, own, far_end::refuse);
    let (latest, news) = watch::channel(Arc::new(first));
    tasks.spawn(tap::follow(end.clone(), Outpost::diversion, latest));
    Ok(async move {
        let applied = |taken: Arc<Diversion>| end.ask(move |core, _| core.diverted(&taken));
        let carry = tap.run(
            news,
            |it| it.translations.clone(),
            applied,
            |arrival| {
                let ((protocol, _, to), salt, end) =
                    (captured::ends(&arrival), fastrand::u64(..), end.clone());
                let judge = move |core: &mut Outpost, now| core.outbound(now, protocol, to, salt);
                tokio::spawn(async move { end.take(arrival, judge).await });
            },
        );
        tokio::select! { Err(error) = carry => error, Err(error) = super::supervise(&mut tasks) => error }
    })
}
