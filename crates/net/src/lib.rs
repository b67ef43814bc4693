//! The part of the pod network that moves bytes and decides nothing.
//!
//! A [`Link`] runs over any byte stream, inside mutual [`tls`]. Either end opens [`Stream`]s on it, and [`tcp`] and
//! [`udp`] join those to sockets. [`wire`] describes the format.

#[cfg(target_os = "linux")]
pub mod capture;
mod link;
mod mux;
pub mod tcp;
pub mod tls;
pub mod udp;
mod window;
pub mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use link::{Arrivals, Health, Link, LinkError, Stream};
pub use tls::Identity;
pub use window::Budget;
pub use wire::{Broken, Refusal};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
