//! The routes of the Gateway API. Their `parentRefs` name the remote's Gateways, and so stay as they are.

use serde_json::Value;

use crate::api::{Json, Key};
use crate::engine::Flow;
use crate::model::OnCluster;
use crate::spec::{all_at, walk_mut};

const BACKENDS: [&[&str]; 3] = [
    &["spec", "rules", "*", "backendRefs", "*"],
    &["spec", "rules", "*", "filters", "*", "requestMirror", "backendRef"],
    &["spec", "rules", "*", "backendRefs", "*", "filters", "*", "requestMirror", "backendRef"],
];

fn target(route: &Key, backend: &Value) -> Key {
    Key::new(backend["namespace"].as_str().unwrap_or(&route.namespace), backend["name"].text())
}

pub fn translate(world: &OnCluster, home: &Key, route: &mut Value) -> Flow {
    world.policies_loaded()?;
    // A ReferenceGrant would otherwise admit the remote's own namespaces of these names.
    walk_mut(route, &["spec", "from", "*"], &mut |from| {
        let place = world.place(&from["namespace"].text().into());
        from.set("namespace", &*place);
    });
    walk_mut(route, &["spec", "to", "*", "name"], &mut |name| {
        *name = (*world.config.remote_name(&home.sibling(name.text()))).into()
    });
    for path in BACKENDS {
        walk_mut(route, path, &mut |backend| {
            let target = target(home, backend);
            backend.set("name", &*world.config.remote_name(&target));
            let is_elsewhere = target.namespace != home.namespace;
            backend.set("namespace", is_elsewhere.then(|| world.place(&target.namespace).to_string()));
        });
    }
    Ok(())
}

pub fn leads_to(home: &Key, route: &Value, service: &Key) -> bool {
    BACKENDS.into_iter().flat_map(|path| all_at(route, path)).any(|backend| target(home, backend) == *service)
}
