//! The EC2 driver against moto, with the bootstrap really run.

use std::process::Command;

use anyhow::Result;
use holdfast_core::api::Json;
use holdfast_lab::can_run;
use serde_json::json;

use super::cloud::{Cloud, ENDPOINT, PROGRAMS, moto};
use super::yard::*;
use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn instances_are_chosen_launched_once_and_terminated() -> Result<()> {
    let Some(yard) = (if can_run(moto().map(drop)) { Yard::start(|spec| spec).await? } else { None }) else {
        return Ok(());
    };
    let (dir, programs) = (yard.lab.dir().join("programs"), yard.lab.dir().join("programs.tar"));
    std::fs::create_dir_all(dir.join("images"))?;
    for (name, file) in [
        ("holdfast", holdfast().get_program().as_ref()),
        ("kubelet", &*yard.kubelet),
        ("images/0", &*yard.image),
    ] {
        std::os::unix::fs::symlink(file, dir.join(name))?;
    }
    Command::new("tar").arg("-chf").arg(&programs).arg("-C").arg(&dir).arg(".").status()?;
    let sum = String::from_utf8(Command::new("sha256sum").arg(&programs).output()?.stdout)?;
    let cloud = Cloud::start(&yard, programs).await?;
    let run = |secret: &str| {
        let mut command = yard.run()?;
        command.args(["--machines=ec2", "--ec2-region=us-east-1", "--ec2-endpoint", ENDPOINT]);
        command.args(["--ec2-spot-fallback", "--max-machines=2"]);
        command.args(["--ec2-subnets", &cloud.subnet, "--ec2-images", &cloud.image]);
        command.args(["--ec2-allow-security-groups", &cloud.group]);
        command.args(["--ec2-programs-url", PROGRAMS, "--ec2-programs-sha256", &sum[..64]]);
        command
            .env("AWS_ACCESS_KEY_ID", &cloud.key[0])
            .env("AWS_SECRET_ACCESS_KEY", secret)
            .env("AWS_EC2_METADATA_DISABLED", "true");
        anyhow::Ok(command)
    };
    Said::by(run("wrong")?).await?.refuses("cannot use the machines' driver")?;
    let agent = yard.spawn(&mut run(&cloud.key[1])?)?;
    let launches = || cloud.state.lock().unwrap().launches.clone();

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
    assert!(launches().is_empty());

    // The cheapest type has run out, the reply to the next is lost, and the agent dies.
    (cloud.state.lock().unwrap().short_of, cloud.state.lock().unwrap().lose_next_reply) =
        (vec!["t3a.micro"], true);
    let sized = json!({"containers": [{"resources": {"requests": {"memory": "300Mi"}}}]});
    let web = annotated(pod_with("web", sized), "pod.elotl.co/security-groups", &cloud.group);
    yard.create("pods", &brisk(annotated(web, "pod.elotl.co/volume-size", "30Gi"))).await?;
    until_true("a launch", async || Ok(cloud.instances() == 1)).await?;
    agent.kill();
    let _agent = yard.spawn(&mut run(&cloud.key[1])?)?;
    let web = yard.until("pods/web", is_ready).await?;
    assert_eq!(yard.sh("web", "hostname -i").await?.trim(), web["status"]["podIP"]);
    let mut types: Vec<String> = launches().iter().map(|launch| launch["InstanceType"].clone()).collect();
    types.dedup();
    assert_eq!((types, cloud.instances()), (vec!["t3a.micro".to_owned(), "t3.micro".into()], 1));
    for (name, value) in [
        ("MetadataOptions.HttpTokens", "required"),
        ("MetadataOptions.InstanceMetadataTags", "disabled"),
        ("BlockDeviceMapping.1.Ebs.VolumeSize", "30"),
        ("NetworkInterface.1.SecurityGroupId.1", &cloud.group),
    ] {
        assert!(launches().iter().all(|launch| launch[name] == value && launch["UserData"].len() < 16 << 10));
    }
    yard.until_fleet(1, 0).await?;
    let status: serde_json::Value = yard.holdfast("status -o json").await?.ok()?.parse()?;
    assert_eq!(status["items"][0]["machines"]["hourlyCost"], 0.0104);
    assert_eq!(status["items"][0]["machines"]["byNamespace"][namespace_of(&web)], 0.0104);

    let spot = |name: &str| {
        let pod = annotated(brisk(once(name)), "pod.elotl.co/launch-type", "spot");
        annotated(pod, "pod.elotl.co/instance-type", "m6i.large")
    };
    let is_spot = || {
        launches().last().is_some_and(|launch| {
            launch.get("InstanceMarketOptions.MarketType").is_some_and(|it| it == "spot")
        })
    };
    let batch = yard.start_pod(&spot("batch")).await?;
    assert!(is_spot());
    cloud.state.lock().unwrap().short_of = vec!["spot"];
    yard.create("pods", &spot("next")).await?;
    yard.until("pods/next", |pod| condition(pod, "PodScheduled")["message"].text().contains("Too many pods"))
        .await?;
    cloud.interrupt(&yard, &machine_id(&batch))?;
    let ended = yard.until("pods/batch", |pod| phase(pod) == "Failed").await?;
    assert_eq!(condition(&ended, "DisruptionTarget")["reason"], "SpotInterruption");
    yard.until("pods/next", is_ready).await?;
    assert!(!is_spot());

    for name in ["web", "batch", "next"] {
        yard.delete(&format!("pods/{name}")).await?;
    }
    yard.until_fleet(0, 0).await?;
    assert_eq!(cloud.instances(), 3);
    Ok(())
}
