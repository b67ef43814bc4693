//! Partitions and failures.

mod api_servers;
mod checks;
mod confined;
mod failover;
mod ghosts;
mod hold;
mod keeper;
mod links;
mod operators;
mod restores;
mod rig;
mod run_once;
mod soak;
mod standby;
mod workloads;
