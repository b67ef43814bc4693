//! What befalls machines, and what their operator does about it.

use holdfast_core::api::{Key, Kind, Side, marks};
use holdfast_core::guest::written;
use holdfast_core::model::fleet::{Launch, Notice, State, Summary, condemn};
use strum::{IntoStaticStr, VariantNames};

use crate::cloud::SETTLE;
use crate::cloud::host::Container;
use crate::names::NODE;
use crate::objects::{recorded, uid};
use crate::reach::Case;
use crate::stage::Stage;
use crate::stage::driver::{change, launch};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantNames)]
pub enum Mishap {
    /// The container exits by itself, with this code.
    Finish(u8),
    /// The provider takes its spot capacity back.
    Interrupt,
    /// It says that it will, this many seconds from now.
    Notice(u32),
    PowerOff,
    Reboot,
    /// The guest dies after this many more steps, or with none at once.
    CrashGuest(Option<usize>),
    RestartKubelet,
    Hang,
    Silence,
    /// The driver denies knowing it, for a while.
    Hide,
    // These concern the whole cloud.
    Shortage,
    Outage(bool),
    /// Another node launches a machine for a pod of the same UID.
    Stranger,
    Heal,
}

impl Mishap {
    /// On the latest machine of the pod `name` or, if it has none, on a warm one.
    pub fn perform(self, stage: &mut Stage, name: &Key) {
        let (now, pod) = (stage.now, stage.home.get(Kind::Pod, name).cloned().unwrap_or_default());
        let date = stage.time(Side::Home);
        let live = || {
            stage.cloud.instances.values().filter(|it| it.is_billed() && it.machine.tag(marks::NODE) == NODE)
        };
        let own = live().rfind(|it| {
            it.marks().is_some_and(|marks| {
                Key::new(&*marks[marks::HOME_NAMESPACE], &*marks[marks::HOME_NAME]) == *name
            })
        });
        let chosen = own.or(live().find(|it| it.marks().is_none())).cloned();
        if chosen.is_some() {
            stage.reach.note(Case::Mishap(self.into()));
        }
        match (self, chosen) {
            (Self::Shortage, _) => stage.cloud.is_short ^= true,
            (Self::Outage(on), _) => stage.cloud.is_down = on,
            (Self::Heal, _) => {
                (stage.cloud.is_short, stage.cloud.is_down) = (false, false);
                for instance in stage.cloud.instances.values_mut() {
                    (instance.silent, instance.host.steps_left) = (false, None);
                }
            }
            (Self::Stranger, Some(model)) => {
                let mut tags = model.machine.tags;
                let theirs = [(marks::NODE, "other"), (marks::POD_UID, uid(&pod)), (marks::LAUNCH, "theirs")];
                tags.extend(theirs.map(|(key, value)| (key.into(), value.into())));
                let _ = launch(stage, Launch { token: "theirs".into(), tags, ..model.launch });
            }
            (_, None) => {}
            (_, Some(chosen)) => drop(change(stage, &chosen.machine.id, None, |it| match self {
                Self::Finish(code)
                    if it.host.runs() && written(&it.host.tree)["spec"]["restartPolicy"] == "Never" =>
                {
                    it.host.container = Container::Ended(code);
                }
                Self::Interrupt => (it.machine.state, it.machine.interrupted) = (State::Terminating, true),
                Self::Notice(seconds) => {
                    it.machine.notice =
                        Some(Notice { is_spot: seconds <= 120, at: date.0 + i64::from(seconds) * 1000 })
                }
                Self::PowerOff => it.machine.state = State::Stopped,
                Self::Reboot => it.host.reboot(),
                Self::CrashGuest(None) => it.host.crash(),
                Self::CrashGuest(steps) => it.host.steps_left = steps,
                Self::RestartKubelet => it.host.restart_kubelet(),
                Self::Hang => it.host.hangs = true,
                Self::Silence => it.silent ^= true,
                // Only a record leads to a machine that no listing shows.
                Self::Hide if recorded(&pod) == &*it.machine.id && it.hidden + SETTLE < now => {
                    it.hidden = now + SETTLE / 2
                }
                _ => {}
            })),
        }
    }
}

/// What `holdfast orphans --delete` does.
pub fn condemn_orphans(stage: &mut Stage) {
    let node = stage.node().cloned().unwrap_or_default();
    let orphans = Summary::of(&node).map(|fleet| fleet.orphans).unwrap_or_default();
    let ids: Vec<&str> = orphans.iter().map(|orphan| &*orphan.machine).collect();
    if !ids.is_empty() {
        ids.iter().for_each(|id| _ = change(stage, id, None, |it| it.was_condemned = true));
        let _ = stage.request(condemn(&node, &ids));
    }
}
