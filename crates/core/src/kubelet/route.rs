//! The kubelet's routes, and what they become on the remote's API server or on a machine's kubelet.

use super::HttpError;
use crate::api::{Key, is_name};
use crate::guest::protocol::STATIC_POD;

/// The kubelet's parameters, and the API server's names for them. No other is passed on.
const PARAMETERS: [(&str, &str); 14] = [
    ("command", "command"),
    ("error", "stderr"),
    ("follow", "follow"),
    ("input", "stdin"),
    ("limitBytes", "limitBytes"),
    ("output", "stdout"),
    ("port", "ports"),
    ("previous", "previous"),
    ("sinceSeconds", "sinceSeconds"),
    ("sinceTime", "sinceTime"),
    ("stream", "stream"),
    ("tailLines", "tailLines"),
    ("timestamps", "timestamps"),
    ("tty", "tty"),
];

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    Health,
    Pods,
    Summary,
    /// Of one Node, or else of all that are behind this port.
    Metrics(Option<String>),
    /// For `holdfast status`, `doctor` and `explain`.
    Report,
    Checkup,
    Explain(Key),
    Stream(Stream),
}

/// A log or a connection of one pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    pub pod: Key,
    pub container: Option<String>,
    subresource: &'static str,
    /// Under the kubelet's names, then the API server's.
    parameters: Vec<((&'static str, &'static str), String)>,
}

impl Route {
    pub fn parse(method: &str, path: &str, query: &str) -> Result<Self, HttpError> {
        let parts: Vec<&str> = path.trim_matches('/').split('/').take(6).collect();
        let stream = |subresource, namespace: &str, pod: &str, container: Option<&str>| {
            let valid = [namespace, pod].into_iter().chain(container).all(is_name);
            let (pod, container) = (Key::new(namespace, pod), container.map(Into::into));
            valid.then(|| Self::Stream(Stream { parameters: known(query), pod, container, subresource }))
        };
        let route = match parts[..] {
            ["healthz"] => Some(Self::Health),
            ["pods"] => Some(Self::Pods),
            ["stats", "summary"] => Some(Self::Summary),
            ["metrics", "resource"] => Some(Self::Metrics(None)),
            ["metrics", "resource", node] if is_name(node) => Some(Self::Metrics(Some(node.into()))),
            ["holdfast", "report"] => Some(Self::Report),
            ["holdfast", "checkup"] => Some(Self::Checkup),
            ["holdfast", "explain", namespace, pod] => Some(Self::Explain(Key::new(namespace, pod))),
            ["containerLogs", namespace, pod, container] => stream("log", namespace, pod, Some(container)),
            ["exec", namespace, pod, container] => stream("exec", namespace, pod, Some(container)),
            ["attach", namespace, pod, container] => stream("attach", namespace, pod, Some(container)),
            ["portForward", namespace, pod] => stream("portforward", namespace, pod, None),
            _ => None,
        };
        let connects = matches!(&route, Some(Self::Stream(stream)) if stream.subresource != "log");
        match route {
            None => Err(HttpError::new(404, "a virtual node does not serve this path")),
            Some(route) if method == "GET" || (method == "POST" && connects) => Ok(route),
            Some(_) => Err(HttpError::new(405, "this path does not take that method")),
        }
    }
}

fn known(query: &str) -> Vec<((&'static str, &'static str), String)> {
    let all = form_urlencoded::parse(query.as_bytes());
    all.filter_map(|(name, value)| Some((*PARAMETERS.iter().find(|(ours, _)| *ours == name)?, value.into())))
        .collect()
}

impl Stream {
    fn query(&self, name: fn((&'static str, &'static str)) -> &'static str) -> String {
        let pairs = self.parameters.iter().map(|(names, value)| (name(*names), value));
        form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
    }

    /// On the kubelet of the pod's machine.
    pub fn static_url(&self) -> String {
        let route = match self.subresource {
            "log" => "containerLogs",
            "portforward" => "portForward",
            same => same,
        };
        let container = self.container.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
        format!("/{route}/{}/{STATIC_POD}{container}?{}", self.pod.namespace, self.query(|(ours, _)| ours))
    }
    pub fn url(&self, twin: &Key) -> String {
        let container = self.container.as_ref().map(|name| format!("&container={name}")).unwrap_or_default();
        format!(
            "/api/v1/namespaces/{}/pods/{}/{}?{}{container}",
            twin.namespace,
            twin.name,
            self.subresource,
            self.query(|(_, remote)| remote)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(path: &str, query: &str) -> Option<String> {
        let Ok(Route::Stream(stream)) = Route::parse("GET", path, query) else { return None };
        Some(stream.url(&Key::new("place", "twin")))
    }

    #[test]
    fn parameters_are_renamed_and_cannot_choose_another_container() {
        assert_eq!(
            url("/exec/shop/web/main", "input=1&command=sh&command=a%26container%3Dx&container=injected")
                .unwrap(),
            "/api/v1/namespaces/place/pods/twin/exec?stdin=1&command=sh&command=a%26container%3Dx&container=main"
        );
        assert_eq!(Route::parse("POST", "/containerLogs/a/b/c", "").unwrap_err().0, 405);
        assert_eq!(Route::parse("GET", "/logs/syslog", "").unwrap_err().0, 404);
    }

    #[test]
    fn no_request_leaves_its_twin() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces =
            ["/a", "/a", "/a", "/..", "%2F", "?", "#", "&container=x", "&command=", "é", " ", "\r\n", "%"];
        let mut text = |most| {
            (0..random.usize(..most)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>()
        };
        let urls: Vec<String> =
            (0..50_000).filter_map(|_| url(&format!("/exec{}", text(6)), &text(8))).collect();
        assert!(urls.len() > 50);
        for url in urls {
            let query = url.strip_prefix("/api/v1/namespaces/place/pods/twin/exec?").unwrap();
            assert!(
                query.matches("&container=").count() == 1 && !query.contains(['#', ' ', '\n', '/']),
                "{url}"
            );
        }
    }
}
