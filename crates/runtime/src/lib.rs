//! The shell around the core: it watches, sends and keeps time, and chooses nothing.

pub mod aws;
pub mod checkup;
mod client;
mod connection;
pub mod copy;
mod crypto;
mod decode;
pub mod dns;
mod drive;
pub mod guest;
mod inventory;
mod kubeconfig;
pub mod kubelet;
pub mod limiter;
mod list;
pub mod machines;
mod metrics;
pub mod monitor;
mod multiplex;
pub mod network;
pub mod peerings;
pub mod plans;
mod pool;
pub mod preflight;
pub mod renewal;
mod rest;
mod server;
pub mod system;
pub mod tenant;
mod watch;
mod web;
pub mod webhook;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use connection::Connection;
pub use drive::{Asker, OwnWays, Questions, Remote, Ways, drive, drive_nodes, questions};
pub use kubeconfig::Credentials;
pub use server::listen;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
