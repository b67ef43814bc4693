//! The reasons to delete what peering and offloading made.

use serde_json::Value;

use super::{Proof, Succession, Word, same_cluster};
use crate::api::{Json, Key, Kind, Meta, Query, Reason, Request, Side, marks};
use crate::config::Config;
use crate::engine::{Flow, Turn};
use crate::model::inventory::Inventory;
use crate::model::{Grant, Mode, OffloadPolicy, Owner, RemoteNamespace, World, inventory, is_available};
use crate::naming::installed;
use crate::naming::pools;

impl Proof {
    /// It is the policy of the namespace that the operator has `named`.
    pub fn unoffloaded(named: &str, policy: &Value) -> Option<Self> {
        let meta = Meta::read(policy);
        (policy["kind"] == Kind::OffloadPolicy.name() && meta.key == Key::new(named, OffloadPolicy::NAME))
            .then(|| Self::new(Side::Home, Kind::OffloadPolicy, &meta, Reason::Unoffloaded))
    }

    /// The agent has made it, and has had no use for it for a whole quarantine. It can always make another.
    pub fn ungranted(config: &Config, turn: &mut Turn, grant: &Grant) -> Option<Self> {
        let is_ours =
            installed::grant(config, &grant.meta.key.namespace).is_some_and(|(key, _)| key == grant.meta.key);
        (is_ours && !grant.meta.terminating && turn.held_for(&grant.meta.uid, config.quarantine))
            .then(|| Self::new(Side::Home, Kind::RoleBinding, &grant.meta, Reason::Ungranted))
    }

    /// It is that node's own, it holds no data, and the operator's mode removes such things.
    pub fn unpeered(word: &Word, side: Side, kind: Kind, object: &Value) -> Option<Self> {
        let (meta, config, mode) = (Meta::read(object), word.config(), word.mode());
        let is_its = match (side, kind) {
            (_, Kind::Claim | Kind::Volume | Kind::Namespace) => false,
            _ if mode == Mode::Keep => {
                (matches!(kind, Kind::Deployment | Kind::Secret) || carries_traffic(object))
                    && is_installed(config, side, object)
            }
            (Side::Home, Kind::Pod) if carries_traffic(object) && is_installed(config, side, object) => true,
            (Side::Home, Kind::Pod) => word.covers(object["spec"]["nodeName"].text()),
            (Side::Home, Kind::PoolNode) => {
                word.covers(&meta.key.name) && pools::own(&config.node, object).is_some()
            }
            (Side::Home, Kind::Node) => meta.uid == word.node().uid,
            (Side::Home, _) => is_installed(config, side, object),
            (Side::Remote, _) => mode != Mode::Abandon && inventory::is_ours(config, kind, object),
        };
        is_its.then(|| Self::new(side, kind, &meta, Reason::Unpeered))
    }

    /// It is Helm's record of the release that installed `role`. Whoever can write that role could delete it.
    pub fn uninstalled(word: &Word, side: Side, role: &Value, secret: &Value) -> Option<Self> {
        let ((name, namespace), labels) = (installed::release_of(role)?, &secret["metadata"]["labels"]);
        let meta = Meta::read(secret);
        let is_its = labels["owner"] == "helm" && labels["name"] == name && *meta.key.namespace == *namespace;
        (is_its && word.mode() != Mode::Keep && is_installed(word.config(), side, role))
            .then(|| Self::new(side, Kind::Secret, &meta, Reason::Uninstalled))
    }

    /// The policy steers pods to the node that is leaving, and to none of the `others` that follow it.
    pub fn stranded(word: &Word, policy: &Value, others: &[&Value]) -> Option<Self> {
        let policy = OffloadPolicy::read(policy)?;
        let is_alone = word.is_steered_to_by(&policy) && !others.iter().any(|node| policy.admits(node));
        (is_alone && matches!(word.mode(), Mode::Drain | Mode::Handover))
            .then(|| Self::new(Side::Home, Kind::OffloadPolicy, &policy.meta, Reason::PolicyStranded))
    }

    /// The namespace was made for that node, and the inventory shows nothing in it that anyone could miss.
    pub fn vacated(word: &Word, namespace: &Value, inventory: &Inventory) -> Option<Self> {
        let (place, config) = (RemoteNamespace::read(namespace), word.config());
        let is_its = made_by(config, &place).is_some() || is_installed(config, Side::Remote, namespace);
        let is_empty = *place.meta.key.name == *inventory.namespace && inventory.objection(config).is_none();
        (is_its && is_empty && matches!(word.mode(), Mode::Drain | Mode::Handover))
            .then(|| Self::new(Side::Remote, Kind::Namespace, &place.meta, Reason::Vacated))
    }

    /// It is the Secret that earlier tokens of the agent's are bound to, and another has taken its place.
    pub fn rotated(succession: &Succession, anchor: &Value) -> Option<Self> {
        let meta = Meta::read(anchor);
        succession
            .displaces(&meta.key)
            .then(|| Self::new(Side::Remote, Kind::Secret, &meta, succession.reason()))
    }

    /// It is a relay that may hold a link under a key which has been replaced.
    pub fn compromised(succession: &Succession, pod: &Value) -> Option<Self> {
        let meta = Meta::read(pod);
        let proof = Self::new(Side::Remote, Kind::Pod, &meta, Reason::LinksRevoked);
        (carries_traffic(pod) && *meta.key.namespace == *succession.namespace())
            .then_some(Self { versioned: false, ..proof })
    }

    /// Relays answer at the forwarder's address, and nobody is taking them away.
    pub fn relieved(forwarder: &Value, relays: &Value, service: &Value, node: &Value) -> Option<Self> {
        let is_led_to = service["spec"]["selector"].entries().map(|(label, _)| label).eq([marks::RESOLVER]);
        let is_up = node["status"]["conditions"].item("type", marks::PATH_UP)["status"] == "True";
        let is_staying = node["metadata"]["annotations"][marks::UNPEERING].is_null();
        (is_available(relays) && is_led_to && is_up && is_staying).then(|| {
            Self::new(Side::Remote, Kind::Deployment, &Meta::read(forwarder), Reason::ForwarderReplaced)
        })
    }

    /// We made it, its home namespace is gone, and discovery shows nothing in it but copies. Or else, why it stays.
    pub fn abandoned(world: &World, turn: &mut Turn, place: &RemoteNamespace) -> Flow<Result<Self, String>> {
        let Some(owner) = made_by(world.config, place) else { return Ok(Err("it is not ours".into())) };
        let home = Key::global(owner.home.namespace.clone());
        if turn.read(Request::get(Side::Home, Kind::Namespace, &home))?.is_some() {
            return turn.retry_soon();
        }
        same_cluster(world, turn, Side::Home, &world.config.home_id)?;
        let answer = turn.fetch(inventory::request(&place.meta.key.name, Query::default()))?;
        same_cluster(world, turn, Side::Remote, world.remote_id()?)?;
        let reason = Reason::NamespaceDeleted;
        let objection = Inventory::read(&answer).objection(world.config);
        Ok(objection.map_or_else(|| Ok(Self::new(Side::Remote, Kind::Namespace, &place.meta, reason)), Err))
    }
}

fn made_by<'a>(config: &Config, place: &'a RemoteNamespace) -> Option<&'a Owner> {
    place.owner.as_ref().filter(|owner| owner.is(config) && !place.lent)
}

/// A part of the gateways or the relays, or something that a relay has made.
fn carries_traffic(object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    matches!(labels[installed::COMPONENT].text(), "gateway" | "relay" | "capture")
        || [marks::RELAY, marks::STAND_IN].iter().any(|mark| !labels[mark].is_null())
}

fn is_installed(config: &Config, side: Side, object: &Value) -> bool {
    object["metadata"]["labels"][marks::PEERING].text() == &*installed::label(config, side)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::model::Node;
    use crate::model::inventory::Gathering;

    fn config() -> Config {
        Config::new("edge", "home")
    }

    fn word(mode: Mode) -> Word {
        let metadata = json!({"name": "edge", "uid": "n", "annotations": {marks::UNPEERING: mode.name()}});
        let node = Node::read(&Arc::new(json!({"metadata": metadata, "spec": {"unschedulable": true}})));
        Word::borne_by(&node, &config(), mode).unwrap()
    }

    fn marked(node: &str) -> Value {
        let mut metadata = Owner::marks(&Config::new(node, "home"), &Key::new("shop", ""));
        metadata.set("name", "place");
        json!({"metadata": metadata})
    }

    #[test]
    fn the_word_covers_only_that_nodes_own_in_that_mode() {
        let pod = |node| json!({"spec": {"nodeName": node}});
        let part = |node, component| json!({"metadata": {"labels": {marks::PEERING: node, installed::COMPONENT: component}}});
        for (mode, side, kind, object, expected) in [
            (Mode::Keep, Side::Home, Kind::Pod, part("edge", "gateway"), true),
            (Mode::Drain, Side::Home, Kind::Pod, part("edge", "gateway"), true),
            (Mode::Drain, Side::Home, Kind::Pod, part("edge", "agent"), false),
            (Mode::Drain, Side::Home, Kind::Pod, part("other", "gateway"), false),
            (Mode::Keep, Side::Home, Kind::ServiceAccount, part("edge", "agent"), false),
            (Mode::Drain, Side::Home, Kind::Pod, pod("edge"), true),
            (Mode::Drain, Side::Home, Kind::Pod, pod("other"), false),
            (Mode::Keep, Side::Home, Kind::Pod, pod("edge"), false),
            (Mode::Drain, Side::Home, Kind::Node, json!({"metadata": {"uid": "n"}}), true),
            (Mode::Drain, Side::Home, Kind::Node, json!({"metadata": {"uid": "another"}}), false),
            (Mode::Drain, Side::Home, Kind::Secret, marked("edge"), false),
            (Mode::Drain, Side::Remote, Kind::Secret, marked("edge"), true),
            (Mode::Drain, Side::Remote, Kind::Secret, marked("other"), false),
            (Mode::Abandon, Side::Remote, Kind::Secret, marked("edge"), false),
            (Mode::Drain, Side::Remote, Kind::Claim, marked("edge"), false),
            (Mode::Drain, Side::Remote, Kind::Namespace, marked("edge"), false),
        ] {
            let proof = Proof::unpeered(&word(mode), side, kind, &object);
            assert_eq!(proof.is_some(), expected, "{mode:?} {kind:?} {object}");
        }
    }

    #[test]
    fn only_helms_record_of_the_nodes_own_release_goes() {
        let goes = |mode, node, [namespace, owner, name]: [&str; 3]| {
            let release = json!({"meta.helm.sh/release-name": "r", "meta.helm.sh/release-namespace": "n"});
            let role = json!({"metadata": {"labels": {marks::PEERING: node}, "annotations": release}});
            let secret =
                json!({"metadata": {"namespace": namespace, "labels": {"owner": owner, "name": name}}});
            Proof::uninstalled(&word(mode), Side::Home, &role, &secret).is_some()
        };
        let own = ["n", "helm", "r"];
        assert!(
            goes(Mode::Drain, "edge", own)
                && !goes(Mode::Keep, "edge", own)
                && !goes(Mode::Drain, "other", own)
        );
        assert!(![["x", "helm", "r"], ["n", "x", "r"], ["n", "helm", "x"]].iter().any(|it| goes(
            Mode::Drain,
            "edge",
            *it
        )));
    }

    #[test]
    fn there_is_no_word_but_on_that_node_with_its_cordon_and_that_mode() {
        let is_borne = |name, cordoned, mode| {
            let metadata = json!({"name": name, "annotations": {marks::UNPEERING: "drain"}});
            let node = Node::read(&json!({"metadata": metadata, "spec": {"unschedulable": cordoned}}).into());
            Word::borne_by(&node, &config(), mode).is_some()
        };
        assert!(
            !is_borne("other", true, Mode::Drain)
                && !is_borne("edge", false, Mode::Drain)
                && !is_borne("edge", true, Mode::Keep)
        );
    }

    #[test]
    fn a_namespace_takes_an_empty_inventory_of_itself() {
        let goes = |namespace: Value, listed: &str, claims: Value| {
            let mut gathering = Gathering::default();
            gathering.add(Kind::Claim, claims);
            Proof::vacated(&word(Mode::Drain), &namespace, &Inventory::read(&gathering.answer(listed)))
                .is_some()
        };
        assert!(goes(marked("edge"), "place", json!([])));
        assert!(!goes(marked("edge"), "another", json!([])));
        assert!(!goes(marked("other"), "place", json!([])));
        assert!(!goes(marked("edge"), "place", json!([marked("edge")])));
    }

    #[test]
    fn a_policy_goes_only_if_it_is_named_or_leads_nowhere_else() {
        let policy = |spec| json!({"kind": "OffloadPolicy", "metadata": {"namespace": "shop", "name": "default"}, "spec": spec});
        let (all, other) =
            (policy(json!({"pods": "Remote"})), json!({"metadata": {"labels": {marks::NODE: "b"}}}));
        assert_eq!(["shop", "other"].map(|named| Proof::unoffloaded(named, &all).is_some()), [true, false]);
        let goes = |policy: &Value, others: &[&Value]| {
            Proof::stranded(&word(Mode::Handover), policy, others).is_some()
        };
        assert!(goes(&all, &[]) && !goes(&all, &[&other]));
        assert!(!goes(&policy(json!({"pods": "Remote", "nodes": ["b"]})), &[]));
    }
}
