//! What the two runs found, against the exceptions that the manual lists.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::kit::Faults;

const PAGE: &str = include_str!("../../../../../docs/conformance.md");

/// By name, whether each test that ran has passed.
pub type Results = BTreeMap<String, bool>;

pub fn read(reports: &Path) -> Result<Results> {
    let mut results = Results::new();
    for file in fs::read_dir(reports).with_context(|| format!("there is no run in {}", reports.display()))? {
        let path = file?.path();
        if path.extension().is_some_and(|it| it == "xml") {
            results.extend(cases(&fs::read_to_string(path)?)?);
        }
    }
    Ok(results)
}

fn cases(junit: &str) -> Result<Results> {
    let document = roxmltree::Document::parse(junit)?;
    let has = |case: roxmltree::Node, tag| case.children().any(|child| child.has_tag_name(tag));
    let ran = document.descendants().filter(|case| case.has_tag_name("testcase") && !has(*case, "skipped"));
    Ok(ran.map(|case| (case.attribute("name").unwrap_or("").into(), !has(case, "failure"))).collect())
}

/// Each row of the page's table of exceptions quotes a part of a test's name.
fn exceptions() -> Vec<&'static str> {
    let table = PAGE.split("\n## ").find(|section| section.starts_with("Exceptions")).unwrap_or("");
    table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect()
}

pub fn compare(real: &Results, offloaded: &Results) -> Result<()> {
    judge(real, offloaded, &exceptions())
}

fn judge(real: &Results, offloaded: &Results, exceptions: &[&str]) -> Result<()> {
    let (faults, mut passed) = (Faults::default(), 0);
    let passing: Vec<&String> = real.keys().filter(|test| real[*test]).collect();
    for test in &passing {
        let passes = offloaded.get(*test) == Some(&true);
        let is_excepted = exceptions.iter().any(|words| test.contains(words));
        passed += usize::from(passes);
        faults.unless(passes || is_excepted, format!("it passes only on a real node: {test}"));
        faults.unless(!(passes && is_excepted), format!("it is listed as an exception, but passes: {test}"));
    }
    real.keys().filter(|test| !real[*test]).for_each(|test| println!("fails on a real node: {test}"));
    println!(
        "{} tests ran, {} pass on a real node, and {passed} of those pass offloaded",
        real.len(),
        passing.len()
    );
    faults.unless(passed > 0, "no test has passed");
    faults.verdict(Ok(()))
}

#[test]
fn only_a_listed_test_may_fail_offloaded_alone() -> Result<()> {
    let run = |second| {
        cases(&format!(
            r#"<testsuite><testcase name="one"/><testcase name="two">{second}</testcase>
            <testcase name="old"><failure/></testcase></testsuite>"#
        ))
    };
    let [whole, failed, skipped] = [run("")?, run("<failure/>")?, run("<skipped/>")?];
    assert!(judge(&whole, &whole, &[]).is_ok() && judge(&whole, &failed, &["two"]).is_ok());
    assert!(judge(&whole, &failed, &[]).is_err() && judge(&whole, &skipped, &[]).is_err());
    assert!(judge(&whole, &whole, &["two"]).is_err());
    Ok(())
}
