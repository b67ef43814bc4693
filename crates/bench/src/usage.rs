//! What a process has used, as the kernel counts it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use holdfast_lab::Container;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

/// User and system time, of all its threads.
pub fn cpu(pid: u32) -> Result<Duration> {
    Ok(ClockId::pid_cpu_clock_id(Pid::from_raw(pid.try_into()?))?.now()?.into())
}

pub fn own_thread_cpu() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Into::into)
}

pub fn resident_megabytes(pid: u32) -> Result<f64> {
    megabytes(pid, "VmRSS:")
}

/// The resident pages of its program and libraries.
pub fn program_megabytes(pid: u32) -> Result<f64> {
    megabytes(pid, "RssFile:")
}

/// The resident set of its first process.
pub fn container_megabytes(container: &Container) -> Result<f64> {
    status_megabytes(container.process(), "VmRSS:")
}

fn megabytes(pid: u32, field: &str) -> Result<f64> {
    status_megabytes(Path::new(&format!("/proc/{pid}")), field)
}

fn status_megabytes(process: &Path, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(process.join("status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("the process has ended")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
}

pub fn peak_megabytes(pid: u32) -> Result<f64> {
    megabytes(pid, "VmHWM:")
}

/// Nearly all are connections.
pub fn sockets(pid: u32) -> Result<usize> {
    let open = std::fs::read_dir(format!("/proc/{pid}/fd"))?;
    let targets = open.filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok());
    Ok(targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count())
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// Seconds since the machine started.
pub fn uptime() -> Result<f64> {
    Ok(Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME)?).as_secs_f64())
}

/// When the process started, by that clock.
pub fn started(pid: u32) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let ticks = stat.rsplit(')').next().and_then(|fields| fields.split_whitespace().nth(19));
    // Linux reports hundredths of a second.
    Ok(ticks.context("the process has ended")?.parse::<f64>()? / 100.0)
}
