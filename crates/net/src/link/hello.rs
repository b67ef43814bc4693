//! The first bytes of a link.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::LinkError;
use crate::wire::{LARGEST_TEXT, MAGIC, VERSION, text};

/// Returns the other end's name.
pub async fn exchange(
    io: &mut (impl AsyncRead + AsyncWrite + Unpin),
    name: &str,
) -> Result<String, LinkError> {
    let name = &name.as_bytes()[..name.len().min(LARGEST_TEXT)];
    let hello = [MAGIC, &VERSION.to_be_bytes()[..], &(name.len() as u16).to_be_bytes(), name].concat();
    // If it has hung up, what it said before that tells why.
    let _ = io.write_all(&hello).await.and(io.flush().await);
    let mut magic = [0; MAGIC.len()];
    io.read_exact(&mut magic).await?;
    if magic != *MAGIC {
        return Err(LinkError::Stranger);
    }
    match io.read_u16().await? {
        VERSION => {}
        other => return Err(LinkError::Version(other)),
    }
    let mut name = vec![0; io.read_u16().await?.into()];
    io.read_exact(&mut name).await?;
    Ok(text(&name))
}
