//! The shell around the core: it watches, sends and keeps time, and chooses nothing.

mod connection;
pub mod dns;
mod drive;
mod kubeconfig;
pub mod kubelet;
pub mod preflight;
mod rest;
mod watch;

pub use connection::Connection;
pub use drive::{Asker, Questions, drive, questions};
pub use kubeconfig::Credentials;
