//! The failures that other virtual nodes are known for, each staged as it happened there.

mod dangling_sweep;
mod refusals;
mod restart_race;
pub mod teardown;
