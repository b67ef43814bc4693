//! Real nodes and the network between them. All of it needs root on Linux.

mod container;
mod image;
mod node;
mod policies;
mod requirements;

pub use container::Container;
pub use image::{
    IMAGE, postgres_home, write_image, write_kubernetes_image, write_postgres_image, write_program_image,
};
pub use node::RealNode;
pub(crate) use policies::Enforcer;
pub use requirements::real_nodes_possible;
