# On the remote, for `kubectl top` and autoscalers. It opens the whole API of the remote's kubelets.
# Generated from crates/core/src/preflight.rs.
