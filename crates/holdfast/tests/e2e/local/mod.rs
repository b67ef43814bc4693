//! An offloaded pod behaves like a local one.

mod capacity;
mod differential;
mod drain;
mod field;
mod generated;
mod moved;
mod parity;
mod port;
mod reflection;
mod storage;
mod translation;
mod verbs;
mod versions;
