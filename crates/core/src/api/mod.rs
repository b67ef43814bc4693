//! What is stored on objects and what is said to an API server, as values.

mod condition;
mod failure;
mod io;
mod json;
mod kind;
pub mod marks;
mod meta;
mod packed;
pub mod quantity;
mod reason;
mod record;
mod request;
mod resources;
mod selector;
mod syntax;
mod time;

pub use condition::*;
pub use failure::*;
pub use io::*;
pub use json::*;
pub use kind::*;
pub use meta::*;
pub use packed::*;
pub use reason::*;
pub use record::*;
pub use request::*;
pub use resources::*;
pub use selector::*;
pub use syntax::*;
pub use time::*;
