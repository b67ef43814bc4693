//! How a request can end.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::{Json, clip};

/// The causes of a refusal that a decision treats apart. Whoever reads a server's reply works it out, so that no
/// decision goes by a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Other,
    /// The server has no such group, version or kind.
    Unserved,
    /// The Service cannot have the address that it asks for.
    AddressTaken,
    /// A new namespace has no default service account yet.
    NoAccount,
    /// Another type of machine, or another subnet, may do.
    OutOfRoom,
    /// The launch's token has been used with other parameters, as after a restore or a change of flags.
    TokenSpent,
    /// No launch with these parameters can ever have made a machine.
    InvalidLaunch,
}

impl Cause {
    /// An API server gives these no reason of their own, and a missing group not even a Status.
    fn read(message: &str) -> Self {
        const UNSERVED: [&str; 2] = ["HTTP status 404", "the server could not find the requested resource"];
        match () {
            () if UNSERVED.iter().any(|answer| message.starts_with(answer)) => Self::Unserved,
            () if message.contains("failed to allocate IP") => Self::AddressTaken,
            () if message.contains(r#"serviceaccount "default" not found"#) => Self::NoAccount,
            () => Self::Other,
        }
    }

    pub fn refuses(self, message: impl Into<Arc<str>>) -> Failure {
        Failure::Refused(Refusal { cause: self, message: message.into() })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub cause: Cause,
    pub message: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Failure {
    #[error("not found")]
    NotFound,
    #[error("it already exists")]
    AlreadyExists,
    #[error("it changed meanwhile")]
    Conflict,
    #[error("the resource version has expired")]
    Expired,
    #[error("the server is throttling requests")]
    Throttled(Duration),
    #[error("the credentials were rejected")]
    Unauthorized,
    /// The server understood, and did nothing.
    #[error("{0}")]
    Refused(Refusal),
    /// The request may have been carried out, or may yet be.
    #[error("{0}")]
    Unknown(Arc<str>),
}

impl Failure {
    pub fn refused(message: impl Into<Arc<str>>) -> Self {
        Cause::Other.refuses(message)
    }

    pub fn is_unserved(&self) -> bool {
        matches!(self, Self::Refused(Refusal { cause: Cause::Unserved, .. }))
    }

    /// Reads an error reply to a request about the object `name`.
    pub fn from_status(code: u16, status: &Value, name: &str) -> Self {
        let message = || -> Arc<str> {
            match status["message"].text() {
                "" => format!("HTTP status {code}").into(),
                message => clip(message, 1000).into(),
            }
        };
        match (code, status["reason"].text()) {
            // Any proxy can answer 404. Only the API server's word about this very name is absence.
            (404, "NotFound") if status["details"]["name"] == name => Self::NotFound,
            (409, "AlreadyExists") => Self::AlreadyExists,
            (409, _) if !status["details"]["causes"].item("reason", "FieldManagerConflict").is_null() => {
                Self::refused(message())
            }
            (409, _) => Self::Conflict,
            (410, _) => Self::Expired,
            (401, _) => Self::Unauthorized,
            (429, _) => {
                let seconds = status["details"]["retryAfterSeconds"].as_u64().unwrap_or(1);
                Self::Throttled(Duration::from_secs(seconds.min(60)))
            }
            (400..=407 | 411..=422, _) => Cause::read(&message()).refuses(message()),
            _ => Self::Unknown(message()),
        }
    }
}

pub type Outcome = Result<Arc<Value>, Failure>;

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_kind_is_not_missing_for_being_refused() {
        let unserved =
            [404, 403, 400, 503].map(|code| Failure::from_status(code, &Value::Null, "").is_unserved());
        assert_eq!(unserved, [true, false, false, false]);
    }

    #[test]
    fn only_the_api_servers_word_is_absence() {
        let status = json!({"reason": "NotFound", "details": {"name": "web"}});
        assert_eq!(Failure::from_status(404, &status, "web"), Failure::NotFound);
        assert!(matches!(Failure::from_status(404, &status, "other"), Failure::Refused(_)));
        assert!(matches!(Failure::from_status(404, &Value::Null, "web"), Failure::Refused(_)));
        assert!(matches!(Failure::from_status(504, &Value::Null, "web"), Failure::Unknown(_)));
    }
}
