//! A relay's name server. Its core answers for home's cluster domain, and the remote's DNS for the rest.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::rdata::{A, CNAME, PTR, SRV};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use holdfast_core::network::{Answer, Data, Question, Relay};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::dns::{Responder, ask, reply};
use crate::network::end::End;

const TTL: u32 = 5;
/// Resolvers ask again after 5 s. Silence makes them do so, where a failure would send them down their search path.
const PATIENCE: Duration = Duration::from_millis(4500);
const PROBING: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(50);
const MOST_ALIASES: usize = 8;

pub struct Zone {
    pub relay: Arc<End<Relay>>,
    /// The remote's cluster DNS.
    pub upstream: SocketAddr,
}

impl Responder for Zone {
    async fn respond(&self, asked: &Message, caller: IpAddr, framed: bool) -> Option<Message> {
        let Query { mut name, query_type, .. } = asked.queries.first()?.clone();
        let mut answer = reply(asked, ResponseCode::NoError);
        for _ in 0..MOST_ALIASES {
            let records = match timeout(PATIENCE, self.resolve(caller, &name, query_type)).await.ok()?? {
                Answer::Records { records, untried } => {
                    let _ = timeout(PROBING, join_all(untried.into_iter().map(until_reached))).await;
                    records
                }
                Answer::Forward => {
                    let mut question = asked.clone();
                    question.queries = vec![Query::query(name, query_type)];
                    let received = ask(self.upstream, &question, framed).await;
                    let mut received = received.unwrap_or_else(|| reply(asked, ResponseCode::ServFail));
                    received.answers.splice(..0, answer.answers);
                    received.queries = answer.queries;
                    return Some(received);
                }
                Answer::NoSuchName | Answer::Wait => {
                    answer.metadata.response_code = ResponseCode::NXDomain;
                    return Some(answer);
                }
            };
            let mut records: Vec<RData> = records.into_iter().filter_map(data).collect();
            fastrand::shuffle(&mut records);
            answer
                .answers
                .extend(records.iter().map(|data| Record::from_rdata(name.clone(), TTL, data.clone())));
            match records.pop() {
                Some(RData::CNAME(target)) if query_type != RecordType::CNAME => name = target.0,
                _ => {
                    answer.metadata.authoritative = true;
                    return Some(answer);
                }
            }
        }
        Some(reply(asked, ResponseCode::ServFail))
    }
}

impl Zone {
    /// Never gives [`Answer::Wait`].
    async fn resolve(&self, caller: IpAddr, name: &Name, kind: RecordType) -> Option<Answer> {
        let question = match kind {
            RecordType::A | RecordType::ANY => Question::Address,
            RecordType::SRV => Question::Service,
            RecordType::PTR => Question::Pointer,
            _ => Question::Other,
        };
        loop {
            let name = name.to_ascii();
            match self.relay.ask(move |core, now| core.resolve(now, caller, &name, question)).await? {
                Answer::Wait => sleep(PAUSE).await,
                answer => return Some(answer),
            }
        }
    }
}

async fn until_reached(address: SocketAddr) {
    while !matches!(timeout(4 * PAUSE, TcpStream::connect(address)).await, Ok(Ok(_))) {
        sleep(PAUSE).await;
    }
}

fn data(data: Data) -> Option<RData> {
    let name = |name: String| Name::from_ascii(name + ".").ok();
    Some(match data {
        Data::Address(address) => RData::A(A(address)),
        Data::Alias(target) => RData::CNAME(CNAME(name(target)?)),
        Data::Service { port, target } => RData::SRV(SRV::new(0, 100, port, name(target)?)),
        Data::Pointer(target) => RData::PTR(PTR(name(target)?)),
    })
}
