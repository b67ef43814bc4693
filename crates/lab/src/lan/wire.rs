//! A long cable between two tap devices, since not every kernel has netem.

use std::io;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use tappers::{Interface, Tap};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::netns::Netns;

/// Frames under way in one direction: 100 MB at most.
const CAPACITY: usize = 65_536;
const LARGEST_FRAME: usize = 2048;

/// Dropping it removes the devices.
pub(super) struct Wire(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Wire {
    pub fn lay(netns: &Netns, names: [&str; 2], delay: Duration) -> Result<Self> {
        netns.enter(|| {
            // A thread of its own keeps time however busy the caller's runtime is.
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let open = |name| runtime.block_on(async { tap(name) });
            let (near, far) = (open(names[0])?, open(names[1])?);
            let (laid, lifted) = oneshot::channel();
            let thread = std::thread::spawn(move || {
                runtime.block_on(async move {
                    tokio::select! {
                        _ = carry(&near, &far, delay) => {}
                        _ = carry(&far, &near, delay) => {}
                        _ = lifted => {}
                    }
                });
            });
            Ok(Self(Some((laid, thread))))
        })
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        if let Some((laid, thread)) = self.0.take() {
            drop(laid);
            let _ = thread.join();
        }
    }
}

fn tap(name: &str) -> io::Result<AsyncFd<Tap>> {
    let mut tap = Tap::new_named(Interface::new(name)?)?;
    tap.set_nonblocking(true)?;
    #[expect(deprecated, reason = "its successor is unsafe, and a Tap owns its descriptor")]
    AsyncFd::new(tap)
}

async fn carry(from: &AsyncFd<Tap>, to: &AsyncFd<Tap>, delay: Duration) -> io::Result<()> {
    let (queue, mut queued) = mpsc::channel::<(Instant, Vec<u8>)>(CAPACITY);
    let read = async {
        let mut frame = [0; LARGEST_FRAME];
        loop {
            let length = from.async_io(Interest::READABLE, |tap| tap.recv(&mut frame)).await?;
            // A full wire loses the frame, as does a device that is down.
            let _ = queue.try_send((Instant::now() + delay, frame[..length.min(LARGEST_FRAME)].to_vec()));
        }
    };
    let write = async {
        while let Some((due, frame)) = queued.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            let _ = to.get_ref().send(&frame);
        }
    };
    tokio::select! {
        ended = read => ended,
        () = write => Ok(()),
    }
}
