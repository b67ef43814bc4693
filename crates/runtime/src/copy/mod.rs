//! The two ends of a move's copy. rsync does the work, inside mutual TLS.
//!
//! A connection begins with one line of JSON: the arguments of the rsync that is to send, or none to ask what the volumes hold.

mod pull;
mod serve;

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use holdfast_core::ops::moving::passes::{DATA, KEYS, SKIPPED};
use holdfast_net::Identity;
use nix::unistd::geteuid;
pub use pull::{pipe, pull};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
pub use serve::serve;
use walkdir::{DirEntry, WalkDir};

const RSYNC: &str = "/usr/bin/rsync";
const BUFFER: usize = 256 << 10;

/// A certificate and its key, which both ends of one move hold.
pub fn new_identity() -> Result<[String; 2]> {
    let key = crate::crypto::new_key()?;
    Ok([rcgen::CertificateParams::default().self_signed(&key)?.pem(), key.serialize_pem()])
}

fn identity() -> Result<Identity> {
    let read = || -> Result<Identity> {
        let certificate = CertificateDer::from_pem_file(format!("{KEYS}/tls.crt"))?;
        Ok(Identity::new(
            PrivateKeyDer::from_pem_file(format!("{KEYS}/tls.key"))?,
            certificate.clone(),
            &[certificate],
        ))
    };
    read().context("cannot read the keys; this command is for the pods that `holdfast move` makes")
}

fn volumes() -> impl Iterator<Item = String> {
    (0..).map(|index| format!("{DATA}/{index}")).take_while(|path| Path::new(path).exists())
}

/// All below a volume's top, but for what goes while it is read.
fn walk(volume: &str) -> impl Iterator<Item = walkdir::Result<(DirEntry, std::fs::Metadata)>> {
    let entries = WalkDir::new(volume)
        .min_depth(1)
        .into_iter()
        .filter_entry(|it| it.depth() > 1 || it.file_name() != SKIPPED);
    let all = entries.map(|entry| entry.and_then(|entry| entry.metadata().map(|metadata| (entry, metadata))));
    all.filter(|it| {
        it.as_ref()
            .err()
            .and_then(walkdir::Error::io_error)
            .is_none_or(|why| why.kind() != ErrorKind::NotFound)
    })
}

fn owns_top(volume: &str) -> bool {
    !geteuid().is_root() && std::fs::metadata(volume).is_ok_and(|top| top.uid() == geteuid().as_raw())
}
