//! The state of one link: frames in, frames out, and no IO.
//!
//! It is our own because of the windows. One stream needs megabytes to fill a long path, and ten thousand stalled ones
//! must fit in memory. h2 gives every stream the same window and lets only one end open them. yamux starts each
//! at 256 kB, and never takes back what an idle one has grown to.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::window::{Budget, Window};
use crate::wire::{FIRST_CREDIT, Frame, LARGEST_HEADER, Violation};
use crate::{Broken, Refusal};

pub(crate) const TICK: Duration = Duration::from_millis(500);
/// Ticks after which a sender that has sent nothing gives its credit back.
const IDLE: u8 = 4;
/// Data has a far lower limit, so only an end that asks and never reads gets here.
const LARGEST_OUTPUT: usize = 16 << 20;
/// Smaller pieces are joined, so that a byte never costs an allocation.
const SMALL_PIECE: usize = 4096;
const ROUND_TRIPS_KEPT: usize = 30;
const FULL: &str = "too many connections are open";

pub(crate) struct Channel {
    /// Told of every change.
    pub bell: Arc<Notify>,
    pub answer: Option<Result<(), Refusal>>,
    pub credit: usize,
    pub sent_end: bool,
    pub got_end: bool,
    pub broken: Option<Broken>,
    window: Window,
    pieces: VecDeque<Vec<u8>>,
    /// The size of the piece that the reader has now.
    lent: usize,
    idle: u8,
}

impl Channel {
    fn new(window: Window) -> Self {
        Self {
            bell: Arc::default(),
            answer: None,
            credit: FIRST_CREDIT,
            sent_end: false,
            got_end: false,
            broken: None,
            window,
            pieces: VecDeque::new(),
            lent: 0,
            idle: 0,
        }
    }

    fn fail(&mut self, how: Broken) {
        self.broken.get_or_insert(how);
        self.window.close();
        self.bell.notify_waiters();
    }

    fn grant(&mut self, id: u32, output: &mut Vec<u8>) {
        if self.got_end || self.broken.is_some() {
            self.window.close();
        } else if let Some(credit) = self.window.grant() {
            Frame::Grant(credit).write(id, output);
        }
    }
}

pub(crate) enum Event {
    Opened(u32, Arc<Notify>, Vec<u8>),
    Drain,
    Close,
}

pub(crate) struct Mux {
    pub output: Vec<u8>,
    /// One stays until its owner lets go, whatever the other end says, so that it counts against the budget.
    channels: HashMap<u32, Channel>,
    budget: Arc<Budget>,
    next: u32,
    started: Instant,
    round_trips: VecDeque<Duration>,
    /// The least of those: the path without its queues.
    shortest: Duration,
    is_over: bool,
}

impl Mux {
    pub fn new(dialled: bool, budget: Arc<Budget>, started: Instant) -> Self {
        let (output, channels, round_trips, shortest) = Default::default();
        let next = if dialled { 1 } else { 2 };
        Self { output, channels, budget, next, started, round_trips, shortest, is_over: false }
    }

    pub fn round_trip(&self) -> Option<Duration> {
        self.round_trips.back().copied()
    }

    pub fn streams(&self) -> usize {
        self.channels.len()
    }

    pub fn channel(&mut self, id: u32) -> Option<&mut Channel> {
        self.channels.get_mut(&id)
    }

    fn is_ours(&self, id: u32) -> bool {
        id % 2 == self.next % 2
    }

    pub fn hear(&mut self, now: Instant, id: u32, frame: Frame) -> Result<Option<Event>, Violation> {
        if self.output.len() > LARGEST_OUTPUT {
            return Err("requests whose answers it does not read");
        }
        match (id, frame) {
            (0, Frame::Ping(stamp)) => Frame::Pong(stamp).write(0, &mut self.output),
            (0, Frame::Pong(stamp)) => {
                self.round_trips.push_back((now - self.started).saturating_sub(Duration::from_micros(stamp)));
                if self.round_trips.len() > ROUND_TRIPS_KEPT {
                    self.round_trips.pop_front();
                }
                self.shortest = self.round_trips.iter().copied().min().unwrap_or_default();
            }
            (0, Frame::Drain) => return Ok(Some(Event::Drain)),
            (0, Frame::Close) => return Ok(Some(Event::Close)),
            (0, _) => return Err("a stream's frame without a stream"),
            (_, Frame::Open(_)) if self.is_ours(id) || self.channels.contains_key(&id) => {
                return Err("a stream number that is not free");
            }
            (_, Frame::Open(header)) => match Window::new(&self.budget) {
                Some(window) => {
                    let channel = self.channels.entry(id).or_insert(Channel::new(window));
                    return Ok(Some(Event::Opened(id, channel.bell.clone(), header.into())));
                }
                None => Frame::Refuse(Refusal::Unable(FULL.into())).write(id, &mut self.output),
            },
            (_, frame) => self.hear_of_stream(id, frame)?,
        }
        Ok(None)
    }

    fn hear_of_stream(&mut self, id: u32, frame: Frame) -> Result<(), Violation> {
        let is_ours = self.is_ours(id);
        let Some(channel) = self.channels.get_mut(&id).filter(|it| it.broken.is_none()) else {
            return Ok(());
        };
        let awaits_answer = is_ours && channel.answer.is_none();
        let may_send = !awaits_answer && !channel.got_end;
        match frame {
            Frame::Accept if awaits_answer => channel.answer = Some(Ok(())),
            Frame::Refuse(refusal) if awaits_answer => {
                channel.answer = Some(Err(refusal));
                channel.fail(Broken::Reset);
            }
            Frame::Data(data) if may_send => {
                channel.window.arrived(data.len())?;
                match channel.pieces.back_mut() {
                    Some(last) if last.len() + data.len() <= SMALL_PIECE => last.extend_from_slice(data),
                    _ => channel.pieces.push_back(data.into()),
                }
            }
            Frame::Grant(credit) => channel.credit = channel.credit.saturating_add(credit as usize),
            Frame::Yield(credit) if may_send => {
                channel.window.yielded(credit as usize)?;
                channel.grant(id, &mut self.output);
            }
            Frame::End if may_send => {
                channel.got_end = true;
                channel.window.close();
            }
            Frame::Reset => channel.fail(Broken::Reset),
            _ => return Err("a frame out of turn"),
        }
        channel.bell.notify_waiters();
        Ok(())
    }

    pub fn open(&mut self, header: &[u8]) -> Result<(u32, Arc<Notify>), &'static str> {
        if self.is_over {
            return Err("the link has ended");
        }
        if header.len() > LARGEST_HEADER {
            return Err("the stream's header is too long");
        }
        let channel = Channel::new(Window::new(&self.budget).ok_or(FULL)?);
        while self.next == 0 || self.channels.contains_key(&self.next) {
            self.next = self.next.wrapping_add(2);
        }
        let (id, bell) = (self.next, channel.bell.clone());
        self.next = id.wrapping_add(2);
        self.channels.insert(id, channel);
        Frame::Open(header).write(id, &mut self.output);
        Ok((id, bell))
    }

    /// Sends a frame of a stream that can still take it.
    pub fn say(&mut self, id: u32, frame: Frame) {
        let Some(channel) = self.channels.get_mut(&id).filter(|it| it.broken.is_none()) else { return };
        match frame {
            Frame::Data(_) | Frame::End if channel.sent_end => return,
            Frame::Data(_) => channel.idle = 0,
            Frame::End => channel.sent_end = true,
            Frame::Refuse(_) | Frame::Reset => channel.fail(Broken::Reset),
            _ => {}
        }
        frame.write(id, &mut self.output);
    }

    /// The next piece, or the end. Asking shows that the last piece has been passed on, which earns the sender credit.
    pub fn take(&mut self, now: Instant, id: u32) -> Option<Result<Option<Vec<u8>>, Broken>> {
        let channel = self.channels.get_mut(&id)?;
        if channel.lent > 0 {
            channel.window.read(std::mem::take(&mut channel.lent), now, self.shortest);
            channel.grant(id, &mut self.output);
        }
        match channel.pieces.pop_front() {
            Some(piece) => {
                channel.lent = piece.len();
                Some(Ok(Some(piece)))
            }
            None if channel.got_end => Some(Ok(None)),
            None => channel.broken.map(Err),
        }
    }

    pub fn release(&mut self, id: u32) {
        if self.channels.get(&id).is_some_and(|it| !(it.sent_end && it.got_end)) {
            self.say(id, Frame::Reset);
        }
        self.channels.remove(&id);
    }

    pub fn ping(&mut self, now: Instant) {
        Frame::Ping((now - self.started).as_micros() as u64).write(0, &mut self.output);
    }

    pub fn tick(&mut self) {
        // A relay may have a thousand links, most of them idle.
        self.output.shrink_to(SMALL_PIECE);
        for (id, channel) in &mut self.channels {
            channel.idle = channel.idle.saturating_add(1);
            let is_sending = !channel.sent_end && channel.broken.is_none();
            if is_sending && channel.idle >= IDLE && channel.credit > FIRST_CREDIT {
                let spare = u32::try_from(channel.credit - FIRST_CREDIT).unwrap_or(u32::MAX);
                channel.credit = FIRST_CREDIT;
                channel.pieces.shrink_to_fit();
                Frame::Yield(spare).write(*id, &mut self.output);
            }
        }
    }

    /// A stream that has ended both ways no longer needs the link, though its reader may be behind.
    pub fn end(&mut self) {
        (self.is_over, self.output) = (true, Vec::new());
        let unfinished = self.channels.values_mut().filter(|it| !(it.sent_end && it.got_end));
        unfinished.for_each(|channel| channel.fail(Broken::LinkLost));
    }
}
