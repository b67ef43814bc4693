//! What things are called: on the remote, in DNS, and in the charts.

pub mod dns;
pub mod hashed;
pub mod installed;
mod layout;
mod metrics;
pub mod pools;
mod provider;
mod remedies;
mod services;
pub mod tenants;

pub use layout::*;
pub use metrics::*;
pub use provider::*;
pub use remedies::*;
pub use services::*;
