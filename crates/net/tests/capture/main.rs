//! The capture against the real kernel, in network namespaces that each test makes.
#![cfg(target_os = "linux")]

mod host;
mod node;
mod traffic;
mod translation;
