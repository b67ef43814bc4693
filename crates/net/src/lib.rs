//! The part of the pod network that moves bytes and decides nothing.
