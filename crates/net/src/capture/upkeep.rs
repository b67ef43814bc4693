//! A thread that puts back what others remove from the host. It is apart because the kernel can keep it waiting.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;

use super::host::Host;
use crate::lock;

const PERIOD: Duration = Duration::from_secs(1);

/// Dropping it leaves the host too, but does not wait for that.
pub(super) struct Upkeep {
    stop: mpsc::Sender<oneshot::Sender<()>>,
    fault: Arc<Mutex<Option<String>>>,
}

impl Upkeep {
    pub fn start(mut host: Host) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let upkeep = Self { stop, fault: Arc::default() };
        let fault = upkeep.fault.clone();
        std::thread::Builder::new().name("upkeep".into()).spawn(move || {
            let waiter = loop {
                match stopped.recv_timeout(PERIOD) {
                    Err(RecvTimeoutError::Timeout) => {
                        note(&fault, host.repair().err().map(|error| error.to_string()))
                    }
                    waiter => break waiter,
                }
            };
            if let Err(error) = host.leave() {
                tracing::warn!(%error, "could not remove the gateway's device or routing rule");
            }
            *lock(&fault) = Some("the gateway has given up the range".into());
            drop(waiter);
        })?;
        Ok(upkeep)
    }

    pub fn fault(&self) -> Option<String> {
        lock(&self.fault).clone()
    }

    pub async fn stop(&self) {
        let (waiter, left) = oneshot::channel();
        // Whether the thread has ended already or ends now, it drops the waiter.
        drop(self.stop.send(waiter));
        let _ = left.await;
    }
}

fn note(fault: &Mutex<Option<String>>, now: Option<String>) {
    if std::mem::replace(&mut *lock(fault), now.clone()) != now {
        match now {
            Some(why) => tracing::warn!(why, "the range does not lead to this gateway"),
            None => tracing::info!("the range leads to this gateway again"),
        }
    }
}
