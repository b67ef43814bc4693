//! What a cluster should be like.

use std::time::Duration;

/// The recipe for one cluster. By default it has no nodes and listens on the host's loopback.
#[derive(Clone, Debug, Default)]
pub struct ClusterSpec {
    pub(crate) name: String,
    pub(crate) version: Option<String>,
    pub(crate) apiserver_flags: Vec<String>,
    pub(crate) controller_flags: Vec<String>,
    pub(crate) feature_gates: Vec<&'static str>,
    pub(crate) sim_nodes: usize,
    pub(crate) real_nodes: usize,
    pub(crate) networked: bool,
    pub(crate) dns: bool,
    pub(crate) apart: bool,
    pub(crate) unreachable: bool,
    pub(crate) network_policies: bool,
    pub(crate) quick_restarts: bool,
    pub(crate) tunnel: bool,
    pub(crate) k3s: bool,
    pub(crate) storage: bool,
    pub(crate) metrics_server: bool,
}

impl ClusterSpec {
    /// A cluster with this name, which must be a DNS label and unique in its lab.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// The Kubernetes version, such as `1.32.3`. See [`crate::Tools::new`] for the default.
    pub fn version(mut self, version: &str) -> Self {
        self.version = Some(version.into());
        self
    }

    /// Adds a `--flag=value` after the lab's own flags for kube-apiserver.
    pub fn apiserver_flag(mut self, flag: impl Into<String>) -> Self {
        self.apiserver_flags.push(flag.into());
        self
    }

    /// Adds a `--flag=value` after the lab's own flags for kube-controller-manager.
    pub fn controller_flag(mut self, flag: impl Into<String>) -> Self {
        self.controller_flags.push(flag.into());
        self
    }

    /// Turns a feature gate on in the API server and in the kubelets of real nodes.
    pub fn feature_gate(mut self, name: &'static str) -> Self {
        self.feature_gates.push(name);
        self.apiserver_flag(format!("--feature-gates={name}=true"))
    }

    /// Serves MutatingAdmissionPolicies, with which a test can stand in for a platform's webhooks. Needs Kubernetes 1.34.
    pub fn mutating_policies(self) -> Self {
        self.apiserver_flag("--feature-gates=MutatingAdmissionPolicy=true")
            .apiserver_flag("--runtime-config=admissionregistration.k8s.io/v1beta1=true")
    }

    /// Shortens outages: a silent node turns Unknown after `node_grace`, and its pods are evicted
    /// `toleration` later. The lab's own nodes keep up with a grace period of 10 s.
    pub fn impatient(self, node_grace: Duration, toleration: Duration) -> Self {
        let (grace, toleration) = (node_grace.as_millis(), toleration.as_secs());
        self.controller_flag(format!("--node-monitor-grace-period={grace}ms"))
            .controller_flag(format!("--node-startup-grace-period={grace}ms"))
            .controller_flag("--node-monitor-period=1s")
            .controller_flag("--node-eviction-rate=100")
            .apiserver_flag(format!("--default-not-ready-toleration-seconds={toleration}"))
            .apiserver_flag(format!("--default-unreachable-toleration-seconds={toleration}"))
    }

    /// Starts with this many simulated nodes, named `CLUSTER-sim-1` and so on.
    pub fn sim_nodes(mut self, count: usize) -> Self {
        self.sim_nodes = count;
        self
    }

    /// Starts with this many real nodes, named `CLUSTER-node-1` and so on. Needs root, and implies
    /// [`Self::networked`].
    pub fn real_nodes(mut self, count: usize) -> Self {
        self.real_nodes = count;
        self.networked |= count > 0;
        self
    }

    /// Runs CoreDNS beside the control plane, as the cluster DNS of real nodes. Implies [`Self::networked`].
    pub fn dns(mut self) -> Self {
        self.dns = true;
        self.networked()
    }

    /// As most clusters are: every cluster that is apart has the same pod and Service ranges, only its own
    /// machines have a route to its pods, and what leaves the pod range is masqueraded. Implies [`Self::dns`].
    pub fn apart(mut self) -> Self {
        self.apart = true;
        self.dns()
    }

    /// As behind NAT: the cluster can dial out, and no other can dial in. Implies [`Self::apart`].
    pub fn unreachable(mut self) -> Self {
        self.unreachable = true;
        self.apart()
    }

    /// Has real nodes enforce NetworkPolicies.
    pub fn network_policies(mut self) -> Self {
        self.network_policies = true;
        self
    }

    /// Has real nodes restart a container within a second, however often it dies. Needs Kubernetes 1.32.
    pub fn quick_restarts(mut self) -> Self {
        self.quick_restarts = true;
        self.feature_gates.push("KubeletCrashLoopBackOffMax");
        self
    }

    /// Has the API server reach kubelets, pods and Services only through the first real node.
    pub fn tunnel(mut self) -> Self {
        self.tunnel = true;
        self.apiserver_flag("--egress-selector-config-file=egress.json")
    }

    /// As in k3s, that tunnel leads to a kubelet at an `InternalIP` only if that is one of the cluster's real nodes.
    pub fn k3s_tunnel(mut self) -> Self {
        self.k3s = true;
        self.tunnel()
    }

    /// Serves `metrics.k8s.io` from a stand-in for metrics-server. Implies [`Self::networked`].
    pub fn metrics_server(mut self) -> Self {
        self.metrics_server = true;
        self.networked()
    }

    /// Provisions, expands, clones and snapshots volumes on the real nodes, in the classes `disk`, which is the default, and `bounded`.
    pub fn storage(mut self) -> Self {
        self.storage = true;
        self
    }

    /// Puts the control plane in a namespace on the lab's network. Needs root.
    pub fn networked(mut self) -> Self {
        self.networked = true;
        self
    }
}

impl From<&str> for ClusterSpec {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}
