//! Which claims an order concerns, in which groups they move, and what is in the way.

use std::collections::BTreeSet;
use std::str::FromStr;

use serde_json::{Value, json};

use super::{Order, pods, workload};
use crate::api::{
    Json, Key, Kind, Phase, Query, Side, annotation, controller, is_name, is_terminating, label, marks,
    name_of, quantity,
};
use crate::model::moves::{Move, Moved, mounts};
use crate::model::{
    Claim, Class, HOME, HomePod, OffloadPolicy, StorageClass, Whereabouts, is_for_controllers,
};
use crate::naming::is_virtual;
use crate::ops::plan::{Go, Seen, require};
use crate::spec::pinned_to;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Subject {
    #[default]
    Namespace,
    /// A claim, a StatefulSet or a Deployment.
    One(Kind, String),
}

impl Subject {
    /// Takes `KIND/NAME` in kubectl's spellings. For a namespace, it gives that too.
    pub fn parse(text: &str) -> Result<(Self, Option<String>), String> {
        let usage = || "write pvc/NAME, statefulset/NAME, deployment/NAME or namespace/NAME".to_owned();
        let (kind, name) = text.split_once('/').filter(|(_, name)| is_name(name)).ok_or_else(usage)?;
        let kind = match kind.to_lowercase().trim_end_matches(".apps") {
            "pvc" | "claim" | "persistentvolumeclaim" | "persistentvolumeclaims" => Kind::Claim,
            "sts" | "statefulset" | "statefulsets" => Kind::StatefulSet,
            "deploy" | "deployment" | "deployments" => Kind::Deployment,
            "ns" | "namespace" | "namespaces" => {
                return crate::config::flags::namespace(name).map(|name| (Self::Namespace, Some(name)));
            }
            _ => return Err(usage()),
        };
        Ok((Self::One(kind, name.into()), None))
    }

    pub fn spelt(&self, namespace: &str) -> String {
        match self {
            Self::Namespace => format!("namespace/{namespace}"),
            Self::One(Kind::Claim, name) => format!("pvc/{name}"),
            Self::One(kind, name) => format!("{}/{name}", kind.name().to_lowercase()),
        }
    }
}

/// The names of the claims that a subject stands for.
pub(super) enum Selection<'a> {
    All,
    Named(&'a str),
    Of(&'a Value),
}

impl Selection<'_> {
    pub fn covers(&self, claim: &str) -> bool {
        match self {
            Self::All => true,
            Self::Named(name) => *name == claim,
            Self::Of(workload) => {
                member(workload, claim).is_some() || mounts(&workload["spec"]["template"], claim)
            }
        }
    }
}

/// The ordinal of the StatefulSet's member whose claim this is.
fn member(set: &Value, claim: &str) -> Option<u32> {
    let ordinal = |template| {
        u32::from_str(claim.strip_prefix(&format!("{}-{}-", name_of(template), name_of(set)))?).ok()
    };
    set["spec"]["volumeClaimTemplates"].items().iter().find_map(ordinal)
}

/// Claims that move together, since pods mount them together.
pub struct Group {
    pub record: Move,
    /// For each claim, where it is now and its size.
    pub from: Vec<(String, String)>,
    pub pods: Vec<String>,
    pub cautions: Vec<String>,
    pub obstacles: Vec<String>,
}

pub fn place_of(volume: &Value) -> &str {
    if volume["spec"]["csi"]["driver"] == marks::PROVISIONER { label(volume, marks::NODE) } else { HOME }
}

/// A claim that cannot be deleted would keep its workload down, and could not be given back either.
pub fn held_by(claim: &Value) -> Option<String> {
    let finalizer =
        claim["metadata"]["finalizers"].items().iter().find(|it| *it != "kubernetes.io/pvc-protection")?;
    Some(format!(
        "claim {} has the finalizer {finalizer}, and so cannot be replaced; wait until that has gone, or remove it",
        name_of(claim)
    ))
}

/// All of a claim that its owner has written. It keeps its class, which its manifests name and which cannot change.
pub fn manifest(claim: &Value) -> Value {
    let mut manifest = json!({"spec": claim["spec"].only(|field| field != "volumeName")});
    let mut metadata = claim["metadata"].only(|field| ["labels", "ownerReferences"].contains(&field));
    let is_owners = |key: &str| key == Claim::CLASS || !(is_for_controllers(key) || key == marks::ADOPTS);
    metadata.set("annotations", claim["metadata"]["annotations"].only(is_owners));
    manifest.set("metadata", metadata);
    manifest
}

impl Order {
    pub(super) fn selection<'a>(&'a self, seen: &'a Seen) -> Go<Selection<'a>> {
        Ok(match &self.subject {
            Subject::Namespace => Selection::All,
            Subject::One(Kind::Claim, name) => Selection::Named(name),
            Subject::One(kind, name) => {
                let workload = seen.get(Side::Home, *kind, &Key::new(self.namespace.clone(), &**name))?;
                require(!workload.is_null(), || {
                    format!("namespace {} has no {} {name}; check -n", self.namespace, kind.name())
                })?;
                Selection::Of(workload)
            }
        })
    }

    /// The subject's claims, but for those that come and go with a pod.
    pub fn claims<'a>(&self, seen: &'a Seen) -> Go<Vec<&'a Value>> {
        let (selection, all) = (self.selection(seen)?, self.list(seen, Kind::Claim)?);
        Ok(all.iter().filter(|claim| selection.covers(name_of(claim)) && is_lasting(claim)).collect())
    }

    /// What is yet to be moved, first to last.
    pub fn survey(&self, seen: &Seen) -> Go<Vec<Group>> {
        let Some(to) = &self.to else { return Ok(Vec::new()) };
        let workloads = [self.list(seen, Kind::StatefulSet)?, self.list(seen, Kind::Deployment)?];
        let (all, pods) = (self.list(seen, Kind::Claim)?, self.list(seen, Kind::Pod)?);
        let pods: Vec<&Value> = pods.iter().filter(|pod| label(pod, marks::MOVE).is_empty()).collect();
        let go_together = |one: &str, other: &str| {
            pods.iter()
                .any(|pod| mounts(pod, one) && mounts(pod, other) && !Phase::read(&pod["status"]).is_final())
                || workloads.iter().copied().flatten().any(|it| {
                    let (template, members) =
                        (&it["spec"]["template"], [one, other].map(|claim| member(it, claim)));
                    [one, other].iter().all(|claim| Selection::Of(it).covers(claim))
                        && (members[0] == members[1] || mounts(template, one) || mounts(template, other))
                })
        };
        let records = self.records(seen)?;
        let mut taken: BTreeSet<&str> =
            records.iter().flat_map(|it| &it.claims).map(|claim| &*claim.name).collect();
        let (mut groups, mut chosen) = (Vec::new(), self.claims(seen)?);
        // As in a rolling update, the highest ordinal goes first.
        chosen.sort_by_key(|claim| std::cmp::Reverse((name_of(claim).len(), name_of(claim))));
        for first in chosen {
            let mut claims = Vec::from_iter(taken.insert(name_of(first)).then_some(first));
            while let Some(more) = all
                .iter()
                .filter(|it| is_lasting(it) && !taken.contains(name_of(it)))
                .find(|it| claims.iter().any(|own| go_together(name_of(own), name_of(it))))
            {
                taken.insert(name_of(more));
                claims.push(more);
            }
            claims.sort_by_key(|claim| name_of(claim));
            groups.extend(self.group(seen, to, &claims, &pods, workloads)?);
        }
        Ok(groups)
    }

    fn group(
        &self,
        seen: &Seen,
        to: &str,
        claims: &[&Value],
        pods: &[&Value],
        workloads: [&[Value]; 2],
    ) -> Go<Option<Group>> {
        let record = Move {
            format: marks::CURRENT_FORMAT,
            to: to.into(),
            bandwidth: self.bandwidth,
            max_downtime: self.max_downtime,
            ..Move::default()
        };
        let mut group =
            Group { record, from: Vec::new(), pods: Vec::new(), cautions: Vec::new(), obstacles: Vec::new() };
        for claim in claims.iter().filter(|claim| claim["status"]["phase"] == "Bound") {
            let (name, source) = (name_of(claim), claim["spec"]["volumeName"].text());
            let volume = seen.get(Side::Home, Kind::Volume, &Key::global(source))?;
            if place_of(volume) == to {
                continue;
            }
            let mut manifest = manifest(claim);
            let sizes = [&claim["spec"]["resources"]["requests"], &claim["status"]["capacity"]]
                .map(|it| it["storage"].text());
            let size = sizes.into_iter().max_by_key(|size| quantity::parse(size)).unwrap_or("");
            manifest["spec"]["resources"] = json!({"requests": {"storage": size}});
            let class =
                self.class_for(seen, to, claim)?.map_err(|why| group.obstacles.push(why)).unwrap_or_default();
            group.obstacles.extend(
                (claim["spec"]["volumeMode"] == "Block")
                    .then(|| format!("claim {name} is a block device, and only files can be moved")),
            );
            group.obstacles.extend(
                (!annotation(volume, marks::HANDED_OVER).is_empty())
                    .then(|| format!("claim {name} was handed over to its remote")),
            );
            group.obstacles.extend(held_by(claim));
            group.from.push((place_of(volume).into(), size.into()));
            let uid = claim["metadata"]["uid"].text().into();
            group.record.claims.push(Moved {
                name: name.into(),
                uid,
                source: source.into(),
                target: None,
                class,
                manifest,
            });
        }
        let Some(first) = group.record.claims.first().map(|claim| claim.name.clone()) else {
            return Ok(None);
        };
        if group.from.iter().any(|(place, _)| *place != group.from[0].0) {
            group.obstacles.push(format!("claim {first} and those that go with it are in several places; move them to one of those first"));
        }
        let mut users: Vec<&Value> =
            pods.iter().copied().filter(|pod| group.record.is_used_by(pod)).collect();
        users.sort_by_key(|pod| Phase::read(&pod["status"]).is_final());
        for pod in &users {
            let (own, name) = (HomePod::read(pod), name_of(pod));
            match () {
                () if own.phase.is_final() => group
                    .cautions
                    .push(format!("pod {name} has finished, and is deleted since it holds the claim")),
                () if own.class == Class::RunOnce => {
                    group.cautions.push(format!("the move waits for pod {name} to finish"))
                }
                () if own.controller.is_none() => group
                    .obstacles
                    .push(format!("pod {name} has no controller to make it again; delete it first")),
                () => group.pods.push(name.into()),
            }
        }
        let owner = workloads.into_iter().flatten().find(|it| Selection::Of(it).covers(&first));
        let template = owner.map(|it| &it["spec"]["template"]);
        let model = users.first().copied().or(template).unwrap_or(&Value::Null);
        group.record.like = workload::like(model, template.map(|it| &it["spec"]), self.run_as);
        if group.record.like["containers"][0]["securityContext"]["runAsUser"].is_null() {
            group.obstacles.push(format!("only its image says which user the workload of claim {first} runs as; give that with --run-as UID:GID"));
        }
        let is_pinned = pinned_to(&group.record.like)
            .is_some_and(|named| to == HOME || named.is_some_and(|named| !named.contains(&to.into())));
        if let Some(owner) =
            owner.filter(|it| is_pinned || !it["spec"]["template"]["spec"]["nodeName"].is_null())
        {
            group.obstacles.push(format!(
                "the template of {} keeps its pods from {to}; take that out, since a pod follows its data",
                name_of(owner)
            ));
        }
        group.cautions.extend(pods::is_exclusive(&group.record).then(|| {
            format!(
                "only one pod at a time may mount claim {first}, so its workload is down for the whole copy, and room and owners are checked only then"
            )
        }));
        group.obstacles.extend(self.objection_to(seen, to)?);
        Ok(Some(group))
    }

    fn objection_to(&self, seen: &Seen, to: &str) -> Go<Option<String>> {
        let namespace = &self.namespace;
        let policy = self.list(seen, Kind::OffloadPolicy)?.first().and_then(OffloadPolicy::read);
        let is_allowed = if to == HOME {
            policy.is_none_or(|policy| policy.pods != Whereabouts::Remote)
        } else {
            let node = seen.get(Side::Home, Kind::Node, &Key::global(to))?;
            require(is_virtual(node), || {
                format!("home has no virtual node named {to}; `holdfast status` lists them")
            })?;
            if node["spec"]["unschedulable"] == true {
                return Ok(Some(format!("node {to} is cordoned")));
            }
            if crate::model::fleet::Summary::of(node).is_some() {
                return Ok(Some(format!(
                    "node {to} runs its pods on machines, and no data can be moved there"
                )));
            }
            policy.is_none_or(|policy| policy.admits(node))
        };
        Ok((!is_allowed).then(|| format!("the policy of namespace {namespace} lets no pod run on {to}; change it with `holdfast offload`, or run `holdfast unoffload {namespace}`")))
    }

    /// The operator's choice, or else the claim's own class if that is of the new place, or else that place's usual one.
    fn class_for(&self, seen: &Seen, to: &str, claim: &Value) -> Go<Result<String, String>> {
        let is_there = |class: &&Value| match StorageClass::read(class).filter(|it| it.is_virtual) {
            Some(class) => to != HOME && class.is_for(to),
            None => to == HOME,
        };
        let there: Vec<&Value> =
            seen.list(Side::Home, Kind::StorageClass, Query::default())?.iter().filter(is_there).collect();
        let named = |name: &str| there.iter().find(|class| name_of(class) == name);
        let found = match &self.class {
            Some(name) => named(name),
            None => named(claim["spec"]["storageClassName"].text()).or(there
                .iter()
                .filter(|class| to != HOME || StorageClass::is_default(class))
                .min_by_key(|class| name_of(class).len())),
        };
        let choice = Vec::from_iter(there.iter().map(|class| name_of(class))).join(", ");
        Ok(found
            .map(|class| name_of(class).into())
            .ok_or_else(|| format!("name a storage class of {to} with --storage-class; it has: {choice}")))
    }
}

fn is_lasting(claim: &Value) -> bool {
    !is_terminating(claim)
        && label(claim, marks::MOVE).is_empty()
        && controller(claim).is_none_or(|owner| owner["kind"] != "Pod")
}
