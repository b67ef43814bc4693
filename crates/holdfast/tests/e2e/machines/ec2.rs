//! The EC2 driver against moto, with the bootstrap really run.

use anyhow::Result;
use holdfast_core::api::Json;
use holdfast_lab::can_run;
use serde_json::json;

use super::clouds::ec2::{Cloud, ENDPOINT, PORT, moto};
use super::clouds::{pack_programs, programs_url};
use super::yard::*;
use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn instances_are_chosen_launched_once_and_terminated() -> Result<()> {
    let Some(yard) = (if can_run(moto().map(drop)) { Yard::start(|spec| spec).await? } else { None }) else {
        return Ok(());
    };
    let (sum, cloud) = (pack_programs(&yard)?, Cloud::start(&yard).await?);
    let run = |secret: &str| {
        let mut command = yard.run()?;
        command.args(["--machines=ec2", "--ec2-region=us-east-1", "--ec2-endpoint", ENDPOINT]);
        command.args(["--ec2-spot-fallback", "--max-machines=2"]);
        command.args(["--ec2-subnets", &cloud.subnet, "--ec2-images", &cloud.image]);
        command.args(["--ec2-allow-security-groups", &cloud.group]);
        command.args(["--ec2-programs-url", &programs_url(PORT), "--ec2-programs-sha256", &sum]);
        command
            .env("AWS_ACCESS_KEY_ID", &cloud.key[0])
            .env("AWS_SECRET_ACCESS_KEY", secret)
            .env("AWS_EC2_METADATA_DISABLED", "true");
        anyhow::Ok(command)
    };
    Said::by(run("wrong")?).await?.refuses("cannot use the machines' driver")?;
    let agent = yard.spawn(&mut run(&cloud.key[1])?)?;
    let launches = async || cloud.state.lock().await.launches.clone();
    let instances = async || cloud.state.lock().await.weather.launched;

    let privileged = json!({"containers": [{"securityContext": {"privileged": true}}]});
    for (greedy, remedy) in [
        (annotated(pod("greedy"), "pod.elotl.co/instance-profile", "admin"), "--ec2-allow-instance-profiles"),
        (annotated(pod("greedy"), "pod.elotl.co/security-groups", "sg-0a"), "--ec2-allow-security-groups"),
        (pod_with("greedy", privileged), "--allow-host-access"),
    ] {
        yard.create("pods", &greedy).await?;
        yard.until("pods/greedy", |pod| message(pod).contains(remedy)).await?;
        yard.delete("pods/greedy").await?;
    }
    assert!(launches().await.is_empty());

    // The cheapest type has run out, the reply to the next is lost, and the agent dies.
    cloud.state.lock().await.weather.short_of = vec!["t3a.micro"];
    cloud.state.lock().await.weather.loses_replies = true;
    let sized = json!({"containers": [{"resources": {"requests": {"memory": "300Mi"}}}]});
    let web = annotated(pod_with("web", sized), "pod.elotl.co/security-groups", &cloud.group);
    yard.create("pods", &brisk(annotated(web, "pod.elotl.co/volume-size", "30Gi"))).await?;
    until_true("a launch", async || Ok(instances().await == 1)).await?;
    agent.kill();
    let _agent = yard.spawn(&mut run(&cloud.key[1])?)?;
    let web = yard.until("pods/web", is_ready).await?;
    assert_eq!(yard.sh("web", "hostname -i").await?.trim(), web["status"]["podIP"]);
    let mut types: Vec<String> =
        launches().await.iter().map(|launch| launch["InstanceType"].clone()).collect();
    types.dedup();
    assert_eq!((types, instances().await), (vec!["t3a.micro".to_owned(), "t3.micro".into()], 1));
    for (name, value) in [
        ("MetadataOptions.HttpTokens", "required"),
        ("MetadataOptions.InstanceMetadataTags", "disabled"),
        ("BlockDeviceMapping.1.Ebs.VolumeSize", "30"),
        ("NetworkInterface.1.SecurityGroupId.1", &cloud.group),
    ] {
        assert!(
            launches()
                .await
                .iter()
                .all(|launch| launch[name] == value && launch["UserData"].len() < 16 << 10)
        );
    }
    yard.until_fleet(1, 0).await?;
    let status: serde_json::Value = yard.holdfast("status -o json").await?.ok()?.parse()?;
    assert_eq!(status["items"][0]["machines"]["hourlyCost"], 0.0104);
    assert_eq!(status["items"][0]["machines"]["byNamespace"][namespace_of(&web)], 0.0104);

    let spot = |name: &str| {
        let pod = annotated(brisk(once(name)), "pod.elotl.co/launch-type", "spot");
        annotated(pod, "pod.elotl.co/instance-type", "m6i.large")
    };
    let is_spot = async || {
        launches().await.last().is_some_and(|launch| {
            launch.get("InstanceMarketOptions.MarketType").is_some_and(|it| it == "spot")
        })
    };
    let batch = yard.start_pod(&spot("batch")).await?;
    assert!(is_spot().await);
    cloud.state.lock().await.weather.short_of = vec!["spot"];
    yard.create("pods", &spot("next")).await?;
    yard.until("pods/next", |pod| condition(pod, "PodScheduled")["message"].text().contains("Too many pods"))
        .await?;
    cloud.interrupt(&yard, &machine_id(&batch)).await?;
    let ended = yard.until("pods/batch", |pod| phase(pod) == "Failed").await?;
    assert_eq!(condition(&ended, "DisruptionTarget")["reason"], "SpotInterruption");
    let next = yard.until("pods/next", is_ready).await?;
    assert!(!is_spot().await);

    // A notice ends a pod in good order, while its machine still runs.
    cloud.state.lock().await.retiring = Some(machine_id(&next));
    let drained =
        yard.until("pods/next", |pod| container(pod)["state"]["terminated"]["exitCode"] == 0).await?;
    assert_eq!(condition(&drained, "DisruptionTarget")["status"], "True");

    for name in ["web", "batch", "next"] {
        yard.delete(&format!("pods/{name}")).await?;
    }
    yard.until_fleet(0, 0).await?;
    assert_eq!(instances().await, 3);
    Ok(())
}
