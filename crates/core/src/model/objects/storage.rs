//! Projections of claims, volumes and storage classes.

use std::sync::Arc;

use serde_json::Value;

use super::Owner;
use super::liqo::Liqo;
use crate::api::{
    Json, Key, Meta, Packed, clip, controller, fingerprint, is_dns_label, is_name, marks, quantity,
};
use crate::engine::cached;
use crate::spec::metadata;

/// A claim at home.
#[derive(Clone, Debug, Hash)]
pub struct Claim {
    pub meta: Meta,
    pub class: Arc<str>,
    /// The volume that it is bound to.
    pub volume: Option<Arc<str>>,
    /// The node that the scheduler has chosen for its first pod.
    pub selected: Option<Arc<str>>,
    /// The UID of its controller.
    pub controller: Option<Arc<str>>,
    /// The remote claim that it takes its data from, as the user wrote it.
    pub adopts: Option<Arc<str>>,
    /// What its remote claim is to have in place of the usual class and access modes.
    pub remote_class: Option<Arc<str>>,
    pub remote_modes: Option<Arc<str>>,
    /// The labels and annotations that its remote claim gets.
    pub passed_on: Packed,
    pub spec: Packed,
    pub status: Packed,
}

/// Kubernetes' own controllers keep their state in these, or take orders from them.
fn is_for_controllers(annotation: &str) -> bool {
    let domain = annotation.split_once('/').map_or("", |(domain, _)| domain);
    let own = [".kubernetes.io", ".k8s.io"].iter().find_map(|suffix| domain.strip_suffix(suffix));
    own.is_some_and(|own| own.split('.').any(|part| ["pv", "storage", "volume", "volumes"].contains(&part)))
}

impl Claim {
    pub fn read(liqo: Liqo, object: &Value) -> Self {
        let [remote_class, remote_modes] = liqo.remote_storage(object);
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let crosses = |map: &str, key: &str| map == "labels" || !is_for_controllers(key);
        let passed_on = metadata::select(&metadata::passed_on_to_copy(metadata), crosses);
        // The older way to name a class still outranks the field.
        let class = metadata["annotations"]["volume.beta.kubernetes.io/storage-class"].as_str();
        Self {
            meta: Meta::read(object),
            class: class.unwrap_or(spec["storageClassName"].text()).into(),
            passed_on: Packed::new(&passed_on),
            status: Packed::new(&object["status"]),
            volume: spec["volumeName"].as_str().map(Into::into),
            selected: metadata["annotations"]["volume.kubernetes.io/selected-node"].as_str().map(Into::into),
            controller: controller(object).map(|owner| owner["uid"].text().into()),
            adopts: metadata["annotations"][marks::ADOPTS].as_str().map(Into::into),
            remote_class,
            remote_modes,
            spec: Packed::new(spec),
        }
    }

    /// The volume that is this claim's, whether or not Kubernetes has bound the two.
    pub fn volume_name(&self) -> Key {
        Key::global(self.volume.clone().unwrap_or_else(|| format!("pvc-{}", self.meta.uid).into()))
    }
}

/// A virtual storage class.
#[derive(Clone, Debug, Hash)]
pub struct StorageClass {
    pub meta: Meta,
    pub reclaim: Arc<str>,
    /// Whether the scheduler chooses a node before a claim is bound.
    pub waits: bool,
    /// The virtual Nodes that it is for. With none, any will do.
    pub nodes: Vec<Arc<str>>,
    pub remote_class: Option<Arc<str>>,
    /// A setting of its own that would never reach the remote's provisioner.
    pub unheeded: Option<Arc<str>>,
}

impl StorageClass {
    pub const PARAMETER: &str = "remoteStorageClass";

    pub fn read(object: &Value) -> Option<Self> {
        let parameter = object["parameters"].entries().find(|(name, _)| *name != Self::PARAMETER);
        let terms = object["allowedTopologies"].items().iter();
        let nodes =
            terms.flat_map(|term| term["matchLabelExpressions"].item("key", marks::NODE)["values"].items());
        let options = (!object["mountOptions"].items().is_empty()).then(|| "mountOptions".into());
        (object["provisioner"] == marks::PROVISIONER).then(|| Self {
            unheeded: parameter
                .map(|(name, _)| format!("parameter {:?}", clip(name, 100)).into())
                .or(options),
            meta: Meta::read(object),
            nodes: nodes.map(|node| node.text().into()).collect(),
            reclaim: object["reclaimPolicy"].as_str().unwrap_or("Delete").into(),
            waits: object["volumeBindingMode"] == "WaitForFirstConsumer",
            remote_class: object["parameters"][Self::PARAMETER].as_str().map(Into::into),
        })
    }
}

/// A volume at home. It is the record of a remote claim, as a home pod's annotation is of a twin.
#[derive(Clone, Debug, Hash)]
pub struct Volume {
    pub meta: Meta,
    pub remote: Arc<str>,
    /// The remote claim, and its UID once known.
    pub place: Key,
    pub claim_uid: Option<Arc<str>>,
    /// The home claim that it is for, and that claim's UID.
    pub holder: (Key, Arc<str>),
    /// Whether home says that its claim is gone, and that its data goes with the claim.
    pub spent: bool,
    /// Whether the remote claim was there before it, and so is never made or deleted for it.
    pub adopted: bool,
    pub handed_over: bool,
    pub spec: Packed,
}

impl Volume {
    /// The capacity of a new volume. Kubernetes binds no claim to one that is too small for it.
    pub const WITHHELD: &str = "1";

    pub fn is_withheld(&self) -> bool {
        self.spec.unpack()["capacity"]["storage"] == Self::WITHHELD
    }

    /// Whether its remote claim is yet to be made or bound.
    pub fn is_promised(&self) -> bool {
        (self.claim_uid.is_none() || self.is_withheld()) && !self.spent && !self.handed_over
    }

    /// Nothing for one that is not a virtual volume, or is marked in a newer format.
    pub fn read(object: &Value) -> Option<Self> {
        let (annotations, spec) = (&object["metadata"]["annotations"], &object["spec"]);
        let (namespace, name) = spec["csi"]["volumeHandle"].text().split_once('/')?;
        let holder = &spec["claimRef"];
        let valid = spec["csi"]["driver"] == marks::PROVISIONER
            && annotations[marks::FORMAT].text().parse() == Ok(marks::CURRENT_FORMAT)
            && is_dns_label(namespace)
            && is_name(name);
        valid.then(|| Self {
            meta: Meta::read(object),
            remote: annotations[marks::REMOTE_ID].text().into(),
            place: Key::new(namespace, name),
            claim_uid: annotations[marks::CLAIM_UID].as_str().map(Into::into),
            holder: (
                Key::new(holder["namespace"].text(), holder["name"].text()),
                holder["uid"].text().into(),
            ),
            spent: object["status"]["phase"] == "Released"
                && spec["persistentVolumeReclaimPolicy"] == "Delete"
                && !holder["uid"].is_null(),
            adopted: !annotations[marks::ADOPTS].is_null(),
            handed_over: !annotations[marks::HANDED_OVER].is_null(),
            spec: Packed::new(spec),
        })
    }
}

/// A claim on the remote.
#[derive(Clone, Debug, Hash)]
pub struct RemoteClaim {
    pub meta: Meta,
    pub owner: Owner,
    /// The name of its volume at home.
    pub volume: Arc<str>,
    pub synced: Arc<str>,
    /// A digest of the labels and annotations that came from home.
    pub passed_on: u64,
    /// The size that it asks for, in thousandths of a byte.
    pub requested: Option<u128>,
    /// Nothing unless it is Bound.
    pub capacity: Option<Arc<str>>,
    pub lost: bool,
}

impl RemoteClaim {
    /// Nothing for one that no agent has made.
    pub fn read(object: &Value) -> Option<Self> {
        object["metadata"]["annotations"][marks::HOME_VOLUME].as_str()?;
        Owner::read(object).map(|owner| Self { owner, ..Self::of(object) })
    }

    /// Whoever has made it.
    pub fn of(object: &Value) -> Self {
        let (annotations, status) = (&object["metadata"]["annotations"], &object["status"]);
        Self {
            meta: Meta::read(object),
            owner: Owner::default(),
            volume: annotations[marks::HOME_VOLUME].text().into(),
            synced: annotations[marks::SYNCED].text().into(),
            passed_on: fingerprint(&metadata::from_home(&object["metadata"])),
            requested: quantity::parse(object["spec"]["resources"]["requests"]["storage"].text()),
            capacity: (status["phase"] == "Bound").then(|| status["capacity"]["storage"].text().into()),
            lost: status["phase"] == "Lost",
        }
    }
}

cached!(Claim, RemoteClaim, StorageClass, Volume);
