//! A DNS forwarder that lets twins use home's names. It keeps no state, and needs no credentials.

use std::net::{IpAddr, SocketAddr};

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, RecordType};
use holdfast_core::Config;
use holdfast_core::naming::dns;

use super::transport::{Responder, ask, reply};

pub struct Forwarder {
    pub config: Config,
    pub upstream: SocketAddr,
}

fn rename(name: &mut Name, to: impl FnOnce(&str) -> Option<String>) {
    if let Some(new) = to(&name.to_ascii()).and_then(|new| Name::from_ascii(new + ".").ok()) {
        *name = new;
    }
}

impl Responder for Forwarder {
    async fn respond(&self, asked: &Message, _: IpAddr, framed: bool) -> Option<Message> {
        let name = asked.queries.first()?.name.to_ascii();
        if dns::is_hidden(&self.config, &name) && dns::on_remote(&self.config, &name, None).is_none() {
            return Some(reply(asked, ResponseCode::NXDomain));
        }
        let known = self.moved(asked, &name, framed).await;
        let (mut forwarded, moved) = (asked.clone(), known.as_ref().and_then(Option::as_deref));
        for query in &mut forwarded.queries {
            rename(&mut query.name, |name| dns::on_remote(&self.config, name, moved));
        }
        // Another place could give a wrong answer, which is worse than none.
        let received = if known.is_some() { ask(self.upstream, &forwarded, framed).await } else { None };
        let mut answer = received.unwrap_or_else(|| reply(asked, ResponseCode::ServFail));

        let (ours, theirs) = (&asked.queries.first()?.name, &forwarded.queries.first()?.name);
        let question = ours.to_ascii();
        tracing::debug!("{question} as {}: {}", theirs.to_ascii(), answer.metadata.response_code);
        // A resolver drops an answer that is not about the very name that it asked for.
        let restore = |name: &mut Name| {
            if name == theirs {
                name.clone_from(ours)
            } else {
                rename(name, |name| dns::at_home(&self.config, name, &question, moved))
            }
        };
        answer.answers.retain(|record| {
            let RData::PTR(pointer) = &record.data else { return true };
            let name = pointer.0.to_ascii();
            !dns::is_hidden(&self.config, &name) || dns::at_home(&self.config, &name, "", None).is_some()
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
        Some(answer)
    }
}

impl Forwarder {
    /// Where a signpost says that the namespace of `name` has moved. The outer nothing means not known.
    async fn moved(&self, asked: &Message, name: &str, framed: bool) -> Option<Option<String>> {
        let Some(signpost) = dns::signpost(&self.config, name) else { return Some(None) };
        let mut question = asked.clone();
        question.queries = vec![Query::query(Name::from_ascii(signpost + ".").ok()?, RecordType::CNAME)];
        let answer = ask(self.upstream, &question, framed).await?;
        let place = answer.answers.iter().find_map(|record| match &record.data {
            RData::CNAME(target) => dns::signposted(&self.config, &target.0.to_ascii()),
            _ => None,
        });
        matches!(answer.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain)
            .then_some(place)
    }
}
