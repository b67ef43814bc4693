//! Real links, on loopback sockets and on wires with delay.

mod flow_control;
mod fuzz;
mod health;
mod rig;
mod sockets;
