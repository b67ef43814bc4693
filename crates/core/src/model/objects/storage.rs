//! Projections of claims, volumes and storage classes.

use std::sync::Arc;

use serde_json::Value;

use super::Owner;
use super::liqo::Liqo;
use crate::api::{
    Json, Key, Meta, Packed, annotation, clip, controller, fingerprint, is_dns_label, is_name, marks,
    quantity,
};
use crate::engine::cached;
use crate::spec::metadata;

/// A claim at home.
#[derive(Clone, Debug, Hash)]
pub struct Claim {
    pub meta: Meta,
    pub class: Arc<str>,
    /// Whether it names no class, not even the empty one.
    pub is_classless: bool,
    /// The volume that it is bound to.
    pub volume: Option<Arc<str>>,
    /// The node that the scheduler has chosen for its first pod.
    pub selected: Option<Arc<str>>,
    /// The UID of its controller.
    pub controller: Option<Arc<str>>,
    /// The remote claim that it takes its data from, as the user wrote it.
    pub adopts: Option<Arc<str>>,
    /// Whether it is to get a new volume under the name of the one that it is bound to.
    pub is_cloned: bool,
    /// The claim whose name it is to have after a move.
    pub replaces: Option<Arc<str>>,
    /// What its remote claim is to have in place of the usual class and access modes.
    pub remote_class: Option<Arc<str>>,
    pub remote_modes: Option<Arc<str>>,
    /// The labels and annotations that its remote claim gets.
    pub passed_on: Packed,
    pub spec: Packed,
    pub status: Packed,
}

/// Kubernetes' own controllers keep their state in these, or take orders from them.
pub fn is_for_controllers(annotation: &str) -> bool {
    let domain = annotation.split_once('/').map_or("", |(domain, _)| domain);
    let own = [".kubernetes.io", ".k8s.io"].iter().find_map(|suffix| domain.strip_suffix(suffix));
    own.is_some_and(|own| own.split('.').any(|part| ["pv", "storage", "volume", "volumes"].contains(&part)))
}

impl Claim {
    /// The older way to name a class, which still outranks the field.
    pub const CLASS: &str = "volume.beta.kubernetes.io/storage-class";

    pub fn read(liqo: Liqo, object: &Value) -> Self {
        let [remote_class, remote_modes] = liqo.remote_storage(object);
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let crosses = |map: &str, key: &str| map == "labels" || !is_for_controllers(key);
        let passed_on = metadata::select(&metadata::passed_on_to_copy(metadata), crosses);

        let class = metadata["annotations"][Self::CLASS].as_str();
        Self {
            meta: Meta::read(object),
            class: class.unwrap_or(spec["storageClassName"].text()).into(),
            is_cloned: metadata["annotations"][marks::CLONED] == metadata["uid"]
                && !metadata["uid"].is_null(),
            is_classless: class.is_none() && spec["storageClassName"].is_null(),
            replaces: metadata["annotations"][marks::REPLACES]
                .as_str()
                .filter(|it| is_name(it))
                .map(Into::into),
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

/// A storage class that is virtual, or home's default.
#[derive(Clone, Debug, Hash)]
pub struct StorageClass {
    pub meta: Meta,
    pub is_virtual: bool,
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
        if object["provisioner"] != marks::PROVISIONER {
            // With no provisioner, a claim is for a volume that someone has prepared.
            let is_usual =
                Self::is_default(object) && object["provisioner"] != "kubernetes.io/no-provisioner";
            return is_usual.then(|| Self::at_home(object));
        }
        Some(Self {
            is_virtual: true,
            unheeded: parameter
                .map(|(name, _)| format!("parameter {:?}", clip(name, 100)).into())
                .or(options),
            nodes: nodes.map(|node| node.text().into()).collect(),
            remote_class: object["parameters"][Self::PARAMETER].as_str().map(Into::into),
            ..Self::at_home(object)
        })
    }

    pub fn is_default(object: &Value) -> bool {
        annotation(object, "storageclass.kubernetes.io/is-default-class") == "true"
    }

    /// Home's own settings mean nothing to the remote.
    fn at_home(object: &Value) -> Self {
        Self {
            meta: Meta::read(object),
            is_virtual: false,
            nodes: Vec::new(),
            remote_class: None,
            unheeded: None,
            reclaim: object["reclaimPolicy"].as_str().unwrap_or("Delete").into(),
            waits: object["volumeBindingMode"] == "WaitForFirstConsumer",
        }
    }

    /// What holds for a claim that names no class, where home has no default.
    pub fn none() -> Self {
        Self { waits: true, ..Self::at_home(&Value::Null) }
    }

    pub fn is_for(&self, node: &str) -> bool {
        self.nodes.is_empty() || self.nodes.iter().any(|it| **it == *node)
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
    /// For a remote that is a fleet: where the disk that stands for that claim is, once that has been chosen.
    pub subnet: Option<Arc<str>>,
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
            subnet: annotations[marks::SUBNET].as_str().map(Into::into),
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
    /// Its conditions about an expansion.
    pub resizing: Packed,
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
            resizing: Packed::new(
                &status["conditions"].items().iter().filter(|it| is_about_resize(it)).cloned().collect(),
            ),
        }
    }
}

pub fn is_about_resize(condition: &Value) -> bool {
    condition["type"].text().contains("Resiz")
}

/// A VolumeSnapshotContent of our driver's. Home's snapshot controller makes one for each VolumeSnapshot.
#[derive(Clone, Debug, Hash)]
pub struct SnapshotContent {
    pub meta: Meta,
    /// The virtual Node that has taken it, and that Node's remote.
    pub taken_by: Option<(Arc<str>, Arc<str>)>,
    /// The remote claim that it is of.
    pub source: Key,
    /// Its VolumeSnapshot at home, and that one's UID.
    pub holder: (Key, Arc<str>),
    pub class: Arc<str>,
    /// Whether the controller has done with it, and whether the snapshot is to go too.
    pub is_released: bool,
    pub is_spent: bool,
    pub finalizers: Packed,
    pub status: Packed,
}

impl SnapshotContent {
    pub fn read(object: &Value) -> Option<Self> {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let (namespace, name) = spec["source"]["volumeHandle"].text().split_once('/')?;
        let (meta, holder) = (Meta::read(object), &spec["volumeSnapshotRef"]);
        let is_released = meta.terminating
            && !metadata["annotations"]["snapshot.storage.kubernetes.io/volumesnapshot-being-deleted"]
                .is_null();
        (spec["driver"] == marks::PROVISIONER && is_dns_label(namespace) && is_name(name)).then(|| Self {
            meta,
            taken_by: metadata["labels"][marks::NODE]
                .as_str()
                .map(|node| (node.into(), annotation(object, marks::REMOTE_ID).into())),
            source: Key::new(namespace, name),
            holder: (
                Key::new(holder["namespace"].text(), holder["name"].text()),
                holder["uid"].text().into(),
            ),
            class: spec["volumeSnapshotClassName"].text().into(),
            is_released,
            is_spent: is_released && spec["deletionPolicy"] == "Delete",
            finalizers: Packed::new(&metadata["finalizers"]),
            status: Packed::new(&object["status"]),
        })
    }

    /// The remote's VolumeSnapshot.
    pub fn place(&self) -> Key {
        self.source.sibling(self.meta.key.name.clone())
    }
}

cached!(Claim, RemoteClaim, SnapshotContent, StorageClass, Volume);
