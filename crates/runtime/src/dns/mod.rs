//! The twins' name servers: a relay's, and a plain forwarder where there is no relay.

mod forwarder;
mod transport;
mod zone;

pub use forwarder::Forwarder;
pub use transport::serve;
pub use zone::Zone;
