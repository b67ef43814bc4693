//! What a stream over a link is for, as its opener says.

use holdfast_core::network::Opening;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Header {
    Opening(Opening),
    Test(Test),
}

impl Header {
    pub fn bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Test {
    Echo,
    /// Try an echo from your end, and accept this stream if it works.
    CallBack,
}
