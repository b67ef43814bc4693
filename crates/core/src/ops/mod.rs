//! What the commands do, as plans made from what they have read.

pub mod adoption;
pub mod checkup;
pub mod executor;
pub mod moving;
pub mod offload;
pub mod peer;
pub mod peering;
pub mod plan;
pub mod preflight;
pub mod rbac;
pub mod tenant;
pub mod unpeer;
