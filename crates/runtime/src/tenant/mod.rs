//! What a virtual cluster needs around its agent: certificates, set-up, a way in, and its etcd's data.

mod bolt;
pub mod door;
mod etcd;
pub mod forward;
pub mod member;
pub mod pki;
pub mod snapshot;
pub mod steward;
pub(crate) mod usage;
