//! Passes the connections to a tenant's API on, counts them, and holds one while the API server is away.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::server::{self, PATIENCE};

/// kubectl gives up on a handshake after 10 s, but asks again if the connection is closed before.
const HOLD: Duration = Duration::from_secs(8);
const PAUSE: Duration = Duration::from_millis(200);
const MOST_CONNECTIONS: usize = 2000;
/// The first byte of TLS. A load balancer's check of the port is no call.
const HANDSHAKE: u8 = 0x16;

/// `calls` has the number that are open.
pub async fn serve(listener: TcpListener, api: Arc<str>, calls: watch::Sender<usize>) {
    let slots = Arc::new(tokio::sync::Semaphore::new(MOST_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let (mut caller, _) = server::accept(&listener, PAUSE).await;
        let (api, calls) = (api.clone(), calls.clone());
        tokio::spawn(async move {
            let (_slot, mut first) = (slot, [0]);
            if !matches!(timeout(PATIENCE, caller.peek(&mut first)).await, Ok(Ok(1))) || first != [HANDSHAKE]
            {
                return;
            }
            calls.send_modify(|open| *open += 1);
            if let Ok(mut server) = timeout(HOLD, reach(&api)).await {
                let _ = (caller.set_nodelay(true), server.set_nodelay(true));
                let _ = tokio::io::copy_bidirectional(&mut caller, &mut server).await;
            }
            calls.send_modify(|open| *open -= 1);
        });
    }
}

async fn reach(api: &str) -> TcpStream {
    loop {
        match timeout(10 * PAUSE, TcpStream::connect(api)).await {
            Ok(Ok(stream)) => return stream,
            _ => sleep(PAUSE).await,
        }
    }
}
