//! Real Kubernetes clusters as local processes, for the demo, the end-to-end tests and the benchmark.
//!
//! Start with [`Lab`]. Background work runs on the tokio runtime that created it, so a lab must not
//! outlive its runtime. `docs/lab.md` has the overview.

mod api;
mod audit;
mod cluster;
mod control_plane;
mod helm;
mod janitor;
mod kubeconfig;
mod lab;
mod lan;
mod metrics;
mod netns;
mod pki;
mod ports;
mod process;
mod proxy;
mod real;
mod sim;
mod site;
mod spec;
mod storage;
mod task;
mod tunnel;
mod wait;

pub use api::{Api, ApiError, DeleteOptions, Event, Reply};
pub use audit::{Audit, AuditEntry, AuditMark};
pub use cluster::{Cluster, Snapshot};
pub use control_plane::Component;
pub use helm::{path_with, path_with_helm};
pub use holdfast_fence::tools::{DEFAULT_VERSION, HELM_3, Sources, Tools};
pub use kubeconfig::{Route, User};
pub use lab::Lab;
pub use process::Process;
pub use proxy::{Action, HttpProxy, Mode, Proxy, Rule, RuleHandle};
pub use real::{
    Container, IMAGE, RealNode, postgres_home, real_nodes_possible, write_image, write_kubernetes_image,
    write_postgres_image, write_program_image,
};
pub use sim::{EXIT_CODE, Ledger, RUN_FOR, Run, STOP_AFTER, SimNode, SimNodeSpec};
pub use spec::ClusterSpec;
pub use wait::{can_run, eventually, throughout};

pub use http::Method;
