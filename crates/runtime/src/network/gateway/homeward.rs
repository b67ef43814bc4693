//! The streams that the far end opens.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use holdfast_core::network::{Cursor, Dial, Gateway, News, Opening, Protocol};
use holdfast_net::Stream;
use holdfast_net::capture::Capture;

use crate::network::end::{Dialled, End, unknown};

/// With no `capture`, this process must be on the node's own network.
pub async fn serve(end: &End<Gateway>, capture: Option<&Capture>, stream: Stream, opening: Opening) {
    let asked = match opening {
        Opening::Home(asked) => Arc::new(asked),
        Opening::Catalogue => {
            let news = |core: &Gateway, cursor: &mut Cursor| core.news(cursor);
            return Box::pin(tell(end, stream, news)).await;
        }
        Opening::Residents => {
            let news = |core: &Gateway, told: &mut Option<News>| {
                let now = core.residents()?;
                Some(Vec::from_iter((told.replace(now.clone()).as_ref() != Some(&now)).then_some(now)))
            };
            return Box::pin(tell(end, stream, news)).await;
        }
        Opening::Twin(_) => return stream.refuse(unknown()),
    };
    let (protocol, target) = (asked.target.protocol, &asked.target);
    let service = target.service.as_ref().map(|service| format!("Service {service} at ")).unwrap_or_default();
    let name = format!("{protocol} from pod {} to {service}{}", asked.caller.pod, target.to);
    let judge = move |core: &mut Gateway, now| core.inbound(now, &asked);
    end.land(stream, (protocol, name), judge, |passed: Dial| (passed.to, dial(capture, protocol, passed)))
        .await;
}

async fn dial(capture: Option<&Capture>, protocol: Protocol, Dial { from, to }: Dial) -> io::Result<Dialled> {
    match (capture, protocol) {
        (Some(capture), Protocol::Tcp) => capture.dial_tcp(from, to).await.map(Dialled::Tcp),
        (Some(capture), Protocol::Udp) => capture.dial_udp(from, to).await.map(Dialled::Udp),
        (None, protocol) => Dialled::plainly(protocol, Ipv4Addr::UNSPECIFIED.into(), to).await,
    }
}

/// Sends what the core has to say and then its changes, for as long as it vouches for them.
async fn tell<P: Default + Send + 'static>(
    end: &End<Gateway>,
    stream: Stream,
    news: fn(&Gateway, &mut P) -> Option<Vec<News>>,
) {
    let (mut progress, mut place) = (end.progress.clone(), P::default());
    stream.accept();
    loop {
        progress.mark_unchanged();
        let read = end.ask(move |core, _| Some((news(core, &mut place)?, place))).await;
        let Some((news, moved)) = read.flatten() else { return };
        place = moved;
        for news in news {
            let mut line = serde_json::to_vec(&news).unwrap_or_default();
            line.push(b'\n');
            let Ok(()) = stream.send(&line).await else { return };
        }
        tokio::select! {
            Ok(()) = progress.changed() => {}
            _ = stream.broken() => return,
        }
    }
}
