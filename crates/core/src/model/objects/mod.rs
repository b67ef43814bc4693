//! The small projections of API objects that decisions need.

mod carrier;
mod copy;
mod gang;
mod home_pod;
pub mod liqo;
mod namespaces;
mod node;
mod offload_policy;
mod owner;
mod placeholder;
mod pool;
mod reflected;
mod room;
mod storage;
mod token;
mod twin;
mod unbound;

pub use carrier::*;
pub use copy::*;
pub use gang::*;
pub use home_pod::*;
pub use namespaces::*;
pub use node::*;
pub use offload_policy::*;
pub use owner::*;
pub use placeholder::*;
pub use pool::*;
pub use reflected::*;
pub use room::*;
pub use storage::*;
pub use token::*;
pub use twin::*;
pub use unbound::*;
