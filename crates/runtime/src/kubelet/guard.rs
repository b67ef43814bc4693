//! Authenticates and authorises every request.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use holdfast_core::api::{Failure, Instant, Json, Request};
use holdfast_core::kubelet::access::{Caller, Recent};
use holdfast_core::kubelet::{HttpError, access};
use http::header::AUTHORIZATION;
use http::request::Parts;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::certificate::read_pem;
use super::unavailable;
use crate::crypto::provider;
use crate::{Connection, lock};

const AUTHORITY_LIFE: Duration = Duration::from_secs(60);
/// Strangers must not be able to turn this port into a load on home.
const REVIEWS_AT_ONCE: usize = 4;

type Authority = Arc<dyn ClientCertVerifier>;

pub struct Guard {
    /// With none, home's own client authority is used.
    authority_file: Option<PathBuf>,
    authority: tokio::sync::Mutex<Option<(Instant, Authority)>>,
    callers: Reviews<Option<Caller>>,
    verdicts: Reviews<bool>,
    started: std::time::Instant,
}

/// Each kind has its own turns, so that guessed tokens hold up no caller who is known.
struct Reviews<T> {
    recent: Mutex<Recent<T>>,
    turns: Semaphore,
}

impl<T> Default for Reviews<T> {
    fn default() -> Self {
        Self { recent: Mutex::default(), turns: Semaphore::new(REVIEWS_AT_ONCE) }
    }
}

fn authority(pem: &[u8]) -> Result<Authority> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
    WebPkiClientVerifier::builder_with_provider(roots.into(), provider())
        .build()
        .ok()
        .context("it holds no PEM certificate")
}

fn authority_in(file: &std::path::Path) -> Result<Authority> {
    read_pem(file)
        .and_then(|pem| authority(&pem))
        .with_context(|| format!("cannot use --client-ca-file {}", file.display()))
}

impl Guard {
    pub fn new(authority_file: Option<PathBuf>) -> Result<Self> {
        authority_file.as_deref().map(authority_in).transpose()?;
        let (authority, callers, verdicts) = Default::default();
        Ok(Self { authority_file, authority, callers, verdicts, started: std::time::Instant::now() })
    }

    fn now(&self) -> Instant {
        Instant(0) + self.started.elapsed()
    }

    pub(super) async fn admit(
        &self,
        home: &Connection,
        node: &str,
        head: &Parts,
        chain: &[CertificateDer<'_>],
    ) -> Result<Caller, HttpError> {
        let caller =
            self.authenticate(home, head, chain).await?.ok_or_else(|| HttpError::new(401, "Unauthorized"))?;
        let (verb, subresources) = access::needed(head.method.as_str(), head.uri.path());
        for subresource in subresources {
            let read = |review: &Value| match review["status"]["allowed"].as_bool() {
                Some(true) => (true, access::ALLOWED_LIFE),
                _ => (false, access::DENIED_LIFE),
            };
            if self.review(home, &self.verdicts, caller.access_review(node, verb, subresource), read).await? {
                return Ok(caller);
            }
        }
        Err(HttpError(
            403,
            format!(
                "Forbidden: {:?} may not {verb} nodes/{} on {node}",
                caller.name(),
                subresources.join(" or nodes/")
            ),
        ))
    }

    async fn authenticate(
        &self,
        home: &Connection,
        head: &Parts,
        chain: &[CertificateDer<'_>],
    ) -> Result<Option<Caller>, HttpError> {
        let header = head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = header
            .filter(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && !token.trim().is_empty());
        if let Some((leaf, rest)) = chain.split_first() {
            match self.authority(home).await {
                Ok(authority) if authority.verify_client_cert(leaf, rest, UnixTime::now()).is_ok() => {
                    return Ok(subject(leaf));
                }
                Err(error) if token.is_none() => {
                    return Err(HttpError(503, format!("cannot check client certificates: {error:#}")));
                }
                _ => {}
            }
        }
        let Some((_, token)) = token else { return Ok(None) };
        let read = |review: &Value| match Caller::reviewed(review) {
            None => (None, access::DENIED_LIFE),
            caller => (caller, access::TOKEN_LIFE),
        };
        self.review(home, &self.callers, Caller::token_review(token.trim()), read).await
    }

    async fn review<T: Clone>(
        &self,
        home: &Connection,
        reviews: &Reviews<T>,
        request: Request,
        read: impl FnOnce(&Value) -> (T, Duration),
    ) -> Result<T, HttpError> {
        let known = lock(&reviews.recent).get(self.now(), &request);
        if let Some(answer) = known {
            return Ok(answer);
        }
        let _turn = reviews.turns.acquire().await;
        // Home's own words could quote the token, and the caller may be a stranger.
        let review = home
            .ask(&request)
            .await
            .map_err(|_| unavailable(home, &Failure::Unknown("the review failed".into())))?;
        let (answer, life) = read(&review);
        lock(&reviews.recent).put(self.now() + life, &request, answer.clone());
        Ok(answer)
    }

    /// The last good one stays in use while it cannot be read again.
    async fn authority(&self, home: &Connection) -> Result<Authority> {
        let mut held = self.authority.lock().await;
        if let Some((_, authority)) = held.as_ref().filter(|(until, _)| self.now() < *until) {
            return Ok(authority.clone());
        }
        let fresh = match &self.authority_file {
            Some(file) => authority_in(file),
            None => (home.ask(&access::client_authority()).await.map_err(Into::into))
                .and_then(|published| authority(published["data"]["client-ca-file"].text().as_bytes()))
                .context("home publishes no client authority; pass --client-ca-file"),
        };
        let authority = fresh.or_else(|error| held.take().map(|(_, earlier)| earlier).ok_or(error))?;
        *held = Some((self.now() + AUTHORITY_LIFE, authority.clone()));
        Ok(authority)
    }
}

fn subject(certificate: &[u8]) -> Option<Caller> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let subject = certificate.subject();
    let organizations: Vec<&str> =
        subject.iter_organization().filter_map(|name| name.as_str().ok()).collect();
    Caller::certified(subject.iter_common_name().last()?.as_str().ok()?, &organizations)
}
