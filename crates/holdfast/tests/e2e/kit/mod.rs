//! What the tests build on.

mod audit;
mod checks;
mod desk;
mod layout;
mod objects;
mod pair;
mod postmortem;
mod rights;
mod setup;
mod space;
mod terminal;
mod waits;

pub use audit::*;
pub use checks::*;
pub use desk::*;
pub use layout::*;
pub use objects::*;
pub use pair::*;
pub use postmortem::*;
pub use rights::*;
pub use setup::*;
pub use space::*;
pub use terminal::*;
pub use waits::*;
