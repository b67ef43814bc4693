//! How a twin refers to the same things as its pod.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::Json;
use crate::spec::{FIELD_PATHS, PROJECTIONS, Source, metadata, respell, token_key, walk_mut};

/// Points a spec at the copies and marks that stand in for home.
pub(crate) fn redirect(pod: &Arc<str>, spec: &mut Value) {
    let (secret, mut position) = (Source::Tokens.remote_name(pod), 0);
    walk_mut(spec, PROJECTIONS, &mut |source| {
        if let Some(token) = source.get("serviceAccountToken") {
            *source = json!({"secret": {"name": secret, "items": [{"key": token_key(position), "path": token["path"]}]}});
            position += 1;
        }
    });
    for path in FIELD_PATHS {
        walk_mut(spec, path, &mut |field| {
            if let Some(moved) = metadata::field_on_twin(field.text()) {
                *field = moved.into();
            }
        });
    }
    respell(spec, |home, remote| (home, remote));
}

/// Undoes [`redirect`], given the projections that it replaced.
pub(crate) fn restore(pod: &Arc<str>, spec: &mut Value, tokens: &Value) {
    let (secret, mut tokens) = (Source::Tokens.remote_name(pod), tokens.items().iter());
    walk_mut(spec, PROJECTIONS, &mut |source| {
        if source["secret"]["name"] == *secret
            && let Some(token) = tokens.next()
        {
            *source = json!({"serviceAccountToken": token});
        }
    });
    respell(spec, |home, remote| (remote, home));
}
