use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use holdfast_lab::{Sources, Tools};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

/// Serves each file in `dir` under any path that ends with its name, and returns the base URL.
async fn serve(dir: &Path) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (url, dir) = (format!("http://{}", listener.local_addr()?), dir.to_owned());
    tokio::spawn(async move {
        loop {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while stream.read_line(&mut head).await.unwrap() > 2 {}
            let name = head.split(' ').nth(1).unwrap().rsplit('/').next().unwrap();
            let reply = match fs::read(dir.join(name)) {
                Ok(body) => [b"HTTP/1.0 200 OK\r\n\r\n".to_vec(), body].concat(),
                Err(_) => b"HTTP/1.0 404 Not Found\r\n\r\n".to_vec(),
            };
            stream.write_all(&reply).await.unwrap();
        }
    });
    Ok(url)
}

fn run(dir: &Path, program: &str, args: &[&str]) -> Vec<u8> {
    let output = Command::new(program).args(args).current_dir(dir).output().unwrap();
    assert!(output.status.success());
    output.stdout
}

#[tokio::test]
async fn releases_are_downloaded_verified_and_cached() -> Result<()> {
    let (site, cache) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let (site, cache) = (site.path(), cache.path());
    fs::write(site.join("kubectl"), "genuine")?;
    fs::write(site.join("kubectl.sha256"), &run(site, "sha256sum", &["kubectl"])[..64])?;
    fs::write(site.join("kubelet"), "damaged")?;
    fs::copy(site.join("kubectl.sha256"), site.join("kubelet.sha256"))?;
    let etcd =
        format!("etcd-v3.5.21-linux-{}", if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" });
    let archive = format!("{etcd}.tar.gz");
    fs::create_dir(site.join(&etcd))?;
    for program in ["etcd", "etcdctl"] {
        fs::write(site.join(&etcd).join(program), program)?;
    }
    run(site, "tar", &["-czf", &archive, &etcd]);
    fs::write(site.join("SHA256SUMS"), run(site, "sha256sum", &["kubectl", &archive]))?;
    // What an interrupted install leaves.
    fs::create_dir_all(cache.join("1.2.3/.staging/env"))?;

    let url = serve(site).await?;
    let sources =
        Sources { path: "".into(), cache: cache.into(), kubernetes_url: url.clone(), etcd_url: url };
    let tools = || Tools::with_sources("1.2.3", sources.clone()).unwrap();
    let (one, other) = (tools(), tools());
    let (kubectl, same) = tokio::try_join!(one.path("kubectl"), other.path("kubectl"))?;
    assert_eq!(kubectl, same);
    assert_eq!(fs::read_to_string(&kubectl)?, "genuine");
    assert_eq!(fs::read_to_string(one.path("etcdctl").await?)?, "etcdctl");

    let error = format!("{:#}", one.path("kubelet").await.unwrap_err());
    assert!(error.contains("has checksum"), "{error}");
    assert!(!cache.join("1.2.3/kubelet").exists() && !cache.join("1.2.3/.staging").exists());

    fs::remove_file(site.join("kubectl"))?;
    assert_eq!(tools().path("kubectl").await?, kubectl);
    Ok(())
}
