//! Installing, steering, looking and leaving, as an operator does them.

mod cap;
mod chart;
mod confinement;
mod installed;
mod leaving;
mod leftovers;
mod looking;
mod network;
mod rotation;
mod several;
mod two_owners;
