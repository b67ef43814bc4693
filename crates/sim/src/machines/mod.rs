//! What befalls machines, and what must hold of them.

pub mod checks;
pub mod mishaps;
