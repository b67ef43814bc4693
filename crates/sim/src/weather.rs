//! The random choices of one run: its world, its acts and its faults.

use std::time::Duration;

use fastrand::Rng;
use holdfast_core::Config;
use holdfast_core::api::{Instant, Key, Side};
use holdfast_core::config::{Layout, OnPartition, Readiness};
use holdfast_core::model::{Class, Mode, Verdict};
use strum::{IntoStaticStr, VariantArray, VariantNames};

use crate::acts::{Act, Restarts, Shape};
use crate::machines::mishaps::Mishap;
use crate::names::{KEEPER, NAMESPACES, OPERATOR};
use crate::pools::POOLS;
use crate::server::Guarded;

#[derive(Clone, Copy, Debug)]
pub enum Cut {
    BothWays,
    /// Requests are carried out, and nothing comes back.
    Replies,
    /// Connections are refused.
    Refused,
}

/// What befalls one request.
#[derive(Clone, Copy, Debug, IntoStaticStr, VariantArray, VariantNames)]
pub enum Loss {
    RequestLost,
    ReplyLost,
    /// The sender gives up, and the request lands all the same.
    LandsLate,
    Throttled,
    SlowRequest,
    SlowReply,
}

#[derive(Clone, Copy, Debug, IntoStaticStr, VariantNames)]
pub enum Step {
    /// In this namespace.
    Act(&'static str, Act),
    Crash(usize, Duration),
    Stop(usize, Duration),
    /// The flag says whether its own clock stops too.
    Freeze(usize, Duration, bool),
    /// Agent B starts on A's address, and so leads at once.
    DoubleLeader,
    /// With no seat, it concerns every process.
    Cut(Option<usize>, Side, Cut, Duration),
    /// The watches of one process fall behind.
    Stall(usize, Side, Duration),
    RestartServer(Side),
    Snapshot(Side),
    Restore(Side),
    ClockJump(Side, i64),
    /// The flags say whether it is forced, and whether the agents are gone for good.
    Unpeer(Mode, bool, bool),
    // What ends a fault.
    Boot(usize),
    Thaw(usize, Duration),
}

/// What a world is made of. Each run leaves out whole kinds of step, so that the others meet more often.
pub struct Weather {
    names: &'static [&'static str],
    namespaces: &'static [&'static str],
    /// Whether there are enough pods for the brake.
    pub crowded: bool,
    classes: Vec<Class>,
    kinds: Vec<u8>,
    claims: bool,
    machines: bool,
    pub standby: bool,
    pub keeper: bool,
    /// Of a hundred requests, how many meet a fault of their own.
    pub mishaps: u8,
    pub pace: u64,
    pub unpeering: Option<Mode>,
}

const ACT_KINDS: u8 = 27;
const FAULT_KINDS: u8 = 15;
const RESTORE: u8 = 39;

fn mishap(kind: u8, random: &mut Rng) -> Mishap {
    match kind {
        13 | 14 => Mishap::Finish(random.u8(..2)),
        15 if random.u8(..3) == 0 => Mishap::Notice(120),
        15 => Mishap::Interrupt,
        16 => Mishap::PowerOff,
        17 => Mishap::Reboot,
        18 => Mishap::Silence,
        19 => Mishap::Shortage,
        20 => Mishap::Stranger,
        22 | 23 => Mishap::CrashGuest(random.bool().then(|| random.usize(..12))),
        24 if random.bool() => Mishap::Hang,
        24 => Mishap::RestartKubelet,
        25 => Mishap::Hide,
        _ => Mishap::Outage(random.bool()),
    }
}

impl Weather {
    pub fn new(random: &mut Rng, faults: bool, machines: bool) -> Self {
        let mut classes = vec![Class::Movable, Class::Stateful, Class::RunOnce];
        random.shuffle(&mut classes);
        classes.truncate(random.usize(1..=3));
        let unpeering =
            Mode::ALL.get(random.usize(..16)).copied().filter(|mode| !machines || *mode == Mode::Drain);
        let kinds = 0..ACT_KINDS + if faults { FAULT_KINDS } else { 0 };
        Self {
            names: &["a", "b", "c"][..[1, 1, 2, 2, 3][random.usize(..5)]],
            namespaces: &NAMESPACES[..[1, 1, 2][random.usize(..3)]],
            crowded: faults && !machines && random.u8(..32) == 0,
            classes,
            kinds: kinds.filter(|kind| *kind == 0 || random.bool()).collect(),
            unpeering,
            claims: random.u8(..3) == 0,
            machines,
            standby: faults && random.u8(..3) == 0,
            keeper: random.u8(..3) == 0 && !machines,
            mishaps: if faults { [0, 0, 3, 12][random.usize(..4)] } else { 0 },
            pace: [40, 400, 1500, 5000][random.usize(..4)],
        }
    }

    pub fn configure(&self, random: &mut Rng, config: &mut Config) {
        config.layout = [Layout::Suffixed, Layout::Same, Layout::Single(crate::names::NAMESPACE.into())]
            [random.usize(..3)]
        .clone();
        if config.is_single() && random.bool() {
            holdfast_core::ops::tenant::configure(config, Default::default());
        }
        let is_installed = random.u8(..3) == 0 && !config.tenant;
        config.confined = (is_installed && !config.is_single()).then(|| "baseline".into());
        config.secret_reader = is_installed.then(|| Key::new("system", "agent"));
        if self.machines {
            *config = Config::new(&config.node, &config.home_id);
            config.use_machines(crate::cloud::settings([1, 2, 3, 20][random.usize(..4)], random.usize(..3)));
        }
        config.policies = random.bool();
        config.quarantine = Duration::from_secs(8);
        config.partition_grace = Duration::from_secs(2);
        if random.u8(..6) == 0 {
            config.policy.on_partition = OnPartition::Failover(Duration::from_secs(3));
        }
        if random.u8(..4) == 0 {
            config.policy.readiness = Readiness::LastKnown;
        }
    }

    pub fn new_pod(&self, random: &mut Rng) -> Act {
        Act::CreatePod(self.names[random.usize(..self.names.len())], self.shape(random))
    }

    /// Pools that come and go until `end`, and pods that come once their Nodes are there.
    pub fn pools(&self, random: &mut Rng, end: Instant) -> Vec<(Instant, Act)> {
        let mut acts = vec![(Instant(0), Act::ScalePool(POOLS[0], true))];
        for _ in 0..random.u8(2..8) {
            let (pool, at) = (POOLS[random.usize(..2)], Instant(random.u64(300..end.0 + 3000)));
            let name = self.names[random.usize(..self.names.len())];
            match random.u8(..5) {
                0 | 1 => acts.push((at, Act::ScalePool(pool, random.u8(..3) > 0))),
                2 => acts.push((at, Act::DeletePoolNode(pool))),
                // A namesake, perhaps on another Node.
                _ => acts.extend([
                    (at, Act::ForceDeletePod(name)),
                    (Instant(at.0 + 1), Act::CreatePod(name, self.shape(random))),
                ]),
            }
        }
        acts
    }

    pub fn shape(&self, random: &mut Rng) -> Shape {
        Shape {
            class: self.classes[random.usize(..self.classes.len())],
            restarts: [Restarts::Pod, Restarts::Container, Restarts::InitContainer]
                [random.usize(..if self.machines { 1 } else { 3 })],
            gated: random.u8(..5) == 0,
            secret: [None, None, Some(false), Some(true)][random.usize(..4)],
            token: random.u8(..3) == 0,
            claim: self.claims && random.u8(..4) > 0,
            daemon: random.u8(..16) == 0,
            policy: [Some("failover:1s"), Some("failover:6s"), Some("hold"), Some("nonsense")]
                .get(random.usize(..12))
                .copied()
                .flatten(),
        }
    }

    pub fn step(&self, random: &mut Rng) -> Step {
        let name = self.names[random.usize(..self.names.len())];
        let side = if random.bool() { Side::Home } else { Side::Remote };
        let seat = [0, 0, usize::from(self.standby), if self.keeper { KEEPER } else { 0 }][random.usize(..4)];
        let seat = if self.unpeering.is_some() && random.bool() { OPERATOR } else { seat };
        let longest = [500, 4_000, 26_000][random.usize(..3)];
        let time = Duration::from_millis(random.u64(longest / 3..longest));
        let cut = [Cut::BothWays, Cut::Replies, Cut::Refused][random.usize(..3)];
        Step::Act(
            self.namespaces[random.usize(..self.namespaces.len())],
            match self.kinds[random.usize(..self.kinds.len())] {
                0..=2 => self.new_pod(random),
                3 | 4 => Act::DeletePod(name),
                5 if random.u8(..5) == 0 => Act::FailPod(name),
                5 => Act::ForceDeletePod(name),
                6 => [
                    Act::EditPod(name),
                    Act::DebugPod(name),
                    Act::ResizePod(name, true),
                    Act::ResizePod(name, false),
                    Act::OpenGate(name, true),
                    Act::OpenGate(name, random.bool()),
                ][random.usize(..6)],
                7 => Act::EraseRecord(name),
                8 => [Act::EditSecret, Act::TamperWithCopy][random.usize(..2)],
                9 if self.machines || random.bool() => Act::DeleteSecret,
                9 => [Act::RetypeSecret, Act::WithholdSecret(true), Act::WithholdSecret(false)]
                    [random.usize(..3)],
                10 => Act::DeleteAccount,
                11 => Act::DeleteEmptyNamespace,
                12 => [Act::DeleteNode, Act::OutOfService(true), Act::OutOfService(false)][random.usize(..3)],
                kind @ (13..=20 | 22..=26) if self.machines => Act::Machine(name, mishap(kind, random)),
                13 => Act::Finish(name, random.u8(..2)),
                14 | 15 => Act::EvictTwin(name),
                16 => Act::ForceDeleteTwin(name),
                17 => Act::FailTwin(name, ["Evicted", "Evicted", "DeadlineExceeded"][random.usize(..3)]),
                18 => [Act::StrandTwin(name), Act::StrandTwin(name), Act::RemoveDeadNode][random.usize(..3)],
                19 => Act::RefusePods(random.bool()),
                20 => Act::Squat(name),
                21 => Act::SettleOrphans(if random.bool() { Verdict::Adopt } else { Verdict::Delete }),
                22 => Act::EditService(random.bool()),
                23 => [Act::ReplaceService(random.bool()), Act::DeleteService][random.usize(..2)],
                24 => [
                    Act::ReflectService(random.bool()),
                    Act::TamperWithService(random.bool()),
                    Act::DropListedKind,
                ][random.usize(..3)],
                25 => {
                    [Act::DeleteUnusedClaim, Act::DeleteUnusedClaim, Act::LoseRemoteClaim][random.usize(..3)]
                }
                26 => [
                    Act::ChoosePlace(Some("x")),
                    Act::ChoosePlace(Some("y")),
                    Act::ChoosePlace(None),
                    Act::Unbind,
                ][random.usize(..4)],
                27 | 28 => return Step::Crash(seat, time),
                29 => return Step::Stop(seat, time),
                30 => return Step::Freeze(seat, time, random.bool()),
                31 => return Step::DoubleLeader,
                32 | 33 => return Step::Cut(Some(seat).filter(|_| random.bool()), side, cut, time),
                34 | 35 => return Step::Stall(seat, side, time),
                36 => return Step::RestartServer(side),
                37 | 38 => return Step::Snapshot(side),
                RESTORE if self.machines => return Step::Restore(Side::Home),
                RESTORE => return Step::Restore(side),
                40 => return Step::ClockJump(side, random.i64(-900_000..900_000)),
                _ => {
                    Act::Guard([Guarded::ContainerStatuses, Guarded::Record].get(random.usize(..3)).copied())
                }
            },
        )
    }
}
