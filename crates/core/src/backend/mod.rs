//! The places where twins can run, behind one interface.

pub mod cluster;
mod desk;
mod interface;
pub mod machines;

pub use desk::*;
pub use interface::*;
