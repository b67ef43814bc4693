//! The plans by which a tenant is set up, from inside its control plane's pod.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{Tenant, installed};
use crate::api::Side::{Home, Remote};
use crate::api::{Json, Key, Kind, Meta, Request, annotation, marks};
use crate::kubelet::access;
use crate::naming::home_endpoints;
use crate::naming::tenants::{self, API_PORT, HOMES, WEBHOOK};
use crate::ops::plan::{Go, Seen, Step, wait, write};
use crate::proof::Proof;

impl Tenant {
    /// Of its API server or, with `-dns`, its name server.
    pub fn address(&self, seen: &Seen, ending: &str) -> Go<IpAddr> {
        let address = self.get(seen, Kind::Service, ending)?["spec"]["clusterIP"].text().parse();
        address.map_err(|_| Step::Wait(format!("Service {} to have a cluster IP", self.key(ending))))
    }

    pub fn secret<'a>(&self, seen: &'a Seen) -> Go<&'a Value> {
        self.get(seen, Kind::Secret, "")
    }

    /// Has its Secret or its ConfigMap hold `wanted`, if it is still what was read as `held`.
    pub fn keep(&self, kind: Kind, held: &Value, mut wanted: Value) -> Option<Request> {
        wanted.slot("metadata").slot("labels").set(marks::TENANT, &*self.name);
        Request::upsert(Remote, kind, &self.key(""), held, wanted)
    }

    /// Tells `tenant delete` and the tenant's DNS who home is. Gives the address of that DNS.
    pub fn announce(&self, seen: &Seen, home_id: &str) -> Go<IpAddr> {
        let secret = self.secret(seen)?;
        let mut homes = tenants::homes(secret);
        homes.retain(|home| *home != home_id);
        homes.push(home_id);
        let known = json!({"metadata": {"annotations": {HOMES: homes.join(" ")}}});
        write("", self.keep(Kind::Secret, secret, known))?;
        let published = self.get(seen, Kind::ConfigMap, "")?;
        write("", self.keep(Kind::ConfigMap, published, json!({"data": {"home-id": home_id}})))?;
        // Any change to a pod makes its kubelet read the ConfigMap again at once.
        let resolvers = installed(&self.name).label(marks::RESOLVER, &self.name.as_str().into()).metadata();
        let untold =
            self.list(seen, Kind::Pod, resolvers)?.iter().filter(|pod| annotation(pod, HOMES) != home_id);
        write("", untold.map(|pod| Request::annotate(Remote, Kind::Pod, &Meta::read(pod), HOMES, home_id)))?;
        self.address(seen, "-dns")
    }

    /// Gives the tenant's cluster what it lacks.
    pub fn furnish(&self, seen: &Seen, webhook_port: u16) -> Go {
        for request in furniture(webhook_port) {
            write("", seen.get(Home, request.kind, &request.key)?.is_null().then_some(request))?;
        }
        // An API server gives its own Service the first address of the range, which on the host is the host's own.
        // It makes that Service again whenever it finds none, so it may come between these two writes.
        let (front, address) = (self.get(seen, Kind::Service, "")?, self.address(seen, "")?);
        let service = seen.get(Home, Kind::Service, &home_endpoints())?;
        write("", Proof::misaddressed(&self.name, service, front).map(|proof| proof.delete(None)))?;
        let wanted = json!({
            "metadata": {"labels": {"component": "apiserver", "provider": "kubernetes"}},
            "spec": {"clusterIP": address, "ports": [{"name": "https", "port": 443, "targetPort": API_PORT}]},
        });
        write("", service.is_null().then(|| Request::create(Home, Kind::Service, &home_endpoints(), wanted)))
    }
}

fn furniture(webhook_port: u16) -> [Request; 2] {
    let class = json!({
        "metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": marks::PROVISIONER, "volumeBindingMode": "WaitForFirstConsumer",
    });
    let needs_address = "object.spec.?clusterIP.orValue('') == '' && object.spec.?clusterIPs.orValue([]).size() == 0 && \
        object.spec.type != 'ExternalName' && (oldObject == null || oldObject.spec.type == 'ExternalName')";
    let webhook = json!({
        "name": "addresses.holdfast.dev", "admissionReviewVersions": ["v1"], "sideEffects": "NoneOnDryRun", "failurePolicy": "Fail",
        "clientConfig": {"url": format!("https://127.0.0.1:{webhook_port}/address")},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["services"]}],
        "matchConditions": [{"name": "needs-address", "expression": needs_address}],
    });
    [
        Request::create(Home, Kind::StorageClass, &Key::global("host"), class),
        Request::create(Home, Kind::Webhook, &Key::global(WEBHOOK), json!({"webhooks": [webhook]})),
    ]
}

/// The API server only ever adds to the authorities that it publishes, so aggregated APIs would go on trusting a
/// revoked one.
pub fn withdraw_trust(seen: &Seen, authority: &str) -> Go {
    let key = access::client_authority().key;
    let published = seen.get(Home, Kind::ConfigMap, &key)?;
    wait(published.is_null().then(|| format!("the API server to publish ConfigMap {key}")))?;
    let wanted = json!({"data": {"client-ca-file": authority}});
    seen.write_once(Request::upsert(Home, Kind::ConfigMap, &key, published, wanted))
}
