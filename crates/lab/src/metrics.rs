//! A stand-in for metrics-server: it scrapes every Node, and serves `metrics.k8s.io` by the same arithmetic.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Response, Uri};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::api::{Api, items, text};
use crate::control_plane::{ControlPlane, START_TIMEOUT};
use crate::netns::Endpoint;
use crate::task::{lock, serve};
use crate::wait::eventually;

const VERSION: &str = "metrics.k8s.io/v1beta1";
const PORT: u16 = 4443;

#[derive(Clone, Copy, Default)]
struct Point {
    millisecond: i64,
    started: f64,
    cpu_seconds: f64,
    bytes: f64,
}

/// A container's namespace, pod and name. A Node has only a name.
type Key = [String; 3];

struct Server {
    api: Api,
    /// The last two points, the newer first.
    points: Mutex<BTreeMap<Key, (Point, Option<Point>)>>,
}

pub(crate) async fn start(plane: &ControlPlane) -> Result<()> {
    let ip = plane.inside.addr.ip();
    let listener = Endpoint { netns: plane.inside.netns.clone(), addr: (ip, PORT).into() }.listen()?;
    let tls = TlsAcceptor::from(Arc::new(plane.ca.server(&["metrics-server"])?.server_tls()?));
    let server = Arc::new(Server { api: plane.api.clone(), points: Mutex::default() });
    plane.site.background(async move {
        let answering =
            serve(|| listener.accept(), |(client, _)| server.clone().converse(tls.clone(), client));
        let scraping = async {
            loop {
                // The next round tries again.
                let _ = server.scrape().await;
                tokio::time::sleep(Duration::from_secs(3)).await;
            }
        };
        tokio::select! { () = answering => (), () = scraping => () }
    })?;

    let (api, metadata, ports) = (&plane.api, json!({"name": "metrics-server"}), json!([{"port": PORT}]));
    let service = json!({"metadata": metadata, "spec": {"ports": ports}});
    api.create("/api/v1/namespaces/kube-system/services", &service).await?;
    let endpoints = json!({"metadata": metadata, "subsets": [{"addresses": [{"ip": ip}], "ports": ports}]});
    api.create("/api/v1/namespaces/kube-system/endpoints", &endpoints).await?;
    let registration = json!({"metadata": {"name": "v1beta1.metrics.k8s.io"}, "spec": {
        "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": "kube-system", "name": "metrics-server", "port": PORT}, "insecureSkipTLSVerify": true,
    }});
    api.create("/apis/apiregistration.k8s.io/v1/apiservices", &registration).await?;
    // Its manifest adds this to the roles `view`, `edit` and `admin`.
    let reader = json!({
        "metadata": {"name": "metrics-reader", "labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}},
        "rules": [{"apiGroups": ["metrics.k8s.io"], "resources": ["pods", "nodes"], "verbs": ["get", "list", "watch"]}],
    });
    api.create("/apis/rbac.authorization.k8s.io/v1/clusterroles", &reader).await?;
    let path = format!("/apis/{VERSION}");
    eventually(START_TIMEOUT, "the metrics API", || api.require(&path)).await.map(drop)
}

/// Takes one line of a kubelet's `/metrics/resource`.
fn read_sample(line: &str, node: &str, points: &mut BTreeMap<Key, Point>) -> Option<()> {
    let mut words = line.split(' ');
    let (series, value) = (words.next()?, words.next()?.parse().ok()?);
    let label = |name| Some(series.split_once(&format!("{name}=\""))?.1.split('"').next()?.to_owned());
    let (key, metric) = match series.split('{').next()?.split_once('_')? {
        ("node", metric) => ([String::new(), String::new(), node.into()], metric),
        ("container", metric) => ([label("namespace")?, label("pod")?, label("container")?], metric),
        _ => return None,
    };
    let point = points.entry(key).or_default();
    match metric {
        "cpu_usage_seconds_total" => {
            (point.cpu_seconds, point.millisecond) = (value, words.next()?.parse().ok()?)
        }
        "memory_working_set_bytes" => point.bytes = value,
        "start_time_seconds" => point.started = value,
        _ => {}
    }
    Some(())
}

impl Server {
    async fn scrape(&self) -> Result<()> {
        let (api, mut fresh) = (self.api.with_timeout(Duration::from_secs(10)), BTreeMap::new());
        for node in api.list("/api/v1/nodes").await? {
            let own = node["metadata"]["annotations"]["metrics.k8s.io/resource-metrics-path"].as_str();
            let (name, path) = (text(&node["metadata"]["name"]), own.unwrap_or("/metrics/resource"));
            let page = api.require(&format!("/api/v1/nodes/{name}/proxy{path}")).await.unwrap_or_default();
            for line in text(&page).lines() {
                read_sample(line, name, &mut fresh);
            }
        }
        fresh.retain(|_, point| point.cpu_seconds > 0.0 && point.bytes > 0.0);
        let mut points = lock(&self.points);
        let follow = |(key, new): (Key, Point)| {
            let before = points.get(&key).filter(|(last, _)| last.started == new.started).and_then(
                |(last, earlier)| if new.millisecond > last.millisecond { Some(*last) } else { *earlier },
            );
            (key, (new, before))
        };
        *points = fresh.into_iter().map(follow).collect();
        Ok(())
    }

    /// Nothing without two points, or where the counter has gone back.
    fn usage(&self, key: [&str; 3]) -> Option<Value> {
        let (last, before) = *lock(&self.points).get(&key.map(String::from))?;
        let before = before.filter(|before| before.cpu_seconds <= last.cpu_seconds)?;
        let window = last.millisecond - before.millisecond;
        let nanocores = (last.cpu_seconds - before.cpu_seconds) * 1e12 / window as f64;
        Some(json!({
            "name": key[2], "timestamp": Timestamp::from_second(last.millisecond / 1000).ok()?.to_string(),
            "window": format!("{window}ms"),
            "usage": {"cpu": format!("{nanocores:.0}n"), "memory": format!("{:.0}Ki", last.bytes / 1024.0)},
        }))
    }

    fn of_object(&self, object: &Value) -> Option<Value> {
        let meta = &object["metadata"];
        let (namespace, name) = (text(&meta["namespace"]), text(&meta["name"]));
        let (kind, mut metrics) = if namespace.is_empty() {
            ("NodeMetrics", self.usage(["", "", name])?)
        } else {
            let containers = items(&object["spec"]["containers"]).iter();
            let all: Vec<Value> = containers
                .map(|it| self.usage([namespace, name, text(&it["name"])]))
                .collect::<Option<_>>()?;
            let first = all.first()?;
            (
                "PodMetrics",
                json!({"timestamp": first["timestamp"], "window": first["window"], "containers": all}),
            )
        };
        metrics["metadata"] = json!({"name": name, "namespace": namespace, "labels": meta["labels"]});
        (metrics["apiVersion"], metrics["kind"]) = (VERSION.into(), kind.into());
        Some(metrics)
    }

    async fn answer(&self, uri: &Uri) -> Result<Value> {
        let tail = uri.path().strip_prefix(&format!("/apis/{VERSION}")).context("no such path")?;
        let kinds = [("nodes", "NodeMetrics"), ("pods", "PodMetrics")];
        if tail.is_empty() {
            let resources = kinds.map(|(name, kind)| {
                json!({"name": name, "singularName": "", "kind": kind, "namespaced": name == "pods", "verbs": ["get", "list"]})
            });
            return Ok(
                json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": VERSION, "resources": resources}),
            );
        }
        let found = self.api.require(&format!("/api/v1{tail}?{}", uri.query().unwrap_or(""))).await?;
        let Some(kind) = text(&found["kind"]).strip_suffix("List") else {
            return self.of_object(&found).context("no figures yet");
        };
        let known: Vec<Value> = items(&found["items"]).iter().filter_map(|it| self.of_object(it)).collect();
        Ok(
            json!({"apiVersion": VERSION, "kind": format!("{kind}MetricsList"), "metadata": {}, "items": known}),
        )
    }

    async fn converse(self: Arc<Self>, tls: TlsAcceptor, client: TcpStream) -> Result<()> {
        let server = &*self;
        let service = service_fn(|request| async move {
            let missing = json!({"apiVersion": "v1", "kind": "Status", "code": 404, "reason": "NotFound"});
            let (code, body) = server.answer(request.uri()).await.map_or((404, missing), |body| (200, body));
            let response = Response::builder().status(code).header(CONTENT_TYPE, "application/json");
            response.body(Full::new(Bytes::from(body.to_string())))
        });
        Ok(http1::Builder::new().serve_connection(TokioIo::new(tls.accept(client).await?), service).await?)
    }
}
