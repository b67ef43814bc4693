//! What an agent knows: one view of home, one of each virtual Node's objects there, and one of each remote.

mod addresses;
mod bids;
mod budgets;
mod cluster;
pub mod fleet;
mod grants;
mod home;
pub mod inventory;
pub mod moves;
mod objects;
mod occupancy;
mod orphans;
pub mod path;
mod placement;
mod remote;
pub mod report;
mod supplies;
mod virtual_node;
mod world;

pub use addresses::*;
pub use bids::*;
pub use cluster::*;
pub use grants::*;
pub use home::*;
pub use objects::*;
pub use occupancy::*;
pub use orphans::*;
pub use remote::*;
pub use supplies::*;
pub use virtual_node::*;
pub use world::*;
