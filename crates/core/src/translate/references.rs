//! How a twin refers to the same things as its pod.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::Json;
use crate::spec::{FIELD_PATHS, PROJECTIONS, Source, metadata, own_containers, respell, token_key, walk_mut};

/// A kubelet gives a token to the pod's group or its one user, whatever the volume's `defaultMode`. A Secret's
/// file can belong only to root, so for such a user it is open to all in the pod, who are that user.
fn token_mode(spec: &Value) -> Option<u32> {
    let context = &spec["securityContext"];
    let mut users = own_containers(spec).map(|container| {
        container["securityContext"]["runAsUser"].as_u64().or(context["runAsUser"].as_u64())
    });
    let user = users.next().flatten().filter(|first| users.all(|user| user == Some(*first)));
    match (user, context["fsGroup"].as_u64()) {
        (_, Some(_)) | (Some(0), None) => Some(0o600),
        (user, None) => user.map(|_| 0o644),
    }
}

/// Points a spec at the copies and marks that stand in for home.
pub(crate) fn redirect(pod: &Arc<str>, spec: &mut Value) {
    let (secret, mut position) = (Source::Tokens.remote_name(pod), 0);
    let mode = token_mode(spec);
    walk_mut(spec, PROJECTIONS, &mut |source| {
        if let Some(token) = source.get("serviceAccountToken") {
            let mut item = json!({"key": token_key(position), "path": token["path"]});
            item.set("mode", mode);
            *source = json!({"secret": {"name": secret, "items": [item]}});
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
