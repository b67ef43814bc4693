//! The curves that we choose. The libraries prefer P-384, which costs both ends several times as much:
//! an API server checks a client's certificate on every request.

use std::sync::Arc;

use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{self, kx_group};

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the Kubernetes client uses it already"
)]
pub fn provider() -> Arc<CryptoProvider> {
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(CryptoProvider { kx_groups, ..ring::default_provider() })
}

/// For the Kubernetes client, which takes the process's provider.
pub fn install() {
    // It fails only if that has been done.
    let _ = CryptoProvider::clone(&provider()).install_default();
}

pub fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}
