//! A consistent list, one item at a time, so that memory follows neither its length nor the size of a page.

use std::time::{Duration, Instant};

use holdfast_core::api::{Failure, Json, Kind, Query, Request, Timestamp};
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::decode::Object;
use crate::rest::{self, escape, unreadable};

const PAGE: usize = 500;
/// For a reply to begin, and again for the rest of it.
const PATIENCE: Duration = Duration::from_secs(90);
pub const LARGEST_OBJECT: usize = 16 << 20;

pub struct List<'a> {
    client: &'a Client,
    of: (Kind, &'a str, &'a Query),
    /// The token for the next page, while there is one.
    next: Option<String>,
    page: Option<Page>,
    pub version: u64,
    pub date: Option<Timestamp>,
}

impl<'a> List<'a> {
    pub fn new(client: &'a Client, kind: Kind, namespace: &'a str, query: &'a Query) -> Self {
        Self {
            client,
            of: (kind, namespace, query),
            next: Some(String::new()),
            page: None,
            version: 0,
            date: None,
        }
    }

    /// Learns only its version.
    pub async fn skip(&mut self) -> Result<(), Failure> {
        let mut page = self.open("limit=1").await?;
        while page.next().await?.is_some() {}
        self.close(&page)
    }

    pub async fn next(&mut self) -> Result<Option<Value>, Failure> {
        loop {
            if let Some(mut page) = self.page.take() {
                if let Some(item) = page.next().await? {
                    self.page = Some(page);
                    return Ok(Some(item));
                }
                self.close(&page)?;
            }
            let Some(token) = self.next.take() else { return Ok(None) };
            let resume = if token.is_empty() { token } else { format!("&continue={}", escape(&token)) };
            self.page = Some(self.open(&format!("limit={PAGE}{resume}")).await?);
        }
    }

    async fn open(&mut self, options: &str) -> Result<Page, Failure> {
        let (kind, namespace, query) = self.of;
        let head = rest::select(kind, namespace, query, options, "PartialObjectMetadataList");
        let response = rest::within(PATIENCE, rest::get(self.client, head)).await?;
        self.date = rest::date(&response);
        Ok(Page::new(response.into_body()))
    }

    fn close(&mut self, Page { metadata, .. }: &Page) -> Result<(), Failure> {
        // Without this, any JSON at all would pass for an empty list.
        let version = match self.of.0 {
            // It is only measured, and cannot be watched.
            Kind::PodMetrics => Ok(0),
            _ => metadata["resourceVersion"].text().parse(),
        };
        self.version = version.map_err(|_| Failure::Unknown("the list has no resource version".into()))?;
        self.next = metadata["continue"].as_str().filter(|token| !token.is_empty()).map(Into::into);
        Ok(())
    }
}

#[derive(PartialEq)]
enum Place {
    Start,
    Fields,
    Items,
    End,
}

/// One reply. This follows the punctuation of its outermost object and of `items`, and serde reads all that is between.
struct Page<B = Body> {
    body: B,
    bytes: Vec<u8>,
    read: usize,
    place: Place,
    metadata: Value,
    deadline: Instant,
}

fn malformed() -> Failure {
    unreadable(std::fmt::Error)
}

impl<B: BodyExt<Data = bytes::Bytes, Error: Into<tower::BoxError>> + Unpin> Page<B> {
    fn new(body: B) -> Self {
        Self {
            body,
            bytes: Vec::new(),
            read: 0,
            place: Place::Start,
            metadata: Value::Null,
            deadline: Instant::now() + PATIENCE,
        }
    }

    /// Gives nothing only once the whole reply has been read.
    async fn next(&mut self) -> Result<Option<Value>, Failure> {
        let mut is_first = self.place == Place::Start;
        while self.place != Place::End {
            let (opening, closing) = if self.place == Place::Items { (b'[', b']') } else { (b'{', b'}') };
            if is_first {
                self.expect(opening).await?;
            }
            let has_ended = self.take(closing).await?;
            if !std::mem::take(&mut is_first) && !has_ended {
                self.expect(b',').await?;
            }
            if has_ended {
                self.place = if self.place == Place::Items { Place::Fields } else { Place::End };
            } else if self.place == Place::Items {
                return self.value().await.map(|Object(item)| Some(item));
            } else {
                let key: String = self.value().await?;
                self.expect(b':').await?;
                match &*key {
                    "items" if self.peek().await? == b'[' => (self.place, is_first) = (Place::Items, true),
                    "items" => self.value::<()>().await?,
                    "metadata" => self.metadata = self.value().await?,
                    _ => drop(self.value::<IgnoredAny>().await?),
                }
            }
        }
        // The connection is used again only if its reply was read to the end.
        while self.fill().await? {
            self.read = self.bytes.len();
        }
        Ok(None)
    }

    async fn expect(&mut self, mark: u8) -> Result<(), Failure> {
        self.take(mark).await?.then_some(()).ok_or_else(malformed)
    }

    async fn take(&mut self, mark: u8) -> Result<bool, Failure> {
        let is_next = self.peek().await? == mark;
        self.read += usize::from(is_next);
        Ok(is_next)
    }

    async fn peek(&mut self) -> Result<u8, Failure> {
        loop {
            self.read = self.bytes.len() - self.bytes[self.read..].trim_ascii_start().len();
            match self.bytes.get(self.read) {
                Some(next) => return Ok(*next),
                None => self.fill().await?.then_some(()).ok_or_else(malformed)?,
            }
        }
    }

    async fn value<T: for<'de> Deserialize<'de>>(&mut self) -> Result<T, Failure> {
        loop {
            let rest = &self.bytes[self.read..];
            let (mut values, had) = (serde_json::Deserializer::from_slice(rest).into_iter(), rest.len());
            match values.next() {
                // A number could go on in the next frame.
                Some(Ok(value)) if values.byte_offset() < had => {
                    self.read += values.byte_offset();
                    return Ok(value);
                }
                Some(Err(error)) if !error.is_eof() => return Err(unreadable(error)),
                _ if had > LARGEST_OBJECT => {
                    return Err(Failure::Unknown("an object is larger than 16 MiB".into()));
                }
                _ => drop(values),
            }
            // Each try has twice the bytes of the last, so a large object is not read over and over.
            self.fill().await?.then_some(()).ok_or_else(malformed)?;
            while self.bytes.len() < 2 * had && self.fill().await? {}
        }
    }

    /// Returns whether more has come.
    async fn fill(&mut self) -> Result<bool, Failure> {
        self.bytes.drain(..std::mem::take(&mut self.read));
        let left = self.deadline.saturating_duration_since(Instant::now());
        let frame =
            rest::within(left, async { self.body.frame().await.transpose().map_err(rest::unknown) }).await?;
        frame.iter().filter_map(|frame| frame.data_ref()).for_each(|data| self.bytes.extend_from_slice(data));
        Ok(frame.is_some())
    }
}

pub async fn whole(
    client: &Client,
    request: &Request,
    query: &Query,
) -> Result<(Value, Option<Timestamp>), Failure> {
    let (mut list, mut items) = (List::new(client, request.kind, &request.key.namespace, query), Vec::new());
    while let Some(item) = list.next().await? {
        items.push(item);
    }
    let mut whole = json!({"metadata": {"resourceVersion": list.version.to_string()}});
    whole.set("items", items);
    Ok((whole, list.date))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http_body_util::StreamBody;
    use hyper::body::Frame;

    use super::*;

    /// The items, the metadata, and the most bytes that were held at once.
    async fn read(text: &[u8], frame: usize) -> Result<(Vec<Value>, Value, usize), Failure> {
        let frames = text.chunks(frame).map(|it| Ok::<_, Infallible>(Frame::data(it.to_vec().into())));
        let (mut page, mut items) = (Page::new(StreamBody::new(futures::stream::iter(frames))), Vec::new());
        while let Some(item) = page.next().await? {
            items.push(item);
        }
        Ok((items, page.metadata, page.bytes.capacity()))
    }

    /// A list that has lost an item would pass for a true one.
    #[tokio::test]
    async fn a_spoiled_page_is_refused_or_reads_as_it_does_in_one_piece() {
        let pages = [
            r#"{"kind":"L","count":12,"metadata":{"continue":"a\"]"},"items":[{"a":"é},{"},{"b":[1,{}]}]}"#,
            "{ \"items\" : [ { } ,\n {\"c\": null} ] , \"metadata\" : { } }\n",
            r#"{"metadata":{},"items":[]}"#,
            r#"{"items":null,"metadata":{}}"#,
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..20_000 {
            let mut text = pages[round % pages.len()].as_bytes().to_vec();
            let (at, is_spoiled) = (random.usize(..text.len()), round >= 400);
            match random.u8(..3) {
                _ if !is_spoiled => {}
                0 => text.truncate(at),
                1 => drop(text.remove(at)),
                _ => text[at] = b"{}[],:\" 1"[random.usize(..9)],
            }
            let whole = serde_json::Deserializer::from_slice(&text).into_iter::<Value>().next();
            match (read(&text, random.usize(1..40)).await, whole) {
                (Ok((items, metadata, _)), Some(Ok(whole))) => {
                    assert_eq!((&items[..], &metadata), (whole["items"].items(), &whole["metadata"]))
                }
                (Ok(_), _) => panic!("it read {}", String::from_utf8_lossy(&text)),
                (Err(_), _) => assert!(is_spoiled),
            }
        }
    }

    #[tokio::test]
    async fn a_page_of_large_objects_is_never_held_whole() {
        let page = json!({"items": vec![json!({"data": "x".repeat(100_000)}); 50]}).to_string();
        let (items, _, held) = read(page.as_bytes(), 4096).await.unwrap();
        assert!(items.len() == 50 && held < 600_000, "{held}");
    }
}
