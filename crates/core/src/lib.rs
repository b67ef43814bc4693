//! Every decision that holdfast makes, with no IO, no clock, no async and no randomness.
//!
//! A shell feeds [`Input`]s and the time to a [`Core`] and carries out its [`Output`]s. The same
//! [`Agent`] and [`Keeper`] run against real clusters and in the simulator.
#![forbid(unsafe_code)]

pub mod adoption;
mod agent;
pub mod api;
mod cache;
mod capacity;
pub mod config;
mod copies;
mod engine;
pub mod io;
pub mod json;
mod keeper;
mod lease;
mod lifecycle;
mod link;
pub mod marks;
mod namespaces;
mod node;
pub mod object;
mod orphans;
pub mod placement;
pub mod policy;
pub mod preflight;
pub mod proof;
mod quantity;
mod status;
pub mod time;
mod tokens;
pub mod translate;
mod world;

pub use agent::Agent;
pub use config::Config;
pub use io::{Core, Input, Output};
pub use keeper::Keeper;
