//! The benchmark at a small scale. Only counts are asserted, never a time.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

const BENCH: &str = env!("CARGO_BIN_EXE_holdfast-bench");

/// Runs one scenario once, and returns its table.
fn table(scenario: &str, binary: &Path) -> Result<String> {
    let mut bench = Command::new(BENCH);
    bench.args([scenario, "--scale=1", "--runs=1", "--binary"]).arg(binary).stderr(Stdio::inherit());
    let output = bench.output()?;
    ensure!(output.status.success(), "the benchmark failed");
    Ok(String::from_utf8(output.stdout)?)
}

fn figure(table: &str, measure: &str) -> Result<f64> {
    let cell = table.lines().find_map(|line| line.strip_prefix(&format!("| {measure} | ")));
    Ok(cell.with_context(|| format!("no {measure:?} in {table}"))?.trim_end_matches(" |").parse()?)
}

#[test]
fn a_burst_takes_one_twin_and_one_secret_for_each_pod_and_a_restart_no_write() -> Result<()> {
    let binary = Path::new(BENCH).with_file_name("holdfast");
    let is_built = binary.exists().then_some(()).context("it needs `cargo build` first");
    if !holdfast_lab::can_run(is_built.and(holdfast_lab::real_nodes_possible())) {
        return Ok(());
    }
    let table = table("burst", &binary)?;
    assert_eq!(figure(&table, "Of those, twins")?, 1.0);
    assert_eq!(figure(&table, "Agent's watches in a namespace with only pods")?, 2.0);
    assert_eq!(figure(&table, "Of those, token Secrets")?, 1.0);
    assert_eq!(figure(&table, "Restart, writes for other pods")?, 0.0);
    Ok(())
}

#[test]
fn the_core_alone_restarts_without_a_write() -> Result<()> {
    // This scenario starts no binary.
    let table = table("core", Path::new(BENCH))?;
    assert_eq!(figure(&table, "1,500 pods: writes in the restart")?, 0.0);
    Ok(())
}
