# At home, for `holdfast run --tls-signer`.
# Generated from crates/core/src/preflight.rs.
