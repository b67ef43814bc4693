//! The API server's audit log.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::api::text;
use crate::kubeconfig::SYSTEM_GROUP;

/// The requests that a cluster has served, apart from those of its own components and nodes.
/// The server writes an entry just after it answers, so the very latest may be missing.
#[derive(Clone, Debug)]
pub struct Audit {
    pub(crate) path: PathBuf,
}

/// A position in the audit log. The default is its start.
#[derive(Clone, Copy, Debug, Default)]
pub struct AuditMark(u64);

/// One request. Fields that do not apply are empty.
#[derive(Clone, Debug)]
pub struct AuditEntry {
    /// The authenticated user's name.
    pub user: String,
    /// `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// Such as `pods`.
    pub resource: String,
    /// Such as `status`.
    pub subresource: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The path and the query.
    pub uri: String,
    /// The HTTP status code.
    pub code: u16,
    /// When the request arrived.
    pub time: jiff::Timestamp,
}

impl AuditEntry {
    /// Whether the request asked for a change, granted or not.
    pub fn is_write(&self) -> bool {
        matches!(&*self.verb, "create" | "update" | "patch" | "delete" | "deletecollection")
    }
}

pub(crate) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "userGroups": [SYSTEM_GROUP]},
            {"level": "None", "users": ["system:apiserver"]},
            {"level": "Metadata"},
        ],
    })
}

impl Audit {
    /// The present end of the log.
    pub fn mark(&self) -> AuditMark {
        AuditMark(self.path.metadata().map_or(0, |file| file.len()))
    }

    /// The entries written after `mark`. A watch or a stream appears once, when it opens.
    pub fn since(&self, mark: AuditMark) -> Result<Vec<AuditEntry>> {
        let mut file = File::open(&self.path).context("opening the audit log")?;
        file.seek(SeekFrom::Start(mark.0))?;
        let mut entries = vec![];
        for line in BufReader::new(file).split(b'\n') {
            // A line can be cut by the mark, by a write in progress or by a killed server.
            entries.extend(serde_json::from_slice(&line?).ok().and_then(|event| parse(&event)));
        }
        Ok(entries)
    }
}

fn parse(event: &Value) -> Option<AuditEntry> {
    let object = &event["objectRef"];
    let long_running = event["verb"] == "watch"
        || matches!(text(&object["subresource"]), "attach" | "exec" | "log" | "portforward" | "proxy");
    if long_running && event["stage"] == "ResponseComplete" {
        return None;
    }
    Some(AuditEntry {
        user: text(&event["user"]["username"]).into(),
        verb: text(&event["verb"]).into(),
        resource: text(&object["resource"]).into(),
        subresource: text(&object["subresource"]).into(),
        namespace: text(&object["namespace"]).into(),
        name: text(&object["name"]).into(),
        uri: text(&event["requestURI"]).into(),
        code: event["responseStatus"]["code"].as_u64().unwrap_or(0) as u16,
        time: text(&event["requestReceivedTimestamp"]).parse().ok()?,
    })
}
