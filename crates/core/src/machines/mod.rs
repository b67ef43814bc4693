//! A machine per pod. The life cycle sees each claimed machine as a twin, and these modules are all that differs.

pub(crate) mod care;
pub mod catalogue;
pub(crate) mod delivery;
mod files;
pub(crate) mod fleet;
mod machine;
pub(crate) mod manifest;
pub(crate) mod policies;
mod polling;
pub(crate) mod pool;
pub(crate) mod refusal;
mod settings;
pub(crate) mod summary;
pub(crate) mod twin;

pub use machine::{Attempt, Launch, Machine, Shape, State};
pub use settings::{Allowed, Driver, Settings, Warm};
pub use summary::{Orphan, Summary, condemns, pronounce};
