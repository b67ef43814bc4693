//! DNS messages over UDP and TCP, as a server and as a client.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, ResponseCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(3);
const IDLE: Duration = Duration::from_secs(10);
/// For each transport. Beyond it, a question or the quietest connection is dropped, and its resolver asks again.
const MOST_AT_ONCE: usize = 1024;
const LARGEST_DATAGRAM: usize = 4096;

pub trait Responder: Send + Sync + 'static {
    /// `asked` has exactly one question. With no answer, the caller's resolver asks again.
    fn respond(
        &self,
        asked: &Message,
        caller: IpAddr,
        framed: bool,
    ) -> impl Future<Output = Option<Message>> + Send;
}

/// An answer with no records yet.
pub fn reply(asked: &Message, code: ResponseCode) -> Message {
    let mut answer = Message::error_msg(asked.metadata.id, asked.metadata.op_code, code);
    answer.queries.clone_from(&asked.queries);
    (answer.metadata.recursion_desired, answer.metadata.recursion_available) =
        (asked.metadata.recursion_desired, true);
    answer
}

async fn read_framed(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

async fn write_framed(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}

pub async fn serve(responder: impl Responder, datagrams: Arc<UdpSocket>, streams: &TcpListener) {
    let responder = Arc::new(responder);
    tokio::join!(serve_datagrams(responder.clone(), datagrams), serve_streams(responder, streams));
}

async fn serve_datagrams(responder: Arc<impl Responder>, socket: Arc<UdpSocket>) {
    let (slots, mut buffer) = (Arc::new(Semaphore::new(MOST_AT_ONCE)), vec![0; LARGEST_DATAGRAM]);
    loop {
        let Ok((length, caller)) = socket.recv_from(&mut buffer).await else { continue };
        let Ok(slot) = slots.clone().try_acquire_owned() else { continue };
        let (responder, socket, question) = (responder.clone(), socket.clone(), buffer[..length].to_vec());
        tokio::spawn(async move {
            if let Some(answer) = answer(&*responder, &question, caller, false).await {
                let _ = socket.send_to(&answer, caller).await;
            }
            drop(slot);
        });
    }
}

async fn serve_streams(responder: Arc<impl Responder>, listener: &TcpListener) {
    let lobby = crate::server::Lobby::new(MOST_AT_ONCE);
    loop {
        let (mut stream, caller) = crate::server::accept(listener, Duration::from_secs(1)).await;
        let (seat, responder) = (lobby.enter(caller.ip()), responder.clone());
        tokio::spawn(async move {
            let converse = async {
                while let Ok(Ok(question)) = timeout(IDLE, read_framed(&mut stream)).await
                    && let Some(answer) = answer(&*responder, &question, caller, true).await
                    && let Ok(Ok(())) = timeout(IDLE, write_framed(&mut stream, &answer)).await
                {
                    seat.stir();
                }
            };
            seat.hold(converse).await
        });
    }
}

async fn answer(
    responder: &impl Responder,
    question: &[u8],
    caller: SocketAddr,
    framed: bool,
) -> Option<Vec<u8>> {
    // A second question would go unchecked.
    let is_plain =
        |asked: &Message| asked.metadata.message_type == MessageType::Query && asked.queries.len() == 1;
    let asked = Message::from_vec(question).ok().filter(is_plain)?;
    let answer = responder.respond(&asked, caller.ip().to_canonical(), framed).await?;
    let whole = answer.to_vec().ok()?;
    if framed || whole.len() <= asked.max_payload().into() {
        Some(whole)
    } else {
        answer.truncate().to_vec().ok()
    }
}

pub async fn ask(server: SocketAddr, question: &Message, framed: bool) -> Option<Message> {
    let received = timeout(PATIENCE, exchange(server, &question.to_vec().ok()?, framed)).await.ok()?.ok()?;
    Message::from_vec(&received).ok().filter(|answer| answer.metadata.id == question.metadata.id)
}

async fn exchange(server: SocketAddr, question: &[u8], framed: bool) -> io::Result<Vec<u8>> {
    if framed {
        let mut stream = TcpStream::connect(server).await?;
        write_framed(&mut stream, question).await?;
        return read_framed(&mut stream).await;
    }
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let (socket, mut answer) = (UdpSocket::bind((any, 0)).await?, Vec::with_capacity(u16::MAX.into()));
    socket.connect(server).await?;
    socket.send(question).await?;
    socket.recv_buf(&mut answer).await?;
    Ok(answer)
}
