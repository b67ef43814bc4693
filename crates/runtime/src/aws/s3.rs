//! One bucket of S3, or of a store that speaks its API.

use std::fs::File;
use std::io::{Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use holdfast_core::api::clip;
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::timeout;

use super::{Access, Service};
use crate::web::{self, Body, MOST_PAGES};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const RESERVED_IN_PATHS: &AsciiSet = &RESERVED.remove(b'/');
const SILENCE: Duration = Duration::from_secs(60);
/// An upload has this, and a second for each megabyte.
const SLOWEST: u64 = 1 << 20;

pub struct Bucket {
    service: Service,
    url: String,
}

fn texts(xml: &str, tag: &str) -> Vec<String> {
    let Ok(document) = roxmltree::Document::parse(xml.trim()) else { return Vec::new() };
    document
        .descendants()
        .filter(|it| it.tag_name().name() == tag)
        .filter_map(|it| Some(it.text()?.into()))
        .collect()
}

impl Bucket {
    pub async fn open(name: &str) -> Result<Self> {
        let service = Service::open("s3", Access::default()).await?;
        // Other stores have no host name for each bucket, and AWS's certificate covers none with a dot.
        let url = match service.endpoint.is_some() || name.contains('.') {
            true => format!("{}/{name}", service.url("s3")),
            false => service.url(&format!("{name}.s3")),
        };
        Ok(Self { service, url })
    }

    fn object(&self, key: &str) -> String {
        format!("{}/{}", self.url, utf8_percent_encode(key, RESERVED_IN_PATHS))
    }

    async fn call(&self, head: http::request::Builder, body: Body, limit: Duration) -> Result<Body> {
        let (status, body) =
            timeout(limit, self.service.send(head, body)).await.context("the store does not answer")??;
        if (200..300).contains(&status) {
            return Ok(body);
        }
        let said = timeout(SILENCE, web::text(body)).await??;
        bail!(
            "the store answers {status}: {}",
            clip(&[texts(&said, "Code"), texts(&said, "Message")].concat().join(": "), 300)
        )
    }

    pub async fn put(&self, key: &str, mut file: File) -> Result<()> {
        let length = file.metadata()?.len();
        let chunks = std::iter::from_fn(move || {
            let mut chunk = Vec::new();
            let read = Read::take(&mut file, 256 << 10).read_to_end(&mut chunk);
            read.map(|count| (count > 0).then(|| Frame::data(Bytes::from(chunk)))).transpose()
        });
        let head = Request::put(self.object(key)).header("content-length", length);
        let body = Body::from_body_1_x(StreamBody::new(futures::stream::iter(chunks)));
        self.call(head, body, SILENCE + Duration::from_secs(length / SLOWEST)).await.map(drop)
    }

    pub async fn get(&self, key: &str, file: &mut File) -> Result<()> {
        let mut body = self.call(Request::get(self.object(key)), Body::empty(), SILENCE).await?;
        while let Some(frame) = timeout(SILENCE, body.frame()).await? {
            file.write_all(&frame.map_err(crate::rest::unknown)?.into_data().unwrap_or_default())?;
        }
        Ok(())
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        self.call(Request::delete(self.object(key)), Body::empty(), SILENCE).await.map(drop)
    }

    /// The keys that begin with `prefix`, less that.
    pub async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let (mut keys, mut more) = (Vec::new(), String::new());
        for _ in 0..MOST_PAGES {
            let url =
                format!("{}/?list-type=2&prefix={}{more}", self.url, utf8_percent_encode(prefix, RESERVED));
            let page =
                timeout(SILENCE, web::text(self.call(Request::get(url), Body::empty(), SILENCE).await?))
                    .await??;
            keys.extend(
                texts(&page, "Key").iter().filter_map(|key| Some(key.strip_prefix(prefix)?.to_owned())),
            );
            let Some(token) = texts(&page, "NextContinuationToken").pop() else { return Ok(keys) };
            more = format!("&continuation-token={}", utf8_percent_encode(&token, RESERVED));
        }
        bail!("the listing has no last page")
    }
}
