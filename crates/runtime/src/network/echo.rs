//! The self-test: real bytes there and back, on a stream opened from each end of a link.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_core::network::report::Tested;
use holdfast_net::wire::FIRST_CREDIT;
use holdfast_net::{Link, Refusal, Stream};
use tokio::time::timeout;

use super::header::{Header, Test};
use super::links::Linked;

const PATIENCE: Duration = Duration::from_secs(4);
/// It takes many packets, and more credit than a stream starts with.
const SIZE: usize = 4 * FIRST_CREDIT;

pub async fn test(Linked { link, peer, path }: Linked) -> Tested {
    let call_back = async {
        let stream = link.open(&Header::Test(Test::CallBack).bytes())?;
        anyhow::Ok(timeout(PATIENCE * 3 / 2, stream.answer()).await.context("the relay did not answer")???)
    };
    let (outward, homeward) = tokio::join!(echo(&link), call_back);
    let [outward_failure, homeward_failure] =
        [outward, homeward].map(|it| it.err().map(|why| why.to_string()));
    Tested { relay: peer.to_string(), path, outward_failure, homeward_failure }
}

async fn echo(link: &Link) -> Result<()> {
    let (stream, mut sent) = (link.open(&Header::Test(Test::Echo).bytes())?, vec![0; SIZE]);
    fastrand::fill(&mut sent);
    let receive = async {
        stream.answer().await??;
        let mut received = Vec::new();
        while received.len() < SIZE {
            received.extend(stream.receive().await?.context("the echo was cut short")?);
        }
        ensure!(received == sent, "other bytes came back");
        Ok(())
    };
    let both = async { tokio::join!(receive, stream.send(&sent)).0 };
    timeout(PATIENCE, both).await.context("the bytes did not come back in time")?
}

pub async fn answer(stream: Stream, test: Test) {
    match test {
        Test::Echo => {
            stream.accept();
            while let Ok(Some(piece)) = stream.receive().await {
                let _ = stream.send(&piece).await;
            }
        }
        Test::CallBack => match echo(stream.link()).await {
            Ok(()) => stream.accept(),
            Err(why) => stream.refuse(Refusal::Unable(why.to_string())),
        },
    }
}
