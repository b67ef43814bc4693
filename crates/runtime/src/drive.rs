//! The loop that connects a core to its clusters.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use holdfast_core::api::{Core, Failure, Input, Instant, Lane, Level, Output, Side};
use tokio::sync::{RwLock, mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep_until;

use crate::connection::Connection;
use crate::machines::Machines;
use crate::{lock, watch};

/// Watch events that may wait for the core. Beyond this, the watches stop reading. Each is a tree of some 30 kB.
const BACKLOG: usize = 8;
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// Where an agent's twins are.
#[derive(Clone)]
pub enum Remote {
    Cluster(Arc<Connection>),
    Machines(Arc<Machines>),
}

type Question<C> = Box<dyn FnOnce(&mut C, Instant) + Send>;
pub type Questions<C> = mpsc::Receiver<Question<C>>;

/// Lets other tasks turn to a core between its steps.
pub struct Asker<C>(mpsc::Sender<Question<C>>);

pub fn questions<C>() -> (Asker<C>, Questions<C>) {
    let (asker, questions) = mpsc::channel(BACKLOG);
    (Asker(asker), questions)
}

impl<C> Clone for Asker<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C> Asker<C> {
    /// Nothing once the core has stopped.
    pub async fn ask<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut C, Instant) -> T + Send + 'static,
    ) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        self.0.send(Box::new(|core, now| drop(answer.send(look(core, now))))).await.ok()?;
        answered.await.ok()
    }
}

/// How the requests of one virtual Node, or of a core that has no such thing, reach each side.
#[derive(Clone)]
pub struct Ways {
    /// Work waits at a side's gate while its connections are being replaced.
    sides: BTreeMap<Side, (Arc<Connection>, Arc<RwLock<()>>)>,
    /// They serve the side that has no connection.
    machines: Option<Arc<Machines>>,
}

impl Ways {
    pub fn new(connections: &[Arc<Connection>], machines: Option<Arc<Machines>>) -> Self {
        Self {
            sides: connections.iter().map(|it| (it.side, (it.clone(), Arc::default()))).collect(),
            machines,
        }
    }

    /// Never ends.
    pub async fn follow_rotation(self) {
        futures::future::join_all(
            self.sides.into_values().map(|(connection, _)| connection.follow_rotation()),
        )
        .await;
    }

    fn reconnect(&self, side: Side) -> Option<impl Future<Output = ()> + use<>> {
        let (connection, gate) = self.sides.get(&side).cloned()?;
        let closed = gate.try_write_owned();
        Some(async move {
            let _ = tokio::time::timeout(Duration::from_secs(10), connection.reconnect()).await;
            drop(closed);
        })
    }
}

/// By virtual Node, those that differ from an agent's usual ones.
pub type OwnWays = Arc<Mutex<BTreeMap<Arc<str>, Ways>>>;

/// Runs `core` until `stop` has resolved and the core has finished, or has had a moment to.
pub async fn drive<C: Core>(
    core: C,
    connections: &[Arc<Connection>],
    machines: Option<Arc<Machines>>,
    questions: Questions<C>,
    stop: impl Future<Output = ()>,
) -> C {
    let (ways, mut rotation) = (Ways::new(connections, machines), JoinSet::new());
    rotation.spawn(ways.clone().follow_rotation());
    drive_nodes(core, ways, OwnWays::default(), questions, stop).await
}

pub async fn drive_nodes<C: Core>(
    mut core: C,
    usual: Ways,
    own: OwnWays,
    mut questions: Questions<C>,
    stop: impl Future<Output = ()>,
) -> C {
    let started = tokio::time::Instant::now();
    let now = || Instant(0) + started.elapsed();
    let (events, mut inbox) = mpsc::channel(BACKLOG);
    let (mut replies, mut chores) = (JoinSet::new(), JoinSet::new());
    let mut watches: BTreeMap<_, AbortHandle> = BTreeMap::new();

    let (mut stop, mut stop_by) = (pin!(stop), None);
    loop {
        let mut node: Option<(Arc<str>, Ways)> = None;
        for output in core.poll(now()) {
            let ways @ Ways { sides, machines } = node.as_ref().map_or(&usual, |(_, ways)| ways);
            match output {
                Output::For(name) => node = lock(&own).get(&name).map(|ways| (name, ways.clone())),
                Output::Send { id, request, lane, timeout } => {
                    let (cluster, machines) = (sides.get(&request.side).cloned(), machines.clone());
                    replies.spawn(async move {
                        let name = tracing::enabled!(tracing::Level::DEBUG).then(|| request.to_string());
                        let (outcome, date) = match (cluster, machines) {
                            (Some((connection, gate)), _) => {
                                if lane == Lane::Work {
                                    drop(gate.read().await);
                                }
                                connection.send(request, lane, timeout).await
                            }
                            (_, Some(machines)) => (Box::pin(machines.send(&request, timeout)).await, None),
                            _ => (Err(Failure::Unknown("this command has no way to that side".into())), None),
                        };
                        if let Some(name) = name {
                            let result = outcome.as_ref().map_or_else(ToString::to_string, |_| "done".into());
                            log(Level::Debug, &format!("{name}: {result}"));
                        }
                        Input::Reply { id, outcome, date }
                    });
                }
                Output::Watch(watch) => {
                    let Some((connection, gate)) = sides.get(&watch.side).cloned() else { continue };
                    let whose = watch.node.clone().or(node.as_ref().map(|(name, _)| name.clone()));
                    let (feed, events) = ((watch.feed(), whose), events.clone());
                    let task = chores.spawn(async move {
                        drop(gate.read().await);
                        watch::run(&connection, &watch, &events).await;
                    });
                    watches.insert(feed, task).inspect(|earlier| earlier.abort());
                }
                Output::Reconnect(side) => {
                    // Every Node's connections to home take the same way.
                    let others: Vec<Ways> =
                        lock(&own).values().filter(|_| side == Side::Home).cloned().collect();
                    others
                        .iter()
                        .chain([ways])
                        .filter_map(|ways| ways.reconnect(side))
                        .for_each(|chore| drop(chores.spawn(chore)));
                }
                Output::Log(level, message) => match &node {
                    Some((name, _)) => log(level, &format!("{name}: {message}")),
                    None => log(level, &message),
                },
                Output::Measure(measure, took) => crate::metrics::observe(measure, took),
            }
        }
        if core.stopped() || stop_by.is_some_and(|limit| now() >= limit) {
            return core;
        }
        let deadline = stop_by.into_iter().fold(core.deadline(), Instant::min);
        tokio::select! {
            Some(Ok(reply)) = replies.join_next() => core.handle(now(), reply),
            Some(event) = inbox.recv() => core.handle(now(), event),
            Some(question) = questions.recv() => question(&mut core, now()),
            () = sleep_until(started + (deadline - Instant(0))) => {}
            () = &mut stop, if stop_by.is_none() => {
                stop_by = Some(now() + STOP_TIMEOUT);
                core.handle(now(), Input::Stop);
            }
        }
        while let Some(Ok(reply)) = replies.try_join_next() {
            core.handle(now(), reply);
        }
        for event in std::iter::from_fn(|| inbox.try_recv().ok()).take(BACKLOG) {
            core.handle(now(), event);
        }
        while chores.try_join_next().is_some() {}
        // Not each time that one ends, since there can be thousands.
        if watches.len() > 2 * chores.len() {
            watches.retain(|_, task| !task.is_finished());
        }
    }
}

/// Messages quote users and clusters, whose text must not drive a terminal or forge a line.
fn log(level: Level, message: &str) {
    let message = message.replace(char::is_control, " ");
    match level {
        Level::Debug => tracing::debug!("{message}"),
        Level::Info => tracing::info!("{message}"),
        Level::Warning => tracing::warn!("{message}"),
    }
}
