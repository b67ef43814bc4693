//! The network between the two clusters: who may reach whom, and at which address.
//!
//! The agent gives out addresses. A [`Gateway`] on each of home's nodes and a few [`Relay`]s on the remote each
//! watch their own cluster, so traffic does not depend on the agent. The gateway trusts nothing that a relay says.
//! A [`Capturer`] on a node of the remote, and an [`Outpost`] on a machine, bring it calls to home's own addresses.

mod atlas;
mod bare;
mod catalogue;
mod gateway;
pub mod inquiry;
mod outpost;
mod passage;
mod policy;
mod relay;
pub mod report;

pub use atlas::FarEnd;
pub use bare::{FOLDED, Translations};
pub use catalogue::{Cursor, News};
pub use gateway::{Beyond, Gateway};
pub use ipnet::{IpNet, Ipv4Net};
pub use outpost::{Diversion, OUTPOST_PORT, Outpost};
pub use passage::{Caller, Dial, Opening, PATIENCE, Protocol, Target, ToHome, ToTwin, Verdict};
pub use relay::{Answer, Captive, Capturer, Captures, Data, Post, Question, Relay};
