//! Which requests an [`super::HttpProxy`] interferes with, and how.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use http::{Method, Uri};

/// What happens to a matching request.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Waits, then forwards it, even if the caller has given up meanwhile.
    Delay(Duration),
    /// Answers with this status and does not forward it.
    Respond(u16),
    /// Forwards it, then answers with this status: the write happens, but the caller cannot know.
    ForwardThenRespond(u16),
}

/// An action and the requests that it applies to. Every condition that is set must hold.
#[derive(Clone, Debug)]
pub struct Rule {
    action: Action,
    method: Option<Method>,
    path: String,
    path_end: String,
    watch: Option<bool>,
    times: usize,
}

impl Rule {
    /// A rule for every request.
    pub fn new(action: Action) -> Self {
        let (path, path_end) = Default::default();
        Self { action, method: None, path, path_end, watch: None, times: usize::MAX }
    }

    /// Only this method.
    pub fn method(self, method: Method) -> Self {
        Self { method: Some(method), ..self }
    }

    /// Only paths that contain `part`.
    pub fn path(self, part: &str) -> Self {
        Self { path: part.into(), ..self }
    }

    /// Only paths that end with `end`.
    pub fn path_ends(self, end: &str) -> Self {
        Self { path_end: end.into(), ..self }
    }

    /// Only watches, or only other requests.
    pub fn watch(self, watch: bool) -> Self {
        Self { watch: Some(watch), ..self }
    }

    /// Only lists of a resource such as `pods`, and not its watches.
    pub fn lists(self, resource: &str) -> Self {
        self.method(Method::GET).path_ends(&format!("/{resource}")).watch(false)
    }

    /// Only the first `times` matches.
    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    fn matches(&self, method: &Method, uri: &Uri) -> bool {
        let query = uri.query().unwrap_or_default();
        let watch = query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"));
        self.method.as_ref().is_none_or(|wanted| wanted == method)
            && uri.path().contains(&self.path)
            && uri.path().ends_with(&self.path_end)
            && self.watch.is_none_or(|wanted| wanted == watch)
    }
}

/// A rule in force. Dropping the handle leaves it in force.
#[derive(Clone, Debug)]
pub struct RuleHandle(Arc<(Rule, AtomicUsize)>);

impl RuleHandle {
    pub(super) fn new(rule: Rule) -> Self {
        Self(Arc::new((rule, AtomicUsize::new(0))))
    }

    /// How many requests it has applied to.
    pub fn hits(&self) -> usize {
        let (_, hits) = &*self.0;
        hits.load(SeqCst)
    }

    pub(super) fn apply(&self, method: &Method, uri: &Uri) -> Option<Action> {
        let (rule, hits) = &*self.0;
        let count = |hits| (hits < rule.times).then_some(hits + 1);
        (rule.matches(method, uri) && hits.fetch_update(SeqCst, SeqCst, count).is_ok()).then_some(rule.action)
    }
}
