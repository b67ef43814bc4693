//! The `holdfast` binary against real control planes.

mod life_cycle;
mod outages;
mod support;
