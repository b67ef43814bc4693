//! Every decision that holdfast makes, with no IO, no clock, no async and no randomness.
//!
//! A shell feeds [`Input`](api::Input)s and the time to a [`Core`](api::Core) and carries out its
//! [`Output`](api::Output)s. The same [`Agent`] and [`Keeper`] run against real clusters and in the simulator.
//! ARCHITECTURE.md shows the layers.
#![forbid(unsafe_code)]

pub mod admission;
pub mod agent;
pub mod api;
pub mod backend;
pub mod config;
pub mod engine;
pub mod guest;
mod keeper;
pub mod kubelet;
pub mod limiter;
pub mod model;
pub mod naming;
pub mod network;
pub mod node;
pub mod ops;
pub mod pod;
pub mod proof;
pub mod spec;
pub mod supply;
pub mod translate;

pub use agent::Agent;
pub use config::Config;
pub use keeper::Keeper;
