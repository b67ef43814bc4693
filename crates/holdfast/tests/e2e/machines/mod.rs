//! A machine per pod, with real kubelets and containers.

mod clouds;
mod contract;
mod disks;
mod ec2;
mod faults;
mod gce;
mod network;
mod pods;
mod yard;

pub use clouds::ec2::moto;
pub use yard::all_in;
