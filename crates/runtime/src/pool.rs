//! How every HTTP client keeps its connections.

use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Builder;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};

/// Bounds a reply's head. A connection that has carried a list would otherwise keep 400 kB.
const BUFFER: usize = 16 << 10;

pub type Connector = HttpsConnector<HttpConnector>;

pub fn pool() -> Builder {
    let mut pool = Builder::new(TokioExecutor::new());
    pool.http1_max_buf_size(BUFFER).timer(TokioTimer::new()).pool_timer(TokioTimer::new());
    pool
}
