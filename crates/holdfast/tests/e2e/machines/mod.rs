//! A machine per pod, with real kubelets and containers.

mod cloud;
mod ec2;
mod faults;
mod network;
mod pods;
mod yard;

pub use yard::all_in;
