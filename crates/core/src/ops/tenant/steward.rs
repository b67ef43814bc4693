//! The plans by which a tenant is set up, from inside its control plane's pod.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{Tenant, installed, made_by, upgrade, usage};
use crate::api::Side::{Home, Remote};
use crate::api::{Failure, Json, Key, Kind, Meta, Request, annotation, marks};
use crate::config::Config;
use crate::kubelet::access;
use crate::model::StorageClass;
use crate::naming::home_endpoints;
use crate::naming::tenants::{self, API_PORT, HOMES, VERSION, WEBHOOK};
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
    pub fn announce(&self, seen: &Seen, config: &Config) -> Go<IpAddr> {
        let (secret, home_id) = (self.secret(seen)?, &*config.home_id);
        let mut homes = tenants::homes(secret);
        homes.retain(|home| *home != home_id);
        homes.push(home_id);
        let versions = [annotation(secret, VERSION), config.version.as_deref().unwrap_or("")];
        let newest = versions.into_iter().max_by_key(|version| upgrade::numbers(version));
        let known = json!({"metadata": {"annotations": {HOMES: homes.join(" "), VERSION: newest}}});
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
    pub fn furnish(&self, seen: &Seen, config: &Config, webhook_port: u16) -> Go {
        let measured =
            seen.outcome(&Request::list(Remote, Kind::PodMetrics, &self.namespace, made_by(&self.name)))?;
        // One that is only down for now counts.
        let has_metrics = !matches!(measured, Err(Failure::NotFound | Failure::Refused(_)));
        let metrics = has_metrics.then(|| metrics_api(webhook_port)).into_iter().flatten();
        for request in furniture(webhook_port).into_iter().chain(metrics).chain(from_host(config)) {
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

/// Each API server finds it in the agent of its own pod.
fn metrics_api(port: u16) -> [Request; 2] {
    let key = Key::new("kube-system", "holdfast-metrics");
    let service = json!({"metadata": {"annotations": {marks::REFLECT: "false"}}, "spec": {"type": "ExternalName", "externalName": "localhost"}});
    let spec = json!({
        "group": usage::GROUP, "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100, "insecureSkipTLSVerify": true,
        "service": {"namespace": key.namespace, "name": key.name, "port": port},
    });
    let api = Key::global(format!("v1beta1.{}", usage::GROUP));
    [
        Request::create(Home, Kind::Service, &key, service),
        Request::create(Home, Kind::ApiService, &api, json!({"spec": spec})),
    ]
}

/// What stands for the host's own Services and classes, under their names.
fn from_host(config: &Config) -> Vec<Request> {
    let (lent, mut requests) = (&config.from_host, Vec::new());
    for key in &lent.services {
        let service = json!({"spec": {"type": "ExternalName", "externalName": config.host_name(key)}});
        requests.push(Request::create(Home, Kind::Namespace, &Key::global(key.namespace.clone()), json!({})));
        requests.push(Request::create(Home, Kind::Service, key, service));
    }
    for name in &lent.storage_classes {
        let class = json!({
            "provisioner": marks::PROVISIONER, "volumeBindingMode": "WaitForFirstConsumer", "allowVolumeExpansion": true,
            "parameters": {StorageClass::PARAMETER: name},
        });
        requests.push(Request::create(Home, Kind::StorageClass, &Key::global(&**name), class));
    }
    let class = |name: &String| {
        Request::create(
            Home,
            Kind::IngressClass,
            &Key::global(&**name),
            json!({"spec": {"controller": "holdfast.dev/host"}}),
        )
    };
    requests.extend(lent.ingress_classes.iter().map(class));
    requests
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
