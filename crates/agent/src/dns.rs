//! A DNS forwarder that lets twins use home's names. It keeps no state, and needs no credentials.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, RecordType};
use holdfast_core::{Config, names};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(3);
const IDLE: Duration = Duration::from_secs(10);
/// For each transport. Beyond it, a question or the quietest connection is dropped, and its resolver asks again.
const MOST_AT_ONCE: usize = 256;
const LARGEST_DATAGRAM: usize = 4096;

pub struct Forwarder {
    pub config: Config,
    pub upstream: SocketAddr,
}

fn rename(name: &mut Name, to: impl FnOnce(&str) -> Option<String>) {
    if let Some(new) = to(&name.to_ascii()).and_then(|new| Name::from_ascii(new + ".").ok()) {
        *name = new;
    }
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

impl Forwarder {
    pub async fn serve(self, datagrams: Arc<UdpSocket>, streams: &TcpListener) {
        let forwarder = Arc::new(self);
        tokio::join!(forwarder.clone().serve_datagrams(datagrams), forwarder.serve_streams(streams));
    }

    async fn serve_datagrams(self: Arc<Self>, socket: Arc<UdpSocket>) {
        let (slots, mut buffer) = (Arc::new(Semaphore::new(MOST_AT_ONCE)), vec![0; LARGEST_DATAGRAM]);
        loop {
            let Ok((length, caller)) = socket.recv_from(&mut buffer).await else { continue };
            let Ok(slot) = slots.clone().try_acquire_owned() else { continue };
            let (forwarder, socket, question) = (self.clone(), socket.clone(), buffer[..length].to_vec());
            tokio::spawn(async move {
                if let Some(answer) = forwarder.answer(&question, false).await {
                    let _ = socket.send_to(&answer, caller).await;
                }
                drop(slot);
            });
        }
    }

    async fn serve_streams(self: Arc<Self>, listener: &TcpListener) {
        let lobby = crate::server::Lobby::new(MOST_AT_ONCE);
        loop {
            let Ok((mut stream, caller)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            };
            let (seat, forwarder) = (lobby.enter(caller.ip()), self.clone());
            tokio::spawn(async move {
                let converse = async {
                    while let Ok(Ok(question)) = timeout(IDLE, read_framed(&mut stream)).await
                        && let Some(answer) = forwarder.answer(&question, true).await
                        && let Ok(Ok(())) = timeout(IDLE, write_framed(&mut stream, &answer)).await
                    {
                        seat.stir();
                    }
                };
                seat.hold(converse).await
            });
        }
    }

    async fn answer(&self, question: &[u8], framed: bool) -> Option<Vec<u8>> {
        let asked = Message::from_vec(question)
            .ok()
            .filter(|asked| asked.metadata.message_type == MessageType::Query)?;
        // Others may share the namespace, and a second question would go unchecked.
        let name = asked.queries.first().filter(|_| asked.queries.len() == 1)?.name.to_ascii();
        if names::is_hidden(&self.config, &name) && names::on_remote(&self.config, &name, None).is_none() {
            let mut answer =
                Message::error_msg(asked.metadata.id, asked.metadata.op_code, ResponseCode::NXDomain);
            (answer.queries, answer.metadata.recursion_available) = (asked.queries, true);
            return answer.to_vec().ok();
        }
        let known = self.moved(&asked, &name, framed).await;
        let (mut forwarded, moved) = (asked.clone(), known.as_ref().and_then(Option::as_deref));
        for query in &mut forwarded.queries {
            rename(&mut query.name, |name| names::on_remote(&self.config, name, moved));
        }
        // Another place could give a wrong answer, which is worse than none.
        let received = if known.is_some() { self.ask(&forwarded, framed).await } else { None };
        let mut answer = received.unwrap_or_else(|| {
            Message::error_msg(asked.metadata.id, asked.metadata.op_code, ResponseCode::ServFail)
        });

        let (ours, theirs) = (&asked.queries.first()?.name, &forwarded.queries.first()?.name);
        let question = ours.to_ascii();
        tracing::debug!("{question} as {}: {}", theirs.to_ascii(), answer.metadata.response_code);
        // A resolver drops an answer that is not about the very name that it asked for.
        let restore = |name: &mut Name| {
            if name == theirs {
                name.clone_from(ours)
            } else {
                rename(name, |name| names::at_home(&self.config, name, &question, moved))
            }
        };
        answer.answers.retain(|record| {
            let RData::PTR(pointer) = &record.data else { return true };
            let name = pointer.0.to_ascii();
            !names::is_hidden(&self.config, &name) || names::at_home(&self.config, &name, "", None).is_some()
        });
        for record in answer.answers.iter_mut().chain(&mut answer.additionals) {
            restore(&mut record.name);
            match &mut record.data {
                RData::CNAME(alias) => restore(&mut alias.0),
                RData::PTR(pointer) => restore(&mut pointer.0),
                RData::SRV(service) => restore(&mut service.target),
                _ => {}
            }
        }
        answer.queries.clone_from(&asked.queries);
        let whole = answer.to_vec().ok()?;
        if framed || whole.len() <= asked.max_payload().into() {
            Some(whole)
        } else {
            answer.truncate().to_vec().ok()
        }
    }

    /// Where a signpost says that the namespace of `name` has moved. The outer nothing means not known.
    async fn moved(&self, asked: &Message, name: &str, framed: bool) -> Option<Option<String>> {
        let Some(signpost) = names::signpost(&self.config, name) else { return Some(None) };
        let mut question = asked.clone();
        question.queries = vec![Query::query(Name::from_ascii(signpost + ".").ok()?, RecordType::CNAME)];
        let answer = self.ask(&question, framed).await?;
        let place = answer.answers.iter().find_map(|record| match &record.data {
            RData::CNAME(target) => names::signposted(&self.config, &target.0.to_ascii()),
            _ => None,
        });
        matches!(answer.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain)
            .then_some(place)
    }

    async fn ask(&self, question: &Message, framed: bool) -> Option<Message> {
        let received = timeout(PATIENCE, self.exchange(&question.to_vec().ok()?, framed)).await.ok()?.ok()?;
        Message::from_vec(&received).ok().filter(|answer| answer.metadata.id == question.metadata.id)
    }

    async fn exchange(&self, question: &[u8], framed: bool) -> io::Result<Vec<u8>> {
        if framed {
            let mut stream = TcpStream::connect(self.upstream).await?;
            write_framed(&mut stream, question).await?;
            return read_framed(&mut stream).await;
        }
        let any: SocketAddr = if self.upstream.is_ipv4() {
            (Ipv4Addr::UNSPECIFIED, 0).into()
        } else {
            (Ipv6Addr::UNSPECIFIED, 0).into()
        };
        let (socket, mut answer) = (UdpSocket::bind(any).await?, Vec::with_capacity(u16::MAX.into()));
        socket.connect(self.upstream).await?;
        socket.send(question).await?;
        socket.recv_buf(&mut answer).await?;
        Ok(answer)
    }
}
