//! What the core takes for granted of every driver.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_core::api::{Cause, Failure, Key, Shape, marks};
use holdfast_core::guest::protocol::Marks;
use holdfast_core::model::fleet::{Attachment, Launch, Machine, NewDisk, State};
use holdfast_lab::can_run;
use holdfast_runtime::aws::Access;
use holdfast_runtime::machines::ec2::Ec2;
use holdfast_runtime::machines::gce::{self as compute, Gce};
use holdfast_runtime::machines::local::{self, Local};
use holdfast_runtime::machines::{Disks, Driver};

use super::clouds::{Weather, ec2, gce};
use super::yard::Yard;
use crate::kit::until_true;

const IDLE: &str = "exec sleep 600";

/// Repeats a call until its outcome is known, as the core does.
async fn known<T>(call: impl AsyncFn() -> Result<T, Failure>) -> Result<T, Failure> {
    for _ in 0..30 {
        match call().await {
            Err(Failure::Throttled(_) | Failure::Unknown(_)) => {
                tokio::time::sleep(Duration::from_millis(50)).await
            }
            outcome => return outcome,
        }
    }
    call().await
}

fn marks_of(node: &str) -> Marks {
    [(marks::HOME, "home"), (marks::NODE, node)].map(|(key, value)| (key.into(), value.into())).into()
}

async fn launch(driver: &impl Driver, shape: &Shape, token: &str, node: &str) -> Result<Machine, Failure> {
    let launch = Launch { token: token.into(), shape: shape.clone(), tags: marks_of(node) };
    known(async || driver.launch(&launch, IDLE).await).await
}

async fn own(driver: &impl Driver) -> Result<Vec<Machine>> {
    let mut all = known(async || driver.list(&marks_of("ours")).await).await?;
    all.retain(|machine| machine.tags[marks::NODE] == "ours" && machine.state != State::Gone);
    Ok(all)
}

async fn terminate(driver: &impl Driver, machine: &Machine) -> Result<()> {
    for _ in 0..2 {
        let outcome = known(async || driver.terminate(&machine.id).await).await;
        ensure!(matches!(outcome, Ok(()) | Err(Failure::NotFound)), "{outcome:?}");
    }
    until_true("the machine to be gone", async || {
        let is_listed = own(driver).await?.iter().any(|listed| listed.id == machine.id);
        let state = known(async || driver.get(&machine.id).await).await.map(|it| it.state);
        Ok(!is_listed && matches!(state, Ok(State::Gone) | Err(Failure::NotFound)))
    })
    .await
}

/// It launches three machines, and leaves none.
async fn holds(driver: &impl Driver, shape: &Shape) -> Result<()> {
    let place = known(async || driver.identify().await).await?;
    assert!(!place.is_empty() && known(async || driver.identify().await).await? == place);
    let catalogue = known(async || driver.types().await).await?;
    assert!(catalogue.types.iter().any(|kind| kind.name == shape.kind && kind.cpus > 0 && kind.memory > 0));
    assert!(catalogue.images.iter().any(|(_, image)| *image == shape.image));

    let first = launch(driver, shape, "first", "ours").await?;
    assert_eq!(launch(driver, shape, "first", "ours").await?.id, first.id);
    let (second, foreign) =
        (launch(driver, shape, "second", "ours").await?, launch(driver, shape, "third", "theirs").await?);
    until_true("both to be listed as running", async || {
        let running =
            own(driver).await?.into_iter().filter(|it| it.state == State::Running && it.kind == shape.kind);
        let (ids, addresses): (BTreeSet<_>, Vec<_>) = running.map(|it| (it.id, it.addresses)).unzip();
        let addresses = BTreeSet::from_iter(addresses.into_iter().flatten().flatten());
        Ok(ids == [first.id.clone(), second.id.clone()].into() && addresses.len() == 4)
    })
    .await?;
    // An ID comes from a pod's record, which its user can edit.
    let unheard = first.id.replace(|letter: char| letter.is_ascii_digit(), "0");
    for id in ["", "*", "../..", &format!("{}/../{}", first.id, foreign.id), &unheard] {
        assert_eq!(known(async || driver.get(id).await).await, Err(Failure::NotFound), "{id}");
    }

    let more = Marks::from([(marks::POD_UID.into(), "a b/c&d=\"é\"".into())]);
    known(async || driver.tag(&first.id, &more).await).await?;
    let tags = known(async || driver.get(&first.id).await).await?.tags;
    assert_eq!(tags, marks_of("ours").into_iter().chain(more).collect());

    a_disk_has_one_machine(driver, [&first, &second]).await?;
    assert_eq!(launch(driver, shape, "first", "ours").await?.id, first.id);
    assert_eq!(own(driver).await?, []);
    assert_eq!(known(async || driver.get(&foreign.id).await).await?.state, State::Running);
    terminate(driver, &foreign).await
}

/// It ends both machines.
async fn a_disk_has_one_machine(driver: &impl Driver, [first, second]: [&Machine; 2]) -> Result<()> {
    let key = Key::new(&*first.subnet, "pvc-1");
    let disk = async || known(async || Disks::disk(driver, &key).await).await;
    let attach = async |machine: &Machine| {
        known(async || driver.attach(&key, &Attachment { machine: machine.id.clone(), slot: 0 }).await).await
    };
    let until_on = async |machine: Option<&Machine>| {
        let is_there = async || {
            Ok(disk()
                .await
                .is_ok_and(|disk| !disk.is_busy && disk.machine == machine.map(|it| it.id.clone())))
        };
        until_true("the disk to settle", is_there).await
    };
    assert_eq!(disk().await, Err(Failure::NotFound));
    let new = NewDisk {
        gibibytes: 1,
        tags: marks_of("ours").into_iter().chain([(marks::HOME_VOLUME.into(), "pvc-1".into())]).collect(),
    };
    for _ in 0..2 {
        known(async || driver.create(&key, &new).await).await?;
    }
    until_on(None).await?;
    let made = disk().await?;
    assert!(made.tags == new.tags && made.device.starts_with('/'), "{made:?}");
    let delete = async || known(async || driver.delete(&key, &made.id).await).await;

    // The repeat of an attachment whose reply was lost may be refused.
    let _ = attach(first).await;
    until_on(Some(first)).await?;
    for outcome in [attach(second).await, delete().await] {
        assert!(matches!(outcome, Err(Failure::Refused(_))), "{outcome:?}");
    }
    assert_eq!(disk().await?.machine.as_ref(), Some(&first.id));
    terminate(driver, first).await?;
    until_on(None).await?;
    let _ = attach(second).await;
    until_on(Some(second)).await?;
    terminate(driver, second).await?;
    until_on(None).await?;
    assert_eq!(disk().await?.id, made.id);
    assert!(matches!(delete().await, Ok(()) | Err(Failure::NotFound)));
    // No second one was made by a repeat.
    assert_eq!(disk().await, Err(Failure::NotFound));
    Ok(())
}

/// `weather` lends the stand-in's.
async fn holds_in_bad_weather(
    driver: &impl Driver,
    shape: Shape,
    weather: impl AsyncFn(&dyn Fn(&mut Weather)),
) -> Result<()> {
    weather(&|it| it.loses_replies = true).await;
    holds(driver, &shape).await?;
    weather(&|it| it.short_of = vec!["t3.small", "e2-small"]).await;
    let refusal = launch(driver, &shape, "fourth", "ours").await.err().context("there was room")?;
    assert!(matches!(&refusal, Failure::Refused(it) if it.cause == Cause::OutOfRoom), "{refusal:?}");
    weather(&|it| assert!(it.launched == 3 && it.throttled > 0 && it.late > 0 && it.lost.len() > 6)).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn every_driver_keeps_the_contract() -> Result<()> {
    let Some(yard) = (if can_run(ec2::moto().map(drop)) { Yard::start(|spec| spec).await? } else { None })
    else {
        return Ok(());
    };
    let (amazon, google) = (ec2::Cloud::start(&yard).await?, gce::Cloud::start(&yard)?);
    let shape = |kind: &str, image: &str, subnet: &str| Shape {
        kind: kind.into(),
        image: image.into(),
        subnet: subnet.into(),
        ..Shape::default()
    };
    let on_local = async || {
        let options = local::Options {
            dir: yard.lab.dir().join("local"),
            range: Some("10.9.1.0/24".parse()?),
            ..local::Options::default()
        };
        holds(&Local::open(options)?, &shape("local", "", "")).await
    };
    let on_ec2 = async || {
        let access = Access {
            region: Some("us-east-1".into()),
            endpoint: Some(ec2::ENDPOINT.into()),
            key: Some(amazon.key.clone()),
        };
        let driver = Ec2::open(access, vec![amazon.subnet.clone()], vec![amazon.image.clone()]).await?;
        let shape = shape("t3.small", &amazon.image, &amazon.subnet);
        holds_in_bad_weather(&driver, shape, async |look| look(&mut amazon.state.lock().await.weather)).await
    };
    let on_gce = async || {
        let options = compute::Options {
            project: gce::PROJECT.into(),
            zones: gce::ZONES.map(Into::into).into(),
            images: vec![gce::IMAGE.into()],
            subnetwork: None,
            endpoint: Some(google.endpoint.clone()),
            credentials: Some(google.key.clone()),
        };
        let (driver, shape) = (Gce::open(options).await?, shape("e2-small", gce::IMAGE, gce::ZONES[1]));
        holds_in_bad_weather(&driver, shape, async |look| look(&mut google.state.lock().await.weather)).await
    };
    // The drivers' connections and machines are in home's network.
    yard.home.enter(|| {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let (local, ec2, gce) = tokio::join!(on_local(), on_ec2(), on_gce());
            local.context("local").and(ec2.context("EC2")).and(gce.context("Compute Engine"))
        })
    })
}
