//! Reading and rewriting the JSON of pod specs and of metadata, with no knowledge of any cluster.

mod affinity;
mod assigned;
mod containers;
mod hosts;
pub mod metadata;
mod references;
pub mod security;
pub mod selector;
pub mod tolerations;

pub use affinity::*;
pub use assigned::*;
pub use containers::*;
pub use hosts::*;
pub use references::*;
