//! Captures one pod's calls to home's own addresses.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use holdfast_core::api::Instant;
use holdfast_core::network::{FOLDED, Translations};
use holdfast_net::capture::{Arrival, Arrivals, Callers, Capture, Settings, Translator};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::end::End;

/// Each change is worked out from all of home, so changes are gathered for this long.
const GATHERING: Duration = Duration::from_millis(100);

pub struct Tap {
    // First, so that nothing is led to what has gone.
    translator: Translator,
    arrivals: Arrivals,
    _capture: Capture,
}

impl Tap {
    /// `namespace` is the network namespace in which the pod's packets are to be taken.
    pub async fn open(node: &str, namespace: PathBuf, callers: Callers) -> Result<Self> {
        let settings =
            Settings { node: node.into(), range: FOLDED, host_namespace: namespace, host_address: None };
        let capture = Capture::open(settings).await?;
        let translator = capture.translator(callers).await?;
        Ok(Self { translator, arrivals: capture.listen().await?, _capture: capture })
    }

    pub fn translate(&mut self, wanted: Translations) -> Result<()> {
        Ok(self.translator.set(wanted)?)
    }

    /// Keeps the kernel's translations as `news` has them, and tells `applied` of each that it has taken.
    pub async fn run<T, F: Future>(
        self,
        mut news: watch::Receiver<Arc<T>>,
        translations: impl Fn(&T) -> Translations,
        applied: impl Fn(Arc<T>) -> F,
        take: impl Fn(Arrival),
    ) -> Result<Infallible> {
        let Self { _capture, mut arrivals, mut translator } = self;
        let translate = async {
            loop {
                let latest = news.borrow_and_update().clone();
                let wanted = translations(&latest);
                let set = spawn_blocking(move || translator.set(wanted).map(|()| translator));
                translator = set.await?.context("translating home's addresses")?;
                applied(latest).await;
                news.changed().await?;
            }
        };
        let listen = async {
            loop {
                take(arrivals.next().await.context("taking connections")?);
            }
        };
        tokio::select! { failed = translate => failed, failed = listen => failed }
    }
}

/// Keeps `latest` as the core has it.
pub async fn follow<C: 'static, T: Send + Sync + 'static>(
    end: Arc<End<C>>,
    look: fn(&mut C, Instant) -> T,
    latest: watch::Sender<Arc<T>>,
) {
    let mut progress = end.progress.clone();
    while let Some(now) = end.ask(look).await {
        latest.send_replace(Arc::new(now));
        tokio::time::sleep(GATHERING).await;
        let _ = progress.changed().await;
    }
}
