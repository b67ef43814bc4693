//! The `holdfast` binary against real control planes.

/// Tests start in the order of their names. These are long and mostly wait, so they must not come last.
#[path = "."]
mod ahead {

    pub mod how_to;
    pub mod moves;
    pub mod order;
    pub mod peering;
    pub mod platforms;
    pub mod tenant;
    pub mod upgrade;
}
mod bad_input;
mod basics;
mod conformance;
mod copies;
mod demo;
mod failures;
mod kit;
mod life_cycle;
mod local;
mod machines;
mod network;
mod node;
mod orphans;
mod outages;
mod placement;
mod real_containers;
mod tokens;

use ahead::{moves, tenant};
