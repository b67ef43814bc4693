//! One connection within a link.

use std::sync::Arc;

use tokio::sync::{Notify, SemaphorePermit};
use tokio::time::Instant;

use super::Link;
use crate::mux::{Channel, Mux};
use crate::wire::{Broken, Frame, HEAD, LARGEST_DATA, Refusal};

/// A write of up to this size does not wait behind bulk.
pub(crate) const SMALL: usize = 4096;

/// Dropping it before both directions have ended resets it.
pub struct Stream {
    link: Link,
    id: u32,
    bell: Arc<Notify>,
}

/// The right to send up to `size` bytes at once.
pub(crate) struct Room<'a> {
    stream: &'a Stream,
    pub size: usize,
    lane: usize,
    permit: SemaphorePermit<'a>,
}

impl Stream {
    pub(super) fn new(link: Link, id: u32, bell: Arc<Notify>) -> Self {
        Self { link, id, bell }
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    async fn wait<T>(&self, mut look: impl FnMut(&mut Mux) -> Option<T>) -> T {
        loop {
            let rung = self.bell.notified();
            if let Some(found) = self.link.with(|state| look(&mut state.mux)) {
                return found;
            }
            rung.await;
        }
    }

    async fn wait_for<T>(&self, look: impl Fn(&Channel) -> Option<T>) -> T {
        self.wait(|mux| look(mux.channel(self.id)?)).await
    }

    fn say(&self, frame: Frame) {
        self.link.with(|state| state.mux.say(self.id, frame));
    }

    /// For a stream that the other end opened, before anything is sent on it.
    pub fn accept(&self) {
        self.say(Frame::Accept);
    }

    pub fn refuse(self, refusal: Refusal) {
        self.say(Frame::Refuse(refusal));
    }

    /// For a stream that this end opened. If it broke first, what was sent may have been passed on.
    pub async fn answer(&self) -> Result<Result<(), Refusal>, Broken> {
        self.wait_for(|channel| channel.answer.clone().map(Ok).or(channel.broken.map(Err))).await
    }

    pub async fn broken(&self) -> Broken {
        self.wait_for(|channel| channel.broken).await
    }

    /// Nothing at the end. What arrived before a reset comes before it.
    pub async fn receive(&self) -> Result<Option<Vec<u8>>, Broken> {
        self.wait(|mux| mux.take(Instant::now(), self.id)).await
    }

    /// Streams get room in the order in which they ask.
    pub(crate) async fn room(&self, wanted: usize) -> Result<Room<'_>, Broken> {
        let credit =
            self.wait_for(|it| it.broken.map(Err).or((it.credit > 0).then_some(Ok(it.credit)))).await?;
        let (size, lane) = (wanted.min(credit).min(LARGEST_DATA), usize::from(wanted > SMALL));
        let permit = self.link.0.room[lane].acquire_many((size + HEAD) as u32).await;
        Ok(Room { stream: self, size, lane, permit: permit.map_err(|_| Broken::LinkLost)? })
    }

    pub async fn send(&self, mut data: &[u8]) -> Result<(), Broken> {
        while !data.is_empty() {
            let room = self.room(data.len()).await?;
            data = &data[room.fill(|size| Some(&data[..size]))..];
        }
        Ok(())
    }

    /// Half-closes it.
    pub fn end(&self) {
        self.say(Frame::End);
    }
}

impl Room<'_> {
    /// Sends what `source` gives, and returns its size. `source` is told the most that it may give, which is not zero.
    pub fn fill<'d>(mut self, source: impl FnOnce(usize) -> Option<&'d [u8]>) -> usize {
        let Stream { link, id, .. } = self.stream;
        // Credit may have been yielded during the wait. What is taken out here is safe from that.
        let size = link.state().mux.channel(*id).map_or(0, |channel| {
            let size = self.size.min(channel.credit);
            channel.credit -= size;
            size
        });
        let data = if size == 0 { &[] } else { source(size).unwrap_or_default() };
        link.with(|state| {
            let mux = &mut state.mux;
            mux.channel(*id)
                .into_iter()
                .for_each(|it| it.credit = it.credit.saturating_add(size - data.len()));
            let before = mux.output.len();
            if !data.is_empty() {
                mux.say(*id, Frame::Data(data));
            }
            let taken = mux.output.len() - before;
            self.permit.split(taken).into_iter().for_each(SemaphorePermit::forget);
            state.taken[self.lane] += taken;
        });
        data.len()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let left = self.link.with(|state| {
            state.mux.release(self.id);
            state.mux.streams()
        });
        if left == 0 {
            self.link.0.emptied.notify_waiters();
        }
    }
}
