//! The `holdfast` binary against real control planes.

mod bad_input;
mod copies;
mod demo;
mod failures;
mod kit;
mod life_cycle;
mod local;
mod machines;
mod node;
mod orphans;
mod outages;
mod peering;
mod placement;
mod real_containers;
mod support;
mod tenant;
mod tokens;
mod upgrade;
