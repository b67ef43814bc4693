//! What the twins' name servers have in common, and the plain forwarder that serves where there is no relay.

mod forwarder;
mod transport;

pub use forwarder::Forwarder;
pub use transport::serve;
pub(crate) use transport::{Responder, ask, reply};
