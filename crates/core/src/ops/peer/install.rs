//! What is checked before the chart is installed, and what it needs around it.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Peering, Stage};
use crate::api::Side::{Home, Remote};
use crate::api::{Json, Key, Kind, Meta, Request, Side, annotation, is_terminating, marks, name_of};
use crate::config::Layout;
use crate::model::HomePod;
use crate::model::fleet::Summary;
use crate::naming::installed::POD_SECURITY;
use crate::naming::pools;
use crate::ops::peering::gateways;
use crate::ops::plan::{Go, Seen, Step, require, write};
use crate::ops::preflight::{Findings, find_node, judge};

impl Peering {
    /// An agent stays in the namespace that it has.
    pub(super) fn locate(&mut self, seen: &Seen) -> Go {
        let Some(account) = seen.list(Home, Kind::ServiceAccount, self.ours(Home))?.first() else {
            return Ok(());
        };
        self.namespace = account["metadata"]["namespace"].text().into();
        require(self.order.namespace.as_ref().is_none_or(|given| *given == self.namespace), || {
            format!(
                "the agent of {} is in namespace {}; drop --namespace",
                self.order.config.node, self.namespace
            )
        })
    }

    pub(super) fn check(&mut self, seen: &Seen) -> Go {
        let (order, [home, remote]) = (&self.order, self.order.sides);
        let (node, home_id, within) =
            (&order.config.node, &*order.config.home_id, order.config.layout.within());
        if !home {
            require(seen.id(Remote, within)? != home_id, || {
                "that is home itself; use the remote's kubeconfig".into()
            })?;
            if order.has_file {
                return Ok(());
            }
            require(!order.rotate, || "pass --credential with a file for the new credential".into())?;
            return self.then(Stage::Say("No credential is written; pass --credential FILE for one.".into()));
        }
        let findings = |side| {
            let sees_nodes = side == Home || within.is_empty();
            let nodes = if sees_nodes { seen.read(find_node(side, node))? } else { &Value::Null };
            Ok(Findings { id: seen.id(side, within)?.into(), node: nodes["items"][0].clone() })
        };
        let known = findings(Home)?.node;
        require(known.is_null() || Layout::of(&known).within() == within, || {
            format!(
                "node {node} cannot change to or from the layout single, nor to another namespace; unpeer it first"
            )
        })?;
        let driver = Summary::of(&known).map(|fleet| fleet.driver);
        require(driver == order.fleet || annotation(&known, marks::REMOTE_ID).is_empty(), || match driver {
            Some(driver) => format!(
                "node {node} runs its pods on machines; pass --machines {driver}, or choose another name"
            ),
            None => format!("node {node} runs its pods on a cluster; choose another name"),
        })?;
        let there = remote.then(|| findings(Remote)).transpose()?;
        judge(node, &findings(Home)?, there.as_ref()).map_err(|mistake| Step::Refuse(mistake.to_string()))?;
        require(!node.contains(pools::INFIX) || !findings(Home)?.node.is_null(), || {
            format!("names with {:?} are for the Nodes of pools; choose another", pools::INFIX)
        })?;
        let pods = seen.pods_on(node)?;
        require(!pods.iter().any(|pod| HomePod::read(pod).handed_over), || {
            format!(
                "a handover of this node has begun; finish it with `holdfast unpeer {node} --handover --remote-kubeconfig FILE`"
            )
        })?;
        require(remote || !order.rotate, || "only the remote's half can --rotate".into())?;
        let has_credential = remote
            || order.fleet.is_some()
            || order.credential.is_some()
            || !seen.get(Home, Kind::Secret, &self.secret())?.is_null();
        require(has_credential, || {
            format!(
                "home has no credential for this node. Have the remote's owner run\n  \
                 holdfast peer {node} --half remote --home-id {home_id} --image IMAGE --credential FILE\nand pass that file here with --credential"
            )
        })
    }

    pub fn namespace_manifest(&self, side: Side) -> Value {
        let mut labels = json!({marks::SIDE: side.to_string()});
        if side == Remote {
            labels.set(marks::PEERING, self.order.config.suffix());
            labels.set(POD_SECURITY, "restricted");
        }
        if self.half(side).is_privileged {
            labels.set(POD_SECURITY, gateways::LEVEL);
        }
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.release(side).namespace, "labels": labels}})
    }

    pub(super) fn make_namespace(&self, seen: &Seen, side: Side) -> Go {
        let wanted = self.namespace_manifest(side);
        let key = Key::global(name_of(&wanted));
        let found = seen.get(side, Kind::Namespace, &key)?;
        write("", found.is_null().then(|| Request::create(side, Kind::Namespace, &key, wanted)))?;
        let going = is_terminating(found).then(|| format!("the earlier namespace {key} to go"));
        let remedy = &format!("see what holds it with `kubectl describe namespace {key}`");
        seen.wait_within(Duration::from_secs(120), remedy, going)?;
        let is_closed = match side {
            Home => gateways::needs_opening(found) == Ok(true),
            Remote => found["metadata"]["labels"][POD_SECURITY] != gateways::LEVEL,
        };
        seen.write_once((is_closed && self.half(side).is_privileged).then(|| gateways::open(side, found)))
    }

    /// Helm never updates a definition. One that is not ours is only made if it is missing.
    pub(super) fn define(&mut self, seen: &Seen) -> Go {
        let ([ours, liqos], follows_liqo) =
            (&self.order.definitions, self.halves.iter().any(|half| half.follows_liqo));
        let revision = |definition| annotation(definition, marks::FORMAT).parse::<u64>().unwrap_or(0);
        for wanted in [ours].into_iter().chain(follows_liqo.then_some(liqos)) {
            let key = Key::global(name_of(wanted));
            let held = seen.get(Home, Kind::Definition, &key)?;
            if held.is_null() || (wanted == ours && revision(held) <= revision(wanted)) {
                seen.write_once(Request::upsert(Home, Kind::Definition, &key, held, wanted.clone()))?;
            }
        }
        Ok(())
    }

    pub(super) fn call_off_unpeering(&mut self, seen: &Seen) -> Go {
        let node = self.node(seen)?;
        let request = Request::annotate(Home, Kind::Node, &Meta::read(node), marks::UNPEERING, Value::Null);
        let has_begun = !annotation(node, marks::UNPEERING).is_empty();
        write("calling off the unpeering", has_begun.then_some(request))
    }
}
