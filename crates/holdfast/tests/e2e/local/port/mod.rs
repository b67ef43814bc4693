//! Who gets in at the kubelet port, and with which certificate it answers.

mod crowd;

use anyhow::Result;
use holdfast_core::api::Json;
use holdfast_core::ops::rbac::SIGNING_RULES;
use holdfast_lab::{Api, Method, Route, User, eventually};
use serde_json::json;

use crate::kit::*;

async fn code(api: &Api, path: &str) -> Result<u16> {
    Ok(api.raw(Method::GET, path, None).await?.code)
}

async fn anonymous(pair: &Pair, path: &str) -> Result<String> {
    curl(&["-w", " %{http_code}", &format!("https://127.0.0.1:{}{path}", pair.port)]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_port_admits_whom_a_kubelet_would() -> Result<()> {
    let pair = Pair::start().await?;
    grant(&pair.home, SIGNING_RULES).await?;
    let (ports, mut flags) = crowd::Ports::prepare(&pair).await?;
    flags.push("--tls-signer=kubernetes.io/kubelet-serving".into());
    let agent = serve(&pair, &flags.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    let shop = Space::new(&pair, "shop").await?;
    let (_, twin) = shop.run(&pod("web")).await?;
    // These clients trust home's authority alone.
    let port = |user: &User| pair.home.api_for(user, Route::Via(([127, 0, 0, 1], pair.port).into()));
    let admin = port(&User::admin())?;

    assert_eq!(anonymous(&pair, "/healthz").await?, "Unauthorized 401");
    assert!(code(&admin, "/healthz").await.is_err(), "the certificate is self-signed until home approves");
    let requests = pair.home.api().list("/apis/certificates.k8s.io/v1/certificatesigningrequests").await?;
    pair.home.kubectl(&["certificate", "approve", name(&requests[0])]).await?;
    assert_eq!(eventually(PATIENCE, "the signed certificate", || code(&admin, "/healthz")).await?, 200);

    for path in ["/pods", "/exec/shop/web/main?command=id", "/nowhere"] {
        assert_eq!(anonymous(&pair, path).await?, "Unauthorized 401");
    }
    for stranger in [
        User::token("guess"),
        User::expired("admin", &["system:masters"]),
        pair.remote.service_account("default", "spy").await?,
    ] {
        assert_eq!(code(&port(&stranger)?, "/pods").await?, 401);
    }
    let server = format!("--server=https://127.0.0.1:{}", pair.port);
    let get = [&server, "--insecure-skip-tls-verify", "get", "--raw", "/pods"];
    let foreign = pair.remote.kubectl(&get).await.unwrap_err();
    assert!(format!("{foreign:#}").contains("logged in"), "the remote's admin got {foreign:#}");

    let rule =
        json!({"apiGroups": [""], "resources": ["nodes/proxy"], "resourceNames": [NODE], "verbs": ["get"]});
    let subject = json!({"kind": "ServiceAccount", "namespace": "shop", "name": "reader"});
    bind(&pair.home, "", &add_role(&pair.home, json!([rule])).await?, subject).await?;
    let reader = pair.home.service_account("shop", "reader").await?;
    let reading = json!({"verb": "get", "resource": "nodes", "subresource": "proxy", "name": NODE});
    until_allowed(&pair.home, "system:serviceaccount:shop:reader", reading).await?;
    let reader = port(&reader)?;
    assert_eq!(reader.list("/pods").await?.iter().map(path_of).collect::<Vec<_>>(), [shop.path("pods/web")]);
    for path in ["/exec/shop/web/main?command=id", "/stats/summary"] {
        assert_eq!(code(&reader, path).await?, 403, "{path}");
    }
    assert_eq!(code(&port(&User::new("nobody", &[]))?, "/pods").await?, 403);

    // Not even home's admin reaches anything but a recorded twin.
    let requests = Requests::from_now(&pair);
    let other = if namespace_of(&twin) == "shop" { "default" } else { namespace_of(&twin) };
    let by_remote_name = format!("/containerLogs/{other}/{}/main", name(&twin));
    for path in [
        &by_remote_name,
        "/containerLogs/shop/web/injected",
        "/exec/shop/..%2F..%2Fx/main",
        "/logs/",
        "/run/shop/web/main",
    ] {
        assert_eq!(code(&admin, path).await?, 404, "{path}");
    }
    assert!(requests.by_side()?[1].iter().all(|entry| entry.subresource.is_empty()));
    let figures = admin.raw(Method::GET, "/stats/summary", None).await?;
    assert!(figures.code == 503 && figures.body.text().contains("nodes/proxy"), "{}", figures.body);

    ports.check(&pair).await?;

    // From files, with another authority for callers.
    agent.kill();
    let file = |name: &str| pair.home.ca_file().with_file_name(name).display().to_string();
    let (certificate, key) = (pair.lab.dir().join("tls.crt"), pair.lab.dir().join("tls.key"));
    std::fs::copy(pair.remote.ca_file().with_file_name("server.crt"), &certificate)?;
    std::fs::copy(pair.remote.ca_file().with_file_name("server.key"), &key)?;
    let flags = [
        ("tls-cert-file", &certificate),
        ("tls-private-key-file", &key),
        ("client-ca-file", &pair.remote.ca_file()),
    ];
    let flags = flags.map(|(flag, file)| format!("--{flag}={}", file.display()));
    let _agent = start_agent(&pair, &flags.each_ref().map(String::as_str))?;
    let remotes_admin =
        pair.remote.api_for(&User::admin(), Route::Via(([127, 0, 0, 1], pair.port).into()))?;
    assert_eq!(eventually(PATIENCE, "the port", || code(&remotes_admin, "/healthz")).await?, 200);
    let from_windows = std::fs::read_to_string(file("server.crt"))?.replace('\n', "\r\n");
    std::fs::write(&certificate, format!("\u{feff}{from_windows}"))?;
    std::fs::copy(file("server.key"), &key)?;
    // Home's authority no longer counts for callers.
    until_true("the rotated certificate", async || Ok(code(&admin, "/healthz").await? == 401)).await
}
