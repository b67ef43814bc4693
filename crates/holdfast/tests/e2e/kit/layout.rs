//! `HOLDFAST_LAYOUT` runs the tests under another layout. Under `single`, the agent has only a Role.

use std::cell::Cell;
use std::sync::Arc;

use holdfast_core::Config;
use holdfast_core::api::Side;
use holdfast_core::model::Owner;
use holdfast_core::naming::{BRIDGE, home_endpoints};
use holdfast_core::ops::rbac::{PolicyRule, needed};
use serde_json::Value;

/// The remote namespace of the layout `single`.
pub const ONLY: &str = "only";

thread_local! {
    static PINNED: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// For a test that is about one layout. Each test has a thread of its own.
pub fn pin_layout(layout: &'static str) {
    PINNED.set(Some(layout));
}

pub fn layout() -> String {
    match PINNED.get().or(std::env::var("HOLDFAST_LAYOUT").ok().as_deref()) {
        Some("single") => format!("single:{ONLY}"),
        other => other.unwrap_or("suffixed").into(),
    }
}

pub fn is_single() -> bool {
    layout().starts_with("single")
}

pub fn remote_rights() -> Vec<PolicyRule> {
    let config = Config { layout: layout().parse().unwrap(), ..Config::new("", "") };
    let namespace = if is_single() { ONLY } else { "" };
    needed(&config, Side::Remote).into_iter().map(|right| PolicyRule { namespace, ..right }).collect()
}

/// What the copy of `name` is called beside this twin. A copy's own name stays as it is.
pub fn copy_name(twin: &Value, name: &str) -> Arc<str> {
    let Some(owner) = Owner::read(twin).filter(|owner| owner.hashed) else { return name.into() };
    let suffix = Config::new(&owner.node, &owner.home_id).suffix();
    if name == BRIDGE {
        holdfast_core::naming::hashed::name(&suffix, &home_endpoints())
    } else if holdfast_core::naming::hashed::is_ours(&suffix, name) {
        name.into()
    } else {
        owner.remote_name(&name.into())
    }
}

/// `object`, under the name that its copy would have beside this twin.
pub fn named_as_copy(twin: &Value, mut object: Value) -> Value {
    object["metadata"]["name"] = copy_name(twin, super::name(&object)).as_ref().into();
    object
}
