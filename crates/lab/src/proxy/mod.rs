//! Faults between a client and an API server.

mod http;
mod rule;
mod tcp;

pub use http::HttpProxy;
pub use rule::{Action, Rule, RuleHandle};
pub use tcp::{Mode, Proxy};
