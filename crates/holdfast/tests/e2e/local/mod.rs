//! An offloaded pod behaves like a local one.

mod capacity;
mod drain;
mod field;
mod parity;
mod port;
mod reflection;
mod storage;
mod translation;
mod verbs;
mod versions;
