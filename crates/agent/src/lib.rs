//! The shell around the core: it watches, sends and keeps time, and chooses nothing.

mod connection;
mod drive;
mod kubeconfig;
pub mod preflight;
mod rest;
mod watch;

pub use connection::Connection;
pub use drive::drive;
pub use kubeconfig::Credentials;
