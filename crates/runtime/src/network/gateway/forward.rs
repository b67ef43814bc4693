//! A port-forward as a byte stream. kube's own sends 4 kB at a time, queues a megabyte, and stops reading while a
//! write waits, which would make a saturated link look dead.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use anyhow::{Result, anyhow};
use bytes::{Buf, Bytes};
use futures::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;

use crate::rest::{escape, unknown};

/// A message's first byte is its channel.
const DATA: u8 = 0;
const ERROR: u8 = 1;

pub struct Forwarded {
    socket: WebSocketStream<TokioIo<Upgraded>>,
    unread: Bytes,
    /// The first message on each channel only names the port.
    greeted: [bool; 2],
}

pub async fn dial(client: &kube::Client, namespace: &str, pod: &str, port: u16) -> Result<Forwarded> {
    let url =
        format!("/api/v1/namespaces/{}/pods/{}/portforward?ports={port}", escape(namespace), escape(pod));
    let connection =
        client.connect(http::Request::get(url).body(Vec::new())?).await.map_err(|error| match error {
            kube::Error::Api(status) => {
                anyhow!("the remote's API server will not forward to it: {}", status.message)
            }
            error => anyhow!("cannot forward to it by way of the remote's API server: {}", unknown(error)),
        })?;
    Ok(Forwarded { socket: connection.into_stream(), unread: Bytes::new(), greeted: [false; 2] })
}

impl AsyncRead for Forwarded {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, into: &mut ReadBuf) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            let mut message =
                match ready!(self.socket.poll_next_unpin(cx)).transpose().map_err(io::Error::other)? {
                    Some(Message::Binary(message)) => message,
                    Some(Message::Close(_)) | None => return Poll::Ready(Ok(())),
                    Some(_) => continue,
                };
            match message.try_get_u8() {
                Ok(channel @ (DATA | ERROR)) if !self.greeted[usize::from(channel)] => {
                    self.greeted[usize::from(channel)] = true;
                }
                Ok(DATA) => self.unread = message,
                Ok(ERROR) => {
                    let why = String::from_utf8_lossy(&message[..message.len().min(500)]);
                    return Poll::Ready(Err(io::Error::other(why.replace(char::is_control, " "))));
                }
                _ => {}
            }
        }
        let count = self.unread.len().min(into.remaining());
        into.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Forwarded {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(cx)).map_err(io::Error::other)?;
        let count = parts.iter().map(|part| part.len()).sum();
        let mut message = Vec::with_capacity(1 + count);
        message.push(DATA);
        parts.iter().for_each(|part| message.extend_from_slice(part));
        self.socket.start_send_unpin(Message::binary(message)).map_err(io::Error::other)?;
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.socket.poll_flush_unpin(cx).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.socket.poll_close_unpin(cx).map_err(io::Error::other)
    }
}
