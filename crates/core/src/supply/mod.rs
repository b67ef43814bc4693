//! What a remote cluster must hold besides the twins: namespaces, copies and claims.

pub mod aliases;
pub mod copies;
pub mod devices;
pub mod egress;
pub mod events;
pub mod grants;
pub mod mapping;
pub mod namespaces;
pub mod reflection;
pub mod storage;
pub mod store;
pub mod tokens;
