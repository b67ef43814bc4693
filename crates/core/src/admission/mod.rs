//! How a pod comes to the virtual Node.

pub mod binding;
pub mod steering;
