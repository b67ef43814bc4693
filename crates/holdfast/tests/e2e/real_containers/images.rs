//! An image that cannot be pulled, in a pod whose twin borrows it to correct its hosts file.

use anyhow::Result;
use holdfast_lab::IMAGE;
use serde_json::json;

use crate::kit::*;

pub async fn mistyped(space: Space<'_>) -> Result<()> {
    let main = json!({"image": "lab.test/typo:1", "imagePullPolicy": "Never", "command": ["sh", "-c", "sleep 3600"]});
    space.create("pods", &pod_with("web", json!({"subdomain": "all", "containers": [main]}))).await?;
    space.until("pods/web", |pod| pod["status"].to_string().contains("ErrImageNeverPull")).await?;
    space.patch("pods/web", new_image(IMAGE)).await?;
    space.until("pods/web", |pod| is_ready(pod) && pod["status"]["reason"].is_null()).await.map(drop)
}
