//! The kinds of object that holdfast reads or writes.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

/// A namespaced kind, as discovery describes it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Resource {
    pub group: String,
    pub version: String,
    pub resource: String,
    pub kind: String,
}

impl Resource {
    /// Each distinct one is kept for good, so that a kind is as cheap to pass around as any other.
    pub fn into_kind(self) -> Kind {
        static KEPT: Mutex<BTreeSet<&'static Resource>> = Mutex::new(BTreeSet::new());
        let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
        let resource = kept.get(&self).copied().unwrap_or_else(|| Box::leak(Box::new(self)));
        kept.insert(resource);
        Kind::Listed(resource)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Lease,
    Node,
    Namespace,
    Pod,
    Secret,
    ConfigMap,
    ServiceAccount,
    Claim,
    Volume,
    StorageClass,
    Snapshot,
    SnapshotContent,
    SnapshotClass,
    ResourceClaim,
    /// In this version of its API.
    PodGroup(&'static &'static str),
    PodTemplate,
    PodMetrics,
    Event,
    Quota,
    LimitRange,
    Service,
    ServiceCidr,
    EndpointSlice,
    Ingress,
    IngressClass,
    ApiService,
    NetworkPolicy,
    PodDisruptionBudget,
    AccessReview,
    SubjectReview,
    TokenReview,
    SigningRequest,
    OffloadPolicy,
    NamespaceOffloading,
    // Workloads, and what scales them.
    Deployment,
    ReplicaSet,
    StatefulSet,
    Job,
    CronJob,
    Autoscaler,
    ArgoApplication,
    FluxKustomization,
    FluxRelease,
    // What a peering installs.
    Definition,
    DaemonSet,
    Role,
    RoleBinding,
    ClusterRole,
    ClusterRoleBinding,
    Webhook,
    ValidatingWebhook,
    AdmissionPolicy,
    AdmissionBinding,
    PodMonitor,
    AlertRules,
    // A side has one watch for each kind and namespace, so a second view of a resource is a kind of its own.
    /// Home's virtual Nodes.
    Sibling,
    /// Those that stand for one remote's node pools.
    PoolNode,
    /// Home's pods that have no node yet.
    Unbound,
    /// The pods that take up room on real nodes: at home all, and on the remote those that are not this home's.
    Neighbour,
    /// Home's Nodes, for their room.
    Host,
    /// The pods on a gateway's own host.
    Resident,
    /// The gateways' pods.
    Gateway,
    /// The Service of the twins' name server.
    Resolver,
    /// The ConfigMaps that record moves.
    Move,
    // What a driver answers for, in place of a remote cluster.
    Machine,
    MachineType,
    /// A block volume. Its key holds its subnet and its name.
    Disk,
    Guest,
    /// Every namespaced kind that discovery shows. A list of it is an [inventory](crate::model::inventory).
    All,
    Listed(&'static Resource),
}

impl Kind {
    /// The API group, resource and kind.
    pub fn names(self) -> (&'static str, &'static str, &'static str) {
        const AUTHORIZATION: &str = "authorization.k8s.io";
        const ADMISSION: &str = "admissionregistration.k8s.io";
        const RBAC: &str = "rbac.authorization.k8s.io";
        const SNAPSHOTS: &str = "snapshot.storage.k8s.io";
        match self {
            Self::Lease => ("coordination.k8s.io", "leases", "Lease"),
            Self::Node | Self::Sibling | Self::PoolNode | Self::Host => ("", "nodes", "Node"),
            Self::Namespace => ("", "namespaces", "Namespace"),
            Self::Pod | Self::Unbound | Self::Neighbour | Self::Resident | Self::Gateway => {
                ("", "pods", "Pod")
            }
            Self::Secret => ("", "secrets", "Secret"),
            Self::ConfigMap | Self::Move => ("", "configmaps", "ConfigMap"),
            Self::ServiceAccount => ("", "serviceaccounts", "ServiceAccount"),
            Self::Claim => ("", "persistentvolumeclaims", "PersistentVolumeClaim"),
            Self::Volume => ("", "persistentvolumes", "PersistentVolume"),
            Self::StorageClass => ("storage.k8s.io", "storageclasses", "StorageClass"),
            Self::Snapshot => (SNAPSHOTS, "volumesnapshots", "VolumeSnapshot"),
            Self::SnapshotContent => (SNAPSHOTS, "volumesnapshotcontents", "VolumeSnapshotContent"),
            Self::SnapshotClass => (SNAPSHOTS, "volumesnapshotclasses", "VolumeSnapshotClass"),
            Self::ResourceClaim => ("resource.k8s.io", "resourceclaims", "ResourceClaim"),
            Self::PodGroup(_) => ("scheduling.k8s.io", "podgroups", "PodGroup"),
            Self::PodTemplate => ("", "podtemplates", "PodTemplate"),
            Self::PodMetrics => ("metrics.k8s.io", "pods", "PodMetrics"),
            Self::Event => ("", "events", "Event"),
            Self::LimitRange => ("", "limitranges", "LimitRange"),
            Self::Quota => ("", "resourcequotas", "ResourceQuota"),
            Self::Service | Self::Resolver => ("", "services", "Service"),
            Self::EndpointSlice => ("discovery.k8s.io", "endpointslices", "EndpointSlice"),
            Self::ServiceCidr => ("networking.k8s.io", "servicecidrs", "ServiceCIDR"),
            Self::Ingress => ("networking.k8s.io", "ingresses", "Ingress"),
            Self::IngressClass => ("networking.k8s.io", "ingressclasses", "IngressClass"),
            Self::ApiService => ("apiregistration.k8s.io", "apiservices", "APIService"),
            Self::NetworkPolicy => ("networking.k8s.io", "networkpolicies", "NetworkPolicy"),
            Self::PodDisruptionBudget => ("policy", "poddisruptionbudgets", "PodDisruptionBudget"),
            Self::AccessReview => (AUTHORIZATION, "selfsubjectaccessreviews", "SelfSubjectAccessReview"),
            Self::SubjectReview => (AUTHORIZATION, "subjectaccessreviews", "SubjectAccessReview"),
            Self::TokenReview => ("authentication.k8s.io", "tokenreviews", "TokenReview"),
            Self::SigningRequest => {
                ("certificates.k8s.io", "certificatesigningrequests", "CertificateSigningRequest")
            }
            Self::OffloadPolicy => ("holdfast.dev", "offloadpolicies", "OffloadPolicy"),
            Self::NamespaceOffloading => {
                ("offloading.liqo.io", "namespaceoffloadings", "NamespaceOffloading")
            }
            Self::DaemonSet => ("apps", "daemonsets", "DaemonSet"),
            Self::Deployment => ("apps", "deployments", "Deployment"),
            Self::ReplicaSet => ("apps", "replicasets", "ReplicaSet"),
            Self::StatefulSet => ("apps", "statefulsets", "StatefulSet"),
            Self::Job => ("batch", "jobs", "Job"),
            Self::CronJob => ("batch", "cronjobs", "CronJob"),
            Self::Autoscaler => ("autoscaling", "horizontalpodautoscalers", "HorizontalPodAutoscaler"),
            Self::ArgoApplication => ("argoproj.io", "applications", "Application"),
            Self::FluxKustomization => ("kustomize.toolkit.fluxcd.io", "kustomizations", "Kustomization"),
            Self::FluxRelease => ("helm.toolkit.fluxcd.io", "helmreleases", "HelmRelease"),
            Self::Definition => {
                ("apiextensions.k8s.io", "customresourcedefinitions", "CustomResourceDefinition")
            }
            Self::Role => (RBAC, "roles", "Role"),
            Self::RoleBinding => (RBAC, "rolebindings", "RoleBinding"),
            Self::ClusterRole => (RBAC, "clusterroles", "ClusterRole"),
            Self::ClusterRoleBinding => (RBAC, "clusterrolebindings", "ClusterRoleBinding"),
            Self::Webhook => (ADMISSION, "mutatingwebhookconfigurations", "MutatingWebhookConfiguration"),
            Self::ValidatingWebhook => {
                (ADMISSION, "validatingwebhookconfigurations", "ValidatingWebhookConfiguration")
            }
            Self::AdmissionPolicy => (ADMISSION, "validatingadmissionpolicies", "ValidatingAdmissionPolicy"),
            Self::AdmissionBinding => {
                (ADMISSION, "validatingadmissionpolicybindings", "ValidatingAdmissionPolicyBinding")
            }
            Self::PodMonitor => ("monitoring.coreos.com", "podmonitors", "PodMonitor"),
            Self::AlertRules => ("monitoring.coreos.com", "prometheusrules", "PrometheusRule"),
            Self::Machine => ("", "machines", "Machine"),
            Self::MachineType => ("", "machinetypes", "MachineType"),
            Self::Disk => ("", "disks", "Disk"),
            Self::Guest => ("", "guests", "Guest"),
            Self::All => ("*", "*", "contents"),
            Self::Listed(listed) => (&listed.group, &listed.resource, &listed.kind),
        }
    }

    pub fn resource(self) -> &'static str {
        self.names().1
    }

    pub fn name(self) -> &'static str {
        self.names().2
    }

    pub fn api_version(self) -> String {
        let version = match self {
            Self::Listed(listed) => listed.version.as_str(),
            Self::PodGroup(version) => version,
            Self::ArgoApplication => "v1alpha1",
            Self::NamespaceOffloading | Self::PodMetrics => "v1beta1",
            Self::Autoscaler | Self::FluxRelease => "v2",
            _ => "v1",
        };
        match self.names().0 {
            "" => version.into(),
            group => format!("{group}/{version}"),
        }
    }

    /// The kind that this one is a view of.
    pub fn stored(self) -> Self {
        match self {
            Self::Sibling | Self::PoolNode | Self::Host => Self::Node,
            Self::Unbound | Self::Neighbour | Self::Resident | Self::Gateway => Self::Pod,
            Self::Resolver => Self::Service,
            Self::Move => Self::ConfigMap,
            other => other,
        }
    }
}
