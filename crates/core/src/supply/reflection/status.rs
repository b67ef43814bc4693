//! Brings the status of a listed kind's copy home, or a load balancer's address.
//!
//! It is applied on the server, so home refuses it if its own controller, or another remote, has written those fields.

use serde_json::{Value, json};

use crate::api::{Failure, Json, Kind, Packed, Patch, Request, Side, fingerprint, includes};
use crate::config::Config;
use crate::engine::{Flow, Note, Turn};
use crate::model::{Original, Reflected};

/// `copy` is current.
pub fn bring_home(
    config: &Config,
    turn: &mut Turn,
    kind: Kind,
    original: &Original,
    copy: &Reflected,
) -> Flow {
    // Unless the remote serves all of home's, the address would be one among others.
    let is_due =
        matches!(kind, Kind::Listed(_)) || (config.network.exposes_all && original.is_public(config));
    let Some((status, generation)) = copy.status.as_ref().filter(|_| is_due) else { return Ok(()) };
    let (mut status, shown) =
        (status.unpack(), original.status.as_ref().map(Packed::unpack).unwrap_or_default());
    renumber(&mut status, *generation, original.generation);
    let digest = Some(fingerprint(&(&original.meta.uid, &status)));
    // Whoever has undone it at home would do so again.
    if shown == status || (*turn.memo() == digest && !includes(&shown, &status)) {
        *turn.memo() = digest;
        return Ok(());
    }
    *turn.memo() = digest.filter(|_| includes(&shown, &status));
    let body = json!({
        "apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": original.meta.key.name}, "status": status,
    });
    let manager = u64::from_str_radix(&config.suffix(), 16).unwrap_or(0);
    let request = Request::patch(Side::Home, kind, &original.meta, Patch::Report(manager), body);
    let why = match turn.failure_of(&request) {
        Some(Failure::Refused(why)) => why.to_string(),
        Some(Failure::NotFound) => "its kind has no status subresource".into(),
        _ => return turn.attempt(request, None),
    };
    turn.keep_setbacks();
    let message = format!("the status of its copy stays on the remote: {why}");
    turn.tell(Note::normal(kind, &original.meta, "StatusNotReflected", message));
    Ok(())
}

/// Each cluster counts generations by itself. What the remote has not caught up with must not look current at home.
fn renumber(status: &mut Value, remote: u64, home: u64) {
    if let Some(observed) = status["observedGeneration"].as_i64() {
        let is_current = u64::try_from(observed).is_ok_and(|it| it >= remote);
        status.set("observedGeneration", if is_current { home } else { home.saturating_sub(1) });
    }
    match status {
        Value::Object(fields) => fields.values_mut().for_each(|it| renumber(it, remote, home)),
        Value::Array(items) => items.iter_mut().for_each(|it| renumber(it, remote, home)),
        _ => {}
    }
}
