//! The kinds of home that need something of their own.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Platform {
    pub is_eks: bool,
    /// k3s and RKE2 reach whatever a Node gives as its `InternalIP` through a tunnel to their own agent on it.
    pub tunnels: bool,
}

impl Platform {
    /// `version` is that of home's API server.
    pub fn of(version: &str) -> Self {
        Self {
            is_eks: version.contains("-eks-"),
            tunnels: ["+k3s", "+rke2"].iter().any(|it| version.contains(it)),
        }
    }

    /// The type of the Node's one address. An API server falls back on a `Hostname`, and an IP address there is dialled directly.
    pub fn address_type(self) -> &'static str {
        if self.tunnels { "Hostname" } else { "InternalIP" }
    }

    /// `aws-node`, `kube-proxy` and EKS's other node agents all keep off this type, and off no other.
    pub fn node_label(self) -> Option<(&'static str, &'static str)> {
        self.is_eks.then_some(("eks.amazonaws.com/compute-type", "fargate"))
    }
}
