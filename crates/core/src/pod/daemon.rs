//! The pod of a DaemonSet that tolerates every taint, and so has come to a node with no host to serve.

use super::Life;
use crate::api::marks;
use crate::engine::Flow;
use crate::proof::Proof;

impl Life<'_> {
    /// Nothing can keep such a pod off the Node, and its DaemonSet rolls out only past pods that are Ready. So it
    /// is Ready, as the node lacks nothing, but Pending, with no container and no address, as nothing runs.
    pub(super) fn excuse(&mut self) -> Flow {
        // It needs no word from the remote, so a broken link holds up no rollout.
        if let Some(proof) = Proof::needless(self.world.config, self.pod) {
            return self.remove(&proof, None);
        }
        let message = format!(
            "a DaemonSet's pod serves its node, and this node is virtual, so nothing runs for it; \
             to run it on the remote, for node {}, give it a toleration with the key {}",
            self.world.config.node,
            marks::NODE
        );
        let (mut status, why) = (self.status(), ("NotNeeded", message.as_str()));
        status.explain(why);
        status.set("Ready", true, why);
        self.show(&status, None, None)
    }
}
