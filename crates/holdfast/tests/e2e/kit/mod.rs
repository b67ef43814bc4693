//! What the tests build on, besides the pair of clusters.

mod audit;
mod checks;
mod layout;
mod objects;
mod postmortem;
mod rights;
mod space;
mod terminal;

pub use audit::*;
pub use checks::*;
pub use layout::*;
pub use objects::*;
pub use postmortem::*;
pub use rights::*;
pub use space::*;
pub use terminal::*;

pub use crate::support::*;
