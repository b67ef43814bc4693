//! The two ends of the pod network.

pub mod keys;
