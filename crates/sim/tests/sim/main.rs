//! The core under simulation, and the simulator under scrutiny.

mod contract;
mod copies;
mod demand;
mod entries;
mod exhaustive;
mod garbage;
mod life_cycle;
mod limiter;
mod machines;
mod moves;
mod namespaces;
mod neighbours;
mod network;
mod orphans;
mod peer;
mod places;
mod plans;
mod planted;
mod pod_groups;
mod reports;
mod sandboxes;
mod scripted;
mod seeded;
mod snapshots;
mod storage;
mod stuck;
mod tenants;

/// The system's allocator would take a fifth of the time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
