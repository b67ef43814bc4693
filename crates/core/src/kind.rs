//! The kinds of object that holdfast reads or writes.

/// A namespaced kind that the operator has listed, as discovery describes it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource {
    pub group: String,
    pub version: String,
    pub resource: String,
    pub kind: String,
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
    PodTemplate,
    Event,
    Quota,
    Service,
    EndpointSlice,
    Ingress,
    NetworkPolicy,
    Budget,
    AccessReview,
    SubjectReview,
    TokenReview,
    SigningRequest,
    // A side has one watch for each kind, so a second view of a resource is a kind of its own.
    /// Home's virtual Nodes.
    Sibling,
    /// Home's pods that have no node yet.
    Unbound,
    /// The remote's pods that are not this home's.
    Neighbour,
    Listed(&'static Resource),
}

impl Kind {
    /// The API group, resource and kind.
    pub fn names(self) -> (&'static str, &'static str, &'static str) {
        const AUTHORIZATION: &str = "authorization.k8s.io";
        match self {
            Self::Lease => ("coordination.k8s.io", "leases", "Lease"),
            Self::Node | Self::Sibling => ("", "nodes", "Node"),
            Self::Namespace => ("", "namespaces", "Namespace"),
            Self::Pod | Self::Unbound | Self::Neighbour => ("", "pods", "Pod"),
            Self::Secret => ("", "secrets", "Secret"),
            Self::ConfigMap => ("", "configmaps", "ConfigMap"),
            Self::ServiceAccount => ("", "serviceaccounts", "ServiceAccount"),
            Self::Claim => ("", "persistentvolumeclaims", "PersistentVolumeClaim"),
            Self::Volume => ("", "persistentvolumes", "PersistentVolume"),
            Self::StorageClass => ("storage.k8s.io", "storageclasses", "StorageClass"),
            Self::PodTemplate => ("", "podtemplates", "PodTemplate"),
            Self::Event => ("", "events", "Event"),
            Self::Quota => ("", "resourcequotas", "ResourceQuota"),
            Self::Service => ("", "services", "Service"),
            Self::EndpointSlice => ("discovery.k8s.io", "endpointslices", "EndpointSlice"),
            Self::Ingress => ("networking.k8s.io", "ingresses", "Ingress"),
            Self::NetworkPolicy => ("networking.k8s.io", "networkpolicies", "NetworkPolicy"),
            Self::Budget => ("policy", "poddisruptionbudgets", "PodDisruptionBudget"),
            Self::AccessReview => (AUTHORIZATION, "selfsubjectaccessreviews", "SelfSubjectAccessReview"),
            Self::SubjectReview => (AUTHORIZATION, "subjectaccessreviews", "SubjectAccessReview"),
            Self::TokenReview => ("authentication.k8s.io", "tokenreviews", "TokenReview"),
            Self::SigningRequest => {
                ("certificates.k8s.io", "certificatesigningrequests", "CertificateSigningRequest")
            }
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
        let version = if let Self::Listed(listed) = self { &listed.version } else { "v1" };
        match self.names().0 {
            "" => version.into(),
            group => format!("{group}/{version}"),
        }
    }

    /// The kind that this one is a view of.
    pub fn stored(self) -> Self {
        match self {
            Self::Sibling => Self::Node,
            Self::Unbound | Self::Neighbour => Self::Pod,
            other => other,
        }
    }
}
