//! Every decision that holdfast makes, with no IO, no clock, no async and no randomness.
//!
//! A shell feeds [`Input`]s and the time to a [`Core`] and carries out its [`Output`]s. The same
//! [`Agent`] and [`Keeper`] run against real clusters and in the simulator.
#![forbid(unsafe_code)]

pub mod adoption;
mod agent;
pub mod api;
mod binding;
mod cache;
pub mod capacity;
pub mod checkup;
pub mod config;
mod copies;
mod engine;
mod events;
pub mod flags;
pub mod guest;
pub mod hashed;
pub mod inventory;
pub mod io;
pub mod json;
mod keeper;
mod kind;
pub mod kubelet;
pub mod lease;
mod lifecycle;
mod link;
pub mod liqo;
pub mod machines;
pub mod marks;
pub mod metrics;
pub mod names;
mod namespaces;
pub mod network;
mod node;
pub mod object;
mod orphans;
mod packed;
pub mod peering;
pub mod placement;
pub mod policy;
pub mod preflight;
pub mod proof;
pub mod quantity;
pub mod reflection;
pub mod report;
mod selector;
mod status;
pub mod steering;
mod storage;
pub mod tenant;
pub mod time;
mod tokens;
pub mod translate;
pub mod unpeer;
mod world;

pub use agent::Agent;
pub use config::Config;
pub use io::{Core, Input, Output};
pub use keeper::Keeper;
pub use node::is_virtual;
