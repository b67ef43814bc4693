//! A disk is a sparse file. It is attached by a hard link among a machine's own files, which go when the machine does.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use holdfast_core::api::{Failure, Key, is_dns_label, short_hash};
use holdfast_core::model::fleet::{Attachment, Disk, NewDisk, State};

use super::{Host, Local, lock, read, store};
use crate::machines::Disks;

const RECORD: &str = "disk.json";
const DATA: &str = "data";
const DEVICES: &str = "disk/devices";

impl Host {
    fn disk_dir(&self, name: &str) -> Result<PathBuf> {
        ensure!(is_dns_label(name), Failure::NotFound);
        Ok(self.options.dir.join("disks").join(name))
    }

    fn disk(&self, name: &str) -> Result<Disk> {
        let mut disk: Disk = read(&self.disk_dir(name)?.join(RECORD))?.ok_or(Failure::NotFound)?;
        for machine in fs::read_dir(self.options.dir.join("machines"))? {
            let machine = machine?;
            if machine.path().join(DEVICES).join(name).exists() {
                disk.machine = Some(machine.file_name().to_string_lossy().into());
            }
        }
        Ok(disk)
    }

    fn free_disk(&self, name: &str) -> Result<Disk> {
        let disk = self.disk(name)?;
        disk.machine
            .clone()
            .map_or(Ok(disk), |it| Err(Failure::refused(format!("it is attached to machine {it}")).into()))
    }
}

impl Disks for Local {
    async fn disk(&self, key: &Key) -> Result<Disk, Failure> {
        let name = key.name.clone();
        self.work(move |host| host.disk(&name)).await
    }

    async fn create(&self, key: &Key, NewDisk { gibibytes, tags }: &NewDisk) -> Result<(), Failure> {
        let (name, size, tags) = (key.name.clone(), gibibytes.saturating_mul(1 << 30), tags.clone());
        self.work(move |host| {
            let (_lock, dir) = (lock(&host.options.dir)?, host.disk_dir(&name)?);
            if dir.join(RECORD).exists() {
                return Ok(());
            }
            fs::create_dir_all(&dir)?;
            // One whose record is lost keeps its data.
            File::options().create(true).append(true).open(dir.join(DATA))?.set_len(size)?;
            let id = format!("d-{}", short_hash(&format!("{name}{:?}", std::time::SystemTime::now()))).into();
            store(
                &dir.join(RECORD),
                &Disk { id, device: format!("/var/lib/holdfast/devices/{name}"), tags, ..Disk::default() },
            )
        })
        .await
    }

    async fn attach(&self, key: &Key, attachment: &Attachment) -> Result<(), Failure> {
        let (name, machine) = (key.name.clone(), attachment.machine.clone());
        self.work(move |host| {
            let (_lock, devices) = (lock(&host.options.dir)?, host.dir(&machine)?.join(DEVICES));
            host.free_disk(&name)?;
            ensure!(
                host.get(&machine)?.state == State::Running,
                Failure::refused("the machine does not run")
            );
            fs::create_dir_all(&devices)?;
            Ok(fs::hard_link(host.disk_dir(&name)?.join(DATA), devices.join(&*name))?)
        })
        .await
    }

    async fn delete(&self, key: &Key, id: &str) -> Result<(), Failure> {
        let (name, id) = (key.name.clone(), id.to_owned());
        self.work(move |host| {
            let (_lock, dir) = (lock(&host.options.dir)?, host.disk_dir(&name)?);
            ensure!(*host.free_disk(&name)?.id == id, Failure::NotFound);
            // The record goes last, so that a crash leaves nothing that is not listed.
            let _ = fs::remove_file(dir.join(DATA));
            Ok(fs::remove_dir_all(dir)?)
        })
        .await
    }
}
