//! Runs the production core, agents and keeper together, against model clusters.
//!
//! A [`Stage`] holds the clusters, the processes and what is on the wire, and checks the promises
//! at every change. [`Run`] drives one from a seed; the exhaustive test drives one through every order.

pub mod acts;
pub mod calm;
pub mod chores;
pub mod cloud;
pub mod convergence;
pub mod machines;
pub mod moves;
pub mod names;
pub mod network;
pub mod objects;
pub mod places;
pub mod pools;
pub mod promises;
pub mod reach;
mod run;
pub mod server;
pub mod soak;
pub mod stage;
mod weather;

pub use promises::{Promise, Violation};
pub use run::{Report, Run};
pub use stage::{Stage, Tamper};
