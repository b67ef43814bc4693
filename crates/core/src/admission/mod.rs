//! How a pod comes to the virtual Node.
//!
//! A pod that tolerates the Node's taint is the scheduler's to bind. The agents find a place for the other pods of a
//! namespace that has a policy: each tries its own Node once the places before it have said no, in conditions of the pod.
//! Nothing runs before the pod is bound, and an API server binds a pod once, so no pod starts in two places.

mod binding;
mod data;
mod drift;
mod gang;
mod here;
mod home;
pub mod limits;
mod order;
mod placing;
mod pod_groups;
mod priority;
mod reserver;
mod single;
pub mod steering;
mod wishes;

pub use drift::drift_back;
pub use gang::place_gang;
pub use placing::Candidate;
pub use reserver::{Ask, Reserver, Room};
pub use single::place_pod;
